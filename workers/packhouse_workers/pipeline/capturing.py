"""The first stage: fetches the source, and has a child capture it once for all targets."""

import os
import tempfile
from pathlib import Path
from typing import Any

from packhouse_shared.config import BuildConfig, Input
from packhouse_shared.config.files import locate, named_paths, source_files
from packhouse_shared.config.model_files import check_model_folder, model_file_kind
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_file, hash_files, hash_listing, hash_path
from packhouse_shared.manifest import CaptureRecord, SourceRecord
from packhouse_workers.capture.folder import CaptureFolder, CaptureIndex
from packhouse_workers.execution.children import Task
from packhouse_workers.pipeline.cache import cache_key, tool_versions
from packhouse_workers.pipeline.context import CAPTURE, EXPORT, HUGGING_FACE, Context, Stage
from packhouse_workers.sources import hub
from packhouse_workers.sources.dependencies import Dependencies

_NOT_CAPTURED = {"name", "version", "metadata", "targets", "gates", "benchmarks"}


def capture(config: BuildConfig, root: Path, folder: Path, context: Context) -> CaptureRecord:
    """`root` holds the config's files. `folder` ends up with all that `package` needs."""
    root, out = root.absolute(), CaptureFolder(folder.absolute())
    folder.mkdir(parents=True, exist_ok=True)
    with context.stage("capture") as stage, tempfile.TemporaryDirectory(dir=out.path.parent) as downloads:
        source, model_folder = _find_source(config, root, Path(downloads), stage)
        cache = context.cache
        key = _key(config, root, source) if cache else ""
        entry = cache.restore(key, out.path, link=True) if cache and _is_current(cache.peek(key)) else None
        if entry:
            stage.outcome = "cached"
        else:
            result = stage.run(_task("capture", config, root, model_folder, out.path))
            index, read = (
                CaptureIndex.model_validate(result["index"]),
                Dependencies.model_validate(result["read"]),
            )
            out.index_file.write_text(index.model_dump_json(), encoding="utf-8")
            if cache:
                noted = {"read": read.model_dump(), "fingerprint": read.fingerprint()}
                entry = cache.store(key, noted, out.path, link=True)
        if entry:
            out.digest_file.write_text(entry.digest, encoding="utf-8")
    index = out.read_index()
    return CaptureRecord(source=source, methods=index.methods, tools=tool_versions(), warnings=index.warnings)


def find_inputs(config: BuildConfig, root: Path, context: Context) -> dict[str, dict[str, Input]]:
    """Each method's inputs, as the source and the config settle them."""
    with context.stage("load") as stage, tempfile.TemporaryDirectory(prefix="packhouse-") as work:
        _, model_folder = _find_source(config, root.absolute(), Path(work), stage)
        found = stage.run(_task("list_inputs", config, root.absolute(), model_folder, Path(work)))
    return {
        method: {name: Input(**each) for name, each in inputs.items()} for method, inputs in found.items()
    }


def _task(function: str, config: BuildConfig, root: Path, model_folder: Path | None, folder: Path) -> Task:
    arguments = {
        "config": config.to_json(),
        "root": str(root),
        "model_folder": model_folder and str(model_folder),
    }
    return Task(
        f"{CAPTURE}:{function}",
        arguments,
        write=folder,
        read=[root, model_folder or root],
        preload=[CAPTURE, *EXPORT, *[HUGGING_FACE] * bool(model_folder)],
    )


def _key(config: BuildConfig, root: Path, source: SourceRecord) -> str:
    settings = config.model_dump(mode="json", exclude=_NOT_CAPTURED)
    named = named_paths(config, lambda path: locate(root, path).is_dir())
    data = [hash_path(locate(root, path)) for location, path in named if location[0] != "source"]
    # What a script reads is noted by its full path, so a copy elsewhere can't share its entry.
    return cache_key("capture", settings, source.sha256, data, str(root) if config.source.python else None)


def _is_current(stored: Any) -> bool:
    if stored is None:
        return False
    read = Dependencies.model_validate(stored["result"]["read"])
    return read.complete and bool(read.fingerprint() == stored["result"]["fingerprint"])


def _find_source(
    config: BuildConfig, root: Path, downloads: Path, stage: Stage
) -> tuple[SourceRecord, Path | None]:
    """What the source is, and its folder if it is a Hugging Face model."""
    source = config.source
    if source.file:
        path = locate(root, source.file)
        return SourceRecord(kind=model_file_kind(path), location=source.file, sha256=hash_path(path)), None
    if source.python:
        digest = _hash_sources(config, root, locate(root, source.python_file).parent)
        return SourceRecord(kind="python", location=source.python, sha256=digest), None
    assert source.huggingface
    if ("source", "huggingface") in dict(named_paths(config, lambda path: locate(root, path).is_dir())):
        folder = locate(root, source.huggingface)
        revision, digest = None, _hash_sources(config, root, folder)
    else:
        stage.say(f"fetching {source.huggingface}")
        folder = downloads / source.huggingface.rpartition("/")[2]
        revision = hub.fetch(source.huggingface, source.revision, folder)
        digest = hash_listing(hash_files(folder))
    try:
        check_model_folder(folder)
    except InputError as error:
        raise InputError(f"source.huggingface: {error}") from None
    return SourceRecord(
        kind="huggingface", location=source.huggingface, sha256=digest, revision=revision
    ), folder


def _hash_sources(config: BuildConfig, root: Path, base: Path) -> str:
    return hash_listing({os.path.relpath(file, base): hash_file(file) for file in source_files(config, root)})
