"""Reads Core ML's ML Programs from packages, compiled folders and MIL text."""

from packhouse_shared.readers.mil.containers import read_model
from packhouse_shared.readers.mil.model import Feature, Function, Model

__all__ = ["Feature", "Function", "Model", "read_model"]
