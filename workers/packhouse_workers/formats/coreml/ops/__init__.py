"""Each PyTorch operator that has a direct counterpart in MIL. Repairs reduce all others to these.

coremltools' own PyTorch front end is not used: it converts some operators to a wrong result,
and can't say in advance what it will refuse.
"""

from packhouse_workers.formats.coreml.ops import elementwise, layers, reductions, shapes
from packhouse_workers.formats.coreml.ops.registry import LOWERINGS, accepts

__all__ = ["LOWERINGS", "accepts", "elementwise", "layers", "reductions", "shapes"]
