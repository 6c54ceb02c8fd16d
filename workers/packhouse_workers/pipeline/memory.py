"""How much memory a model takes, and so whether it fits, and how many of its targets at once."""

import math
import os
from pathlib import Path

import psutil

from packhouse_shared.config.model_files import read_safetensors_shapes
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
    shapes = (shape for file in source.glob("*.safetensors") for shape in read_safetensors_shapes(file))
    weights = 4 * sum(map(math.prod, shapes)) or size_of(source)
    limit, total = WorkerSettings().job_memory, psutil.virtual_memory().total
    if weights + _OVERHEAD > min(limit, total) and weights > _OVERHEAD:
        room = (
            f"the limit is {size_text(limit)} (PACKHOUSE_JOB_MEMORY)"
            if limit < total
            else f"this machine has {size_text(total)}"
        )
        raise LimitError(f"The model needs about {size_text(weights + _OVERHEAD)} of memory, and {room}")


def targets_at_once(capture: CaptureFolder) -> int:
    """Together they take at most half of what is free, and half of what one child may."""
    room = min(WorkerSettings().job_memory, psutil.virtual_memory().available) // 2
    each = 2 * size_of(capture.weights) + _OVERHEAD
    return max(1, min(os.cpu_count() or 1, _MOST_TARGETS_AT_ONCE, room // each))
