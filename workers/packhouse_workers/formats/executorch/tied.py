"""Stores once a table that is tied to the last layer.

XNNPACK keeps its weights apart from the other kernels'. Each is a range of the file, and two may overlap.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

from executorch.exir._serialize import _program
from executorch.exir._serialize._cord import Cord
from executorch.exir.schema import DataSegment

_WORTH_SHARING = 4096


@contextmanager
def storing_once() -> Iterator[None]:
    extract, flatten = _program._extract_named_data, _program._program_to_flatbuffer
    # By a segment's number, the place and size of its bytes among the constants.
    shared: dict[int, tuple[int, int]] = {}

    def extract_unshared(program: Any, segments: list[Any], *named: Any) -> None:
        first = len(segments)
        extract(program, segments, *named)
        if not (places := program.constant_segment.offsets):
            return
        constants = bytes(segments[program.constant_segment.segment_index].data)
        for number, segment in enumerate(segments[first:], first):
            if _WORTH_SHARING <= len(segment.data) <= len(constants):
                data = bytes(segment.data)
                if (place := next((at for at in places if constants.startswith(data, at)), None)) is not None:
                    shared[number], segment.data = (place, len(data)), Cord()

    def flatten_with_shared(program: Any, **options: Any) -> Any:
        for number, (place, size) in shared.items():
            start = program.segments[program.constant_segment.segment_index].offset
            program.segments[number] = DataSegment(offset=start + place, size=size)
        return flatten(program, **options)

    with (
        mock.patch.object(_program, "_extract_named_data", extract_unshared),
        mock.patch.object(_program, "_program_to_flatbuffer", flatten_with_shared),
    ):
        yield
