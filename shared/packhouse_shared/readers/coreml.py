"""Describes a Core ML model, in any container."""

from pathlib import Path

from packhouse_shared.readers.mil.containers import read_any_model
from packhouse_shared.readers.mil.report.description import CoreMLDescription, describe_coreml


def describe_file(path: Path) -> CoreMLDescription:
    return describe_coreml(read_any_model(path))
