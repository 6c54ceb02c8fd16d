"""The first stage: has a child capture the source once for all targets."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from packhouse_shared.config import BuildConfig
from packhouse_shared.config.files import files_under, locate, named_paths
from packhouse_shared.errors import InputError
from packhouse_shared.hashing import hash_path
from packhouse_shared.manifest import CaptureRecord
from packhouse_workers.formats import backend_module, runtime_module
from packhouse_workers.ir.folder import CaptureFolder, CaptureIndex
from packhouse_workers.pipeline.context import CAPTURE, CONVERT, VERIFY, Context, capture_imports
from packhouse_workers.pipeline.finding import find_source
from packhouse_workers.pipeline.keys import capture_key, tool_versions
from packhouse_workers.pipeline.memory import require_room
from packhouse_workers.sandbox import Errand


def capture(config: BuildConfig, root: Path, folder: Path, context: Context) -> CaptureRecord:
    """`root` holds the config's files. `folder` ends up with all that `package` needs."""
    root, out, cache = root.absolute(), CaptureFolder(folder.absolute()), context.cache
    out.path.mkdir(parents=True, exist_ok=True)
    named = {
        location: locate(root, path)
        for location, path in named_paths(config, lambda path: locate(root, path).is_dir())
    }
    with context.stage("capture") as stage, tempfile.TemporaryDirectory(dir=out.path.parent) as downloads:
        before = _stamps(*named.values())
        source = find_source(config, root, Path(downloads), stage)
        data = [hash_path(path) for location, path in named.items() if location[0] != "source"]
        key = capture_key(config, [source.record.sha256, data])
        entry = cache.restore(key, out.path, link=True) if cache and key else None
        if entry:
            stage.outcome = "cached"
        else:
            model_folder = source.folder()
            require_room(model_folder or named.get(("source", "file")))
            errand = _errand("capture", config, root, model_folder, out.path)
            index = CaptureIndex.model_validate(stage.run(replace(errand, then_import=_needed_next(config))))
            out.index_file.write_text(index.model_dump_json(), encoding="utf-8")
            out.digest_file.unlink(missing_ok=True)
            if key and (changed := before ^ _stamps(*named.values())):
                raise InputError(f"{min(changed)[0]} changed while it was being read; build again")
            entry = cache.store(key, None, out.path, link=True) if cache and key else None
        if cache:
            out.digest_file.write_text(entry.digest if entry else hash_path(out.path), encoding="utf-8")
    index = out.read_index()
    return CaptureRecord(
        source=source.record,
        methods=index.methods,
        tools=tool_versions(),
        tokenizer=index.tokenizer,
        warnings=index.warnings,
    )


def _stamps(*paths: Path) -> set[tuple[Path, int, int, int]]:
    """A file that is replaced between its hashing and its loading would be kept under the wrong hash."""
    found = ((file, file.stat()) for path in paths if path.exists() for file in files_under(path))
    return {(file, status.st_ino, status.st_size, status.st_ctime_ns) for file, status in found}


def _needed_next(config: BuildConfig) -> list[str]:
    formats = dict.fromkeys(target.format for target in config.targets)
    return [CONVERT, *map(backend_module, formats), VERIFY, *map(runtime_module, formats)]


def outline(config: BuildConfig, root: Path, context: Context, finds_task: bool) -> dict[str, Any]:
    """The `task` and each method's `inputs`, as the source and the config settle them."""
    with context.stage("load") as stage, tempfile.TemporaryDirectory(prefix="packhouse-") as work:
        model_folder = find_source(config, root.absolute(), Path(work), stage).folder()
        errand = _errand("outline", config, root.absolute(), model_folder, Path(work))
        return dict(stage.run(replace(errand, arguments={**errand.arguments, "finds_task": finds_task})))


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
        preload=capture_imports(is_hugging_face=bool(model_folder)),
    )
