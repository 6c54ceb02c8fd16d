"""Puts a visitor's question to a package, in a confined child, as `packhouse run` does in a free one."""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from packhouse_shared.answers import answer_lines
from packhouse_shared.config import BuildConfig
from packhouse_shared.errors import CancelledError, InputError, PackhouseError
from packhouse_shared.logs import log
from packhouse_shared.manifest import ShownAnswer
from packhouse_shared.periodic import repeat
from packhouse_shared.records import blobs, builds, trials
from packhouse_shared.records.database import Database
from packhouse_shared.records.trials import Result, Trial
from packhouse_shared.store import Key, Store
from packhouse_workers.sandbox import Children, Errand

_MOST_SECONDS = 300
_SHOWN_LABELS = 5
_STAGE = "packhouse_workers.stages.run"
# Messages about the file call it by this name.
_FILE_NAMES = {"image": "the picture", "sound": "the recording"}


@dataclass
class Trials:
    database: Database
    store: Store
    children: Children
    workspace: Path
    lease_seconds: float
    stopping: threading.Event
    # Raises if this worker may not run what such a config made.
    admit: Callable[[BuildConfig], None]

    def see_through(self, trial: Trial) -> None:
        over, deadline = threading.Event(), time.monotonic() + _MOST_SECONDS

        def keep_alive() -> None:
            if self.stopping.is_set() or time.monotonic() > deadline:
                over.set()
            with self.database.write() as connection:
                trials.renew(connection, trial, self.lease_seconds)

        repeat("trial", keep_alive, min(1, self.lease_seconds / 4), over)
        try:
            with tempfile.TemporaryDirectory(dir=self.workspace, ignore_cleanup_errors=True) as folder:
                result = _shown(self._ask(trial, Path(folder), over))
        except CancelledError:
            late = f"It passed the limit of {_MOST_SECONDS} s."
            result = Result(error="Its worker is stopping. Try again." if self.stopping.is_set() else late)
        except PackhouseError as error:
            result = Result(error=str(error))
        except Exception as error:
            log.exception("trial crashed", build_id=trial.build_id)
            result = Result(error=f"The worker failed with {type(error).__name__}; its log has the cause.")
        finally:
            over.set()
        with self.database.write() as connection:
            trials.finish(connection, trial, result)

    def _ask(self, trial: Trial, folder: Path, cancel: threading.Event) -> Any:
        question, given, work = trial.question, folder / "given", folder / "work"
        with self.database.read() as connection:
            build = builds.find(connection, trial.project, trial.build_id)
            artifacts = builds.artifacts(connection, trial.build_id)
        if not (build and build.manifest):
            raise InputError("The build was removed.")
        self.admit(BuildConfig.model_validate(build.manifest.config))
        package = next(each for each in build.manifest.packages if each.target == question.target)
        assets = PurePosixPath(package.path).with_name("assets")
        for artifact in artifacts:
            if f"{artifact.path}/".startswith((f"{package.path}/", f"{assets}/")):
                self._fetch(Key(trial.project, artifact.sha256), given / "build" / artifact.path)
        content = question.text
        if trial.sha256:
            content = str(given / _FILE_NAMES[question.kind])
            self._fetch(Key(trial.project, trial.sha256), Path(content))
        work.mkdir()
        paths = {"package": str(given / "build" / package.path), "assets": str(given / "build" / assets)}
        query = {"kind": question.kind, "content": content, "chat": question.chat, "max_tokens": None}
        errand = Errand(f"{_STAGE}:answer", paths | query, work, read=[given], preload=[_STAGE])
        return self.children.run(errand, on_progress=lambda _: None, on_log=lambda _: None, cancel=cancel)

    def _fetch(self, key: Key, file: Path) -> None:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as output:
            output.writelines(blobs.read(self.database, self.store, key))


def _shown(reply: Any) -> Result:
    answer = reply["answer"]
    lines = answer_lines(answer, _SHOWN_LABELS if "labels" in answer else None)
    boxes = [each["box"] for each in answer.get("detections", ())]
    return Result(answer=ShownAnswer(lines=lines, boxes=boxes), warnings=reply["warnings"])
