"""Types a page's commands into bash, one after another."""

import os
import re
import subprocess
import sys
from pathlib import Path

from tests.manual.reading import runnable
from tests.support.servers import Process

_READY = re.compile(r'"listening"|"worker ready"|attached')


class _Background(Process):
    def answers(self):
        return _READY.search(self.output())


class Shell:
    """`stand_ins` replaces a page's placeholders: by text, or by a function of all output so far."""

    def __init__(self, folder, programs=Path(sys.executable).parent):
        self.folder, self.stand_ins, self.output, self._started = folder, {}, "", []
        (folder / ".curlrc").write_text('fail-with-body\nsilent\nnoproxy = "*"\n')
        self.env = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}", "CURL_HOME": str(folder)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            process.stop()

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def follow(self, page):
        for command in runnable(page):
            for placeholder, value in self.stand_ins.items():
                if re.search(placeholder, command):
                    command = re.sub(placeholder, value(self.output) if callable(value) else value, command)
            self.run(command)

    def run(self, command):
        print(f"$ {command}")
        if command.endswith("&"):
            return self._start(command.removesuffix("&"))
        # Variables outlive their command, as they do at a prompt.
        saved = self.folder / ".variables"
        result = subprocess.run(
            ["bash", "-aeo", "pipefail", "-c", f'{command}\nenv -0 > "$0"', saved],
            cwd=self.folder,
            env=os.environ | self.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert result.returncode == 0, f"{command}\nexit {result.returncode}\n{result.stdout}{result.stderr}"
        self.env = dict(entry.split("=", 1) for entry in saved.read_text().split("\0") if entry)
        self.output += result.stdout
        return result.stdout

    def _start(self, command):
        log = self.folder / f"background{len(self._started)}.log"
        self._started.append(
            _Background(["bash", "-c", f"exec env {command}"], log, self.env, cwd=self.folder)
        )
        self._started[-1].start()


def last(pattern):
    """A stand-in: the last thing of this shape that a command printed."""
    return lambda output: re.findall(pattern, output, re.MULTILINE)[-1]
