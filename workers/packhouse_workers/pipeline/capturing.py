"""The first stage: has a child capture the source once for all targets."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from packhouse_shared.config import BuildConfig, Input
from packhouse_shared.config.files import locate, named_paths
from packhouse_shared.hashing import hash_path
from packhouse_shared.manifest import CaptureRecord, SourceRecord
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex
from packhouse_workers.pipeline.cache import tool_versions
from packhouse_workers.pipeline.context import CAPTURE, EXPORT, HUGGING_FACE, Context, Stage
from packhouse_workers.pipeline.finding import find_source
from packhouse_workers.sandbox import Errand
from packhouse_workers.sources.dependencies import Dependencies

_NOT_CAPTURED = {"name", "version", "metadata", "targets", "gates", "benchmarks"}


def capture(config: BuildConfig, root: Path, folder: Path, context: Context) -> CaptureRecord:
    """`root` holds the config's files. `folder` ends up with all that `package` needs."""
    return Capturing(config, root, folder, context).start(whole=True)


class Capturing:
    def __init__(self, config: BuildConfig, root: Path, folder: Path, context: Context) -> None:
        self._config, self._root, self._context = config, root.absolute(), context
        self._out = CaptureFolder(folder.absolute())
        self._key = ""

    def start(self, *, whole: bool) -> CaptureRecord:
        """Unless `whole`, a cached capture lacks its graphs and samples: cached targets read neither."""
        self._out.path.mkdir(parents=True, exist_ok=True)
        with (
            self._context.stage("capture") as stage,
            tempfile.TemporaryDirectory(dir=self._out.path.parent) as downloads,
        ):
            source = find_source(self._config, self._root, Path(downloads), stage)
            cache = self._context.cache
            self._key = (
                cache.key("capture", *_inputs(self._config, self._root, source.record)) if cache else ""
            )
            if self._restore(lambda name: whole or self._out.is_outline(name)):
                stage.outcome = "cached"
            else:
                self._run(stage, source.folder())
        index = self._out.read_index()
        return CaptureRecord(
            source=source.record, methods=index.methods, tools=tool_versions(), warnings=index.warnings
        )

    def complete(self) -> bool:
        """Adds what `start` left out, unless the cache has lost it."""
        return self._restore(lambda name: not self._out.is_outline(name))

    def _restore(self, wanted: Callable[[str], bool]) -> bool:
        cache = self._context.cache
        if not cache or not _is_current(cache.peek(self._key)):
            return False
        entry = cache.restore(self._key, self._out.path, link=True, only=wanted)
        if not entry:
            return False
        # Another build may have replaced the entry since its outline was restored.
        if self._out.digest_file.exists():
            return self._out.digest_file.read_text(encoding="utf-8") == entry.digest
        self._out.digest_file.write_text(entry.digest, encoding="utf-8")
        return True

    def _run(self, stage: Stage, model_folder: Path | None) -> None:
        out = self._out
        result = stage.run(_errand("capture", self._config, self._root, model_folder, out.path))
        out.index_file.write_text(
            CaptureIndex.model_validate(result["index"]).model_dump_json(), encoding="utf-8"
        )
        out.digest_file.unlink(missing_ok=True)
        if cache := self._context.cache:
            read = Dependencies.model_validate(result["read"] if self._config.source.python else {})
            noted = {"read": read.model_dump(), "fingerprint": read.fingerprint()}
            out.digest_file.write_text(
                cache.store(self._key, noted, out.path, link=True).digest, encoding="utf-8"
            )


def find_inputs(config: BuildConfig, root: Path, context: Context) -> dict[str, dict[str, Input]]:
    """Each method's inputs, as the source and the config settle them."""
    with context.stage("load") as stage, tempfile.TemporaryDirectory(prefix="packhouse-") as work:
        model_folder = find_source(config, root.absolute(), Path(work), stage).folder()
        found = stage.run(_errand("list_inputs", config, root.absolute(), model_folder, Path(work)))
    return {
        method: {name: Input(**each) for name, each in inputs.items()} for method, inputs in found.items()
    }


def _errand(
    function: str, config: BuildConfig, root: Path, model_folder: Path | None, folder: Path
) -> Errand:
    arguments = {
        "config": config.to_json(),
        "root": str(root),
        "model_folder": model_folder and str(model_folder),
    }
    return Errand(
        f"{CAPTURE}:{function}",
        arguments,
        write=folder,
        read=[root, model_folder or root],
        preload=[CAPTURE, *EXPORT, *[HUGGING_FACE] * bool(model_folder)],
    )


def _inputs(config: BuildConfig, root: Path, source: SourceRecord) -> list[Any]:
    settings = config.model_dump(mode="json", exclude=_NOT_CAPTURED)
    named = named_paths(config, lambda path: locate(root, path).is_dir())
    data = [hash_path(locate(root, path)) for location, path in named if location[0] != "source"]
    # What a script reads is noted by its full path, so a copy elsewhere can't share its entry.
    return [settings, source.sha256, data, str(root) if config.source.python else None]


def _is_current(stored: Any) -> bool:
    if stored is None:
        return False
    read = Dependencies.model_validate(stored["result"]["read"])
    return read.complete and bool(read.fingerprint() == stored["result"]["fingerprint"])
