"""The first stage: fetches the source, and has a child capture it once for all targets."""

import os
import tempfile
from pathlib import Path

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.files import locate, named_paths, source_files
from packhouse_shared.config.model_files import check_model_folder, model_file_kind
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_file, hash_files, hash_listing
from packhouse_shared.manifest import CaptureRecord, SourceRecord
from packhouse_workers.capture.folder import CaptureFolder, CaptureIndex
from packhouse_workers.execution.children import Task
from packhouse_workers.pipeline.context import CAPTURE, HUGGING_FACE, Context, Stage, tool_versions
from packhouse_workers.sources import hub


def capture(config: BuildConfig, root: Path, folder: Path, context: Context) -> CaptureRecord:
    """`root` holds the config's files. `folder` ends up with all that `package` needs."""
    root, folder = root.absolute(), folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    with context.stage("capture") as stage, tempfile.TemporaryDirectory(dir=folder.parent) as downloads:
        source, model_folder = _find_source(config, root, Path(downloads), stage)
        task = Task(
            f"{CAPTURE}:capture",
            {
                "config": config.to_json(),
                "root": str(root),
                "model_folder": model_folder and str(model_folder),
                "folder": str(folder),
            },
            write=folder,
            read=[root, Path(downloads)],
            preload=[CAPTURE, HUGGING_FACE] if model_folder else [CAPTURE],
        )
        index = CaptureIndex.model_validate(stage.run(task))
        CaptureFolder(folder).index_file.write_text(index.model_dump_json(), encoding="utf-8")
    return CaptureRecord(source=source, methods=index.methods, tools=tool_versions(), warnings=index.warnings)


def _find_source(
    config: BuildConfig, root: Path, downloads: Path, stage: Stage
) -> tuple[SourceRecord, Path | None]:
    """What the source is, and its folder if it is a Hugging Face model."""
    source = config.source
    if source.file:
        path = locate(root, source.file)
        return SourceRecord(kind=model_file_kind(path), location=source.file, sha256=hash_file(path)), None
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
