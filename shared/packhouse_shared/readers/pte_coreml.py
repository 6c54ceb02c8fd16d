"""The folder in a Core ML delegate's payload: its files' bytes, then a JSON index written backwards."""

import json
import tempfile
from pathlib import Path

from packhouse_shared.readers.flatbuffer import DamagedError
from packhouse_shared.readers.mil import Model, read_model

CORE_ML = "CoreMLBackend"
_MOST_INDEX_BYTES = 100_000
_FOLDER = 1


def unpack(payload: bytes, into: Path) -> None:
    """The index lists each folder after what it holds."""
    backwards = payload[: -_MOST_INDEX_BYTES - 1 : -1].decode("latin-1")
    try:
        nodes = json.JSONDecoder().raw_decode(backwards)[0]["nodes"]
        if sum(abs(node["dataRegion"]["size"]) for node in nodes) > len(payload):
            raise ValueError
        paths = {len(nodes) - 1: into}
        for number, node in reversed(list(enumerate(nodes))):
            if node["kind"] != _FOLDER:
                start, size = node["dataRegion"]["offset"], node["dataRegion"]["size"]
                paths[number].write_bytes(payload[start : start + size])
                continue
            paths[number].mkdir(exist_ok=True)
            for name, child in node["children"].items():
                if Path(name).name != name or name == "..":
                    raise ValueError
                paths[child] = paths[number] / name
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, IsADirectoryError):
        raise DamagedError("its Core ML delegate holds no folder that can be read") from None


def read_delegate(payload: bytes) -> Model:
    work = tempfile.TemporaryDirectory(prefix="packhouse-")
    unpack(payload, Path(work.name))
    found = sorted(Path(work.name).glob("**/model.ml*"), key=lambda path: len(path.parts))
    if not found:
        raise DamagedError("its Core ML delegate holds no model")
    model = read_model(found[0])
    model.keep_alive = work
    return model
