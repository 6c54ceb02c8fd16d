"""Uses of operators as models write them, in groups that convert as one model. See `harness.INPUTS`."""

from tests.repairs.cases import arithmetic, flexible, indexing, layers, types

GROUPS = {
    name: cases
    for module in (arithmetic, flexible, indexing, layers, types)
    for name, cases in module.GROUPS.items()
}
