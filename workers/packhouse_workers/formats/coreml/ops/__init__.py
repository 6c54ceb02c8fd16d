"""Each PyTorch operator that has a direct counterpart in MIL. Repairs reduce all others to these.

coremltools' own PyTorch front end is not used: it converts some operators to a wrong result,
and can't say in advance what it will refuse.
"""

from packhouse_workers.formats.coreml.ops import caches, elementwise, layers, recurrent, reductions, shapes
from packhouse_workers.formats.coreml.ops.registry import LOWERINGS, accepts
from packhouse_workers.repairs.legalize import Dialect

DIALECT = Dialect("Core ML", accepts, max_rank=5, prefers_half=True)

__all__ = ["DIALECT", "LOWERINGS", "caches", "elementwise", "layers", "recurrent", "reductions", "shapes"]
