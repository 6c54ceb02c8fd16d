"""How much memory a model takes, and so whether it fits, and how many of its targets at once."""

import json
import math
import os
from pathlib import Path

import psutil

from packhouse_shared.errors import LimitError
from packhouse_shared.hashing import size_of
from packhouse_shared.settings.worker import WorkerSettings
from packhouse_shared.units import size_text
from packhouse_workers.ir.folder import CaptureFolder

# torch, a converter, and the graph.
_OVERHEAD = 1_500_000_000
_MOST_TARGETS_AT_ONCE = 4


def require_room(source: Path | None) -> None:
    """The reference answers are computed with every weight in fp32."""
    if source is None:
        return
    weights = 4 * sum(map(_numbers_in, source.glob("*.safetensors"))) or size_of(source)
    limit, total = WorkerSettings().job_memory, psutil.virtual_memory().total
    if weights + _OVERHEAD > min(limit, total) and weights > _OVERHEAD:
        room = (
            f"the limit is {size_text(limit)} (PACKHOUSE_JOB_MEMORY)"
            if limit < total
            else f"this machine has {size_text(total)}"
        )
        raise LimitError(f"The model needs about {size_text(weights + _OVERHEAD)} of memory, and {room}")


def _numbers_in(file: Path) -> int:
    """None in a damaged file, which its loader explains."""
    try:
        with file.open("rb") as content:
            header = json.loads(content.read(min(int.from_bytes(content.read(8), "little"), 10**8)))
        return sum(
            math.prod(map(int, each["shape"])) for name, each in header.items() if name != "__metadata__"
        )
    except (ValueError, TypeError, KeyError, AttributeError):
        return 0


def targets_at_once(capture: CaptureFolder) -> int:
    """Together they take at most half of what is free, and half of what one child may."""
    room = min(WorkerSettings().job_memory, psutil.virtual_memory().available) // 2
    each = 2 * size_of(capture.weights) + _OVERHEAD
    return max(1, min(os.cpu_count() or 1, _MOST_TARGETS_AT_ONCE, room // each))
