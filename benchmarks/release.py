"""Times `packhouse release check` on models that have not changed, against the command's own start-up.

python -m benchmarks.release [--models 50] [--local] [--fleet]

With a server, the stand-in pipeline makes the packages, which an unchanged check never opens. With `--local`
they are real, tiny ExecuTorch programs, and every check restores and hashes them.
"""

import argparse
import resource
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import yaml

from tests.support.cli import packhouse
from tests.support.servers import Servers
from tests.support.service import Service

RUNS = 5
MODEL = "import torch\n\ndef build():\n    return torch.nn.Linear(8, 4).eval(), (torch.randn(1, 8),)\n"


def write_release(folder, count):
    (folder / "model.py").write_text(MODEL)
    for number in range(count):
        config = {"name": f"model{number}", "source": {"python": "model.py:build"}, "targets": ["executorch"]}
        (folder / f"model{number}.yaml").write_text(yaml.safe_dump(config))
    operators = {f"aten::op{number}.out": {"is_root_operator": True} for number in range(200)}
    (folder / "linked.yaml").write_text(yaml.safe_dump({"operators": operators}))
    builds = [{"build": f"4.{n}", "format": "executorch", "operators": "linked.yaml"} for n in range(4)]
    release = {
        "app": "notes",
        "models": [f"model{number}.yaml" for number in range(count)],
        "checks": {"min_psnr_db": 30, "max_size": "1 MB", "max_total_size": "100 MB"},
        "candidate": builds[-1],
        "shipped": builds[:-1],
    }
    (folder / "release.yaml").write_text(yaml.safe_dump(release))


def timed(arguments, folder, env, server):
    """Median wall seconds, and CPU seconds of the command and the server together."""

    def cpu():
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        return used.ru_utime + used.ru_stime + (sum(server.cpu_times()[:2]) if server else 0)

    samples = []
    for _ in range(RUNS):
        start, spent = time.perf_counter(), cpu()
        packhouse(*arguments, cwd=folder, env=env)
        samples.append((time.perf_counter() - start, cpu() - spent))
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--models", type=int, default=50)
    parser.add_argument("--local", action="store_true")
    parser.add_argument("--fleet", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_release(folder, options.models)
        env, server = {"PACKHOUSE_CACHE_DIR": str(folder / "cache"), "PACKHOUSE_SERVER": ""}, None
        check = ["release", "check", "--junit", "junit.xml"]
        if not options.local:
            servers = stack.enter_context(Servers()) if options.fleet else None
            service = stack.enter_context(Service(folder / "service", servers))
            env |= {"PACKHOUSE_SERVER": service.url, "PACKHOUSE_TOKEN": service.token()}
            server = psutil.Process(service.api.popen.pid)
        packhouse(*check, *([] if options.local else ["--publish"]), cwd=folder, env=env)
        start_up, checked = timed(["--help"], folder, env, server), timed(check, folder, env, server)
    print(f"--help: {start_up[0]:.2f} s, {start_up[1]:.2f} s of CPU")
    print(f"{options.models} unchanged models: {checked[0]:.2f} s, {checked[1]:.2f} s of CPU")
    print(f"{checked[1] / start_up[1]:.1f} times the CPU of --help")


if __name__ == "__main__":
    main()
