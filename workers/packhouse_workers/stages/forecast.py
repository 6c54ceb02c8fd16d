"""For a model that is refused anyway: the operators that its targets would refuse next."""

import dataclasses
import traceback
from collections.abc import Collection

from packhouse_shared.config import Target
from packhouse_shared.errors import Cause
from packhouse_workers.capture.buffers import restoring_buffers
from packhouse_workers.capture.checked_trace import trace
from packhouse_workers.capture.flat import FlatMethod
from packhouse_workers.capture.routes import export
from packhouse_workers.formats import backend_for
from packhouse_workers.formats.backend import GraphBackend
from packhouse_workers.ir.folder import CaptureIndex
from packhouse_workers.ir.graph import Graph
from packhouse_workers.ir.places import Places
from packhouse_workers.ir.tensors import Tensors
from packhouse_workers.repairs.ledger import Ledger
from packhouse_workers.repairs.legalize import legalize


def unsupported_on_example(
    flat: FlatMethod, example: Tensors, places: Places, targets: Collection[Target]
) -> list[Cause]:
    """From traces that hold for the example alone. They are looked at, and never saved."""
    tensors = tuple(example.values())
    lacking: dict[Cause, list[str]] = {}
    try:
        backends = dict.fromkeys(backend_for(each, CaptureIndex(methods=[], samples={})) for each in targets)
        for dialect in (each.dialect for each in backends if issubclass(each, GraphBackend)):
            with restoring_buffers(flat):
                program = export(trace(flat, tensors), tensors, [{} for _ in tensors])
            places.keep_model_frames(program.graph)
            for cause in legalize(Graph(program), dialect, Ledger()):
                lacking.setdefault(cause, []).append(dialect.name)
    except Exception:  # The causes that are already known must still be reported.
        traceback.print_exc()
    return [
        dataclasses.replace(cause, message=f"{' and '.join(dict.fromkeys(names))}: {cause.message}")
        for cause, names in lacking.items()
    ]
