"""Stands in for the pipeline, so that the service can be tested in milliseconds.

A config's `metadata` steers it. The key is a job (`capture`, or a target's name) and the value is one of:

    hold FOLDER     leave a file in FOLDER, then wait until FOLDER/go exists
    raise KIND      raise that kind of error
    miss            miss a gate
    list            write an operator list beside the package
    child           run the `python` source in a real child process
    sleep SECONDS
"""

import hashlib
import os
import runpy
import time
from pathlib import Path

from packhouse_shared import errors
from packhouse_shared.events import Event
from packhouse_shared.hashing import hash_files, hash_listing, hash_path, size_of
from packhouse_shared.manifest import (
    CaptureRecord,
    Failure,
    Package,
    SourceRecord,
    TargetResult,
    Verification,
)
from packhouse_workers.sandbox import Errand

PRELOAD = ()


def weights(name, target):
    """What a target's weights must be, for tests to compare with."""
    return hashlib.shake_128(f"{name} {target}".encode()).digest(4096)


def capture(config, root, folder, context):
    _stage(config, None, root, folder, context)
    (folder / "name").write_text(config.name)
    (folder / "content").write_text(hash_listing(hash_files(root)))
    source = SourceRecord(kind="python", location=config.name, sha256=hash_listing(hash_files(root)))
    return CaptureRecord(source=source, methods=[], tools={"quick": "1"})


def package(config, target_name, capture_folder, out, context):
    order = _stage(config, target_name, capture_folder, out, context)
    passed = order != "miss"
    path = f"{'' if passed else 'rejected/'}{target_name}/Model.mlpackage"
    (out / path / "Data").mkdir(parents=True)
    (out / path / "Data/weights #1.bin").write_bytes(
        weights((capture_folder / "name").read_text(), target_name)
    )
    made = Package(
        target=target_name,
        format=config.target(target_name).format,
        path=path,
        sha256=hash_path(out / path),
        size_bytes=size_of(out / path),
        verification=Verification(passed=passed, psnr_db=60, level="host", inputs="generated", samples=1),
    )
    if order == "list":
        made.operator_list = f"{target_name}/selected_operators.yaml"
        (out / made.operator_list).write_text("[aten::relu.out]")
        made.files = {made.operator_list: hash_path(out / made.operator_list)}
    failure = None if passed else Failure(target=target_name, stage="verify", message="missed a gate")
    return TargetResult(package=made, failure=failure)


def call(file, function):
    runpy.run_path(file)[function]()


def _stage(config, target, source, folder, context):
    stage = "convert" if target else "capture"
    context.report(Event(stage=stage, status="started", target=target))
    context.log(f"{stage} of {config.name}")
    order, _, argument = config.metadata.get(target or "capture", "").partition(" ")
    if order == "hold":
        Path(argument, f"{config.name}-{target or 'capture'}-{os.getpid()}-{time.time_ns()}").touch()
        while not Path(argument, "go").exists():
            if context.cancel.wait(0.02):
                raise errors.CancelledError("The work was cancelled")
    elif order == "raise":
        raise getattr(errors, argument)(f"the stand-in raised {argument}")
    elif order == "child":
        arguments = {
            "file": str(source / config.source.python_file),
            "function": config.source.python_function,
        }
        errand = Errand(f"{__name__}:call", arguments, write=folder, read=[source], preload=[__name__])
        context.children.run(errand, on_progress=lambda _: None, on_log=context.log, cancel=context.cancel)
    elif order == "sleep":
        time.sleep(float(argument))
    context.report(Event(stage=stage, status="finished", target=target, seconds=0.01))
    return order
