"""Reads ONNX models, as protobuf or in ONNX Runtime's own format."""

from pathlib import Path

from packhouse_shared.readers.flatbuffer import mapped
from packhouse_shared.readers.graphs import SavedGraphs
from packhouse_shared.readers.onnx.config import list_files, parse_list
from packhouse_shared.readers.onnx.ort import IDENTIFIER, read_ort

__all__ = ["METHOD_INPUT", "list_files", "parse_list", "read"]

# In a package with several methods: the place of the one to call.
METHOD_INPUT = "method"


def read(path: Path) -> SavedGraphs:
    with mapped(path, "ONNX model") as data:
        if data[4:8] == IDENTIFIER:
            return read_ort(data)
        from packhouse_shared.readers.onnx.proto import read_proto

        # A mapping can't be closed while an error's traceback holds views of it.
        return read_proto(memoryview(data[:]))
