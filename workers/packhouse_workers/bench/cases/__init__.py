"""Uses of operators as models write them, in groups that convert as one model. See `models.INPUTS`.

The tests compare them with PyTorch, and `packhouse runner selftest --full` runs them in Core ML.
"""

from packhouse_workers.bench.cases import arithmetic, device, flexible, indexing, layers, types
from packhouse_workers.bench.cases.models import Cases

GROUPS: dict[str, Cases] = {
    name: cases
    for module in (arithmetic, device, flexible, indexing, layers, types)
    for name, cases in module.GROUPS.items()
}
