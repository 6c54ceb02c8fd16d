"""Says what a config's source is, by its content, and fetches it from the hub if it is needed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.files import locate, named_paths, source_files
from packhouse_shared.config.model_files import check_model_folder, model_file_kind
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_file, hash_files, hash_listing, hash_path
from packhouse_shared.manifest import SourceRecord
from packhouse_workers.pipeline.context import Stage, capture_imports
from packhouse_workers.pipeline.keys import key
from packhouse_workers.sources import hub


@dataclass(frozen=True)
class Found:
    record: SourceRecord
    # Gives the folder of a Hugging Face model.
    folder: Callable[[], Path | None] = lambda: None


def find_source(config: BuildConfig, root: Path, downloads: Path, stage: Stage) -> Found:
    source = config.source
    if source.file:
        path = locate(root, source.file)
        return Found(SourceRecord(kind=model_file_kind(path), location=source.file, sha256=hash_path(path)))
    if source.python:
        digest = _hash_sources(config, root, locate(root, source.python_file).parent)
        return Found(SourceRecord(kind="python", location=source.python, sha256=digest))
    assert source.huggingface
    if ("source", "huggingface") not in dict(named_paths(config, lambda path: locate(root, path).is_dir())):
        return _on_the_hub(source.huggingface, source.revision, downloads, stage)
    folder = _checked(locate(root, source.huggingface))
    digest = _hash_sources(config, root, folder)
    return Found(SourceRecord(kind="huggingface", location=source.huggingface, sha256=digest), lambda: folder)


def _on_the_hub(model_id: str, revision: str | None, downloads: Path, stage: Stage) -> Found:
    """A commit's files never change, so the cache keeps their hash, and a cached build needs none of them."""
    folder, cache = downloads / model_id.rpartition("/")[2], stage.context.cache

    def fetch(revision: str | None) -> str:
        stage.say(f"fetching {model_id}")
        stage.context.children.warm(capture_imports(is_hugging_face=True))
        commit = hub.fetch(model_id, revision, folder)
        _checked(folder)
        return commit

    def fetch_known() -> Path:
        fetch(commit)
        return folder

    commit = hub.current_commit(model_id, revision) if cache else None
    if cache and commit and (known := cache.restore(key("hub", model_id, commit))):
        return Found(SourceRecord.model_validate(known.result), fetch_known)
    commit = fetch(revision)
    digest = hash_listing(hash_files(folder))
    record = SourceRecord(kind="huggingface", location=model_id, sha256=digest, revision=commit)
    if cache:
        cache.store(key("hub", model_id, commit), record.model_dump())
    return Found(record, lambda: folder)


def _checked(folder: Path) -> Path:
    try:
        check_model_folder(folder)
    except InputError as error:
        raise InputError(f"source.huggingface: {error}") from None
    return folder


def _hash_sources(config: BuildConfig, root: Path, base: Path) -> str:
    return hash_listing({os.path.relpath(file, base): hash_file(file) for file in source_files(config, root)})
