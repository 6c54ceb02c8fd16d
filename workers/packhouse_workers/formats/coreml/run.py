"""Runs a saved Core ML model: in our own executor anywhere, and in Core ML itself on macOS."""

import sys
from pathlib import Path

from packhouse_shared.readers.mil import read_model, rules
from packhouse_workers.mil.runtime import Emulated, read_interface
from packhouse_workers.verify.runtime import Runtime


def load(path: Path) -> Runtime:
    return Emulated(path)


def load_native(path: Path) -> Runtime | None:
    if sys.platform != "darwin":
        return None
    from packhouse_workers.formats.coreml.native import Native

    model = read_model(path)
    units = rules.usable_units(rules.ruled_out(rules.check(model)))
    return Native(path, read_interface(model, path), units)
