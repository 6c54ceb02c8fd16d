"""Small programs and weight files, written as MIL text."""

import struct

from packhouse_shared.readers.mil import read_model


def text(inputs, body, outputs="y", opset="ios18"):
    return f"program(1.3)\n{{\n func main<{opset}>({inputs}) {{\n{body}\n }} -> ({outputs});\n}}\n"


def write(folder, *arguments, **options):
    folder.mkdir(exist_ok=True)
    (folder / "model.mil").write_text(text(*arguments, **options))
    return folder


def model(folder, *arguments, **options):
    return read_model(write(folder, *arguments, **options))


def write_weight(folder, data, code=1):
    """A weight file with one tensor, of fp16 by default. Returns the text that refers to it."""
    (folder / "weights").mkdir(parents=True, exist_ok=True)
    header = struct.pack("<II", 1, 2).ljust(64, b"\0")
    record = struct.pack("<IIQQ", 0xDEADBEEF, code, len(data), 128).ljust(64, b"\0")
    (folder / "weights" / "weight.bin").write_bytes(header + record + data)
    return 'BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64(64))'
