"""Selective-build operator lists: what models need, what apps link, and whether the two agree."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class OperatorSummary:
    operators: list[str]
    backends: list[str]


def write_pte_operator_list(pte: Path, out: Path) -> OperatorSummary:
    """Writes ExecuTorch's `selected_operators.yaml` for one program to the file `out`."""
    # Imported here, as every `ops` command loads this module and few need YAML.
    from packhouse_shared.operators.lists import ROOT, TRAINING, OperatorList
    from packhouse_shared.operators.writing import list_text, write_if_changed
    from packhouse_shared.readers.pte_program import read_pte

    program = read_pte(pte)
    keys = program.operators
    selection = OperatorList(
        operators=dict.fromkeys(keys, ROOT | TRAINING),
        et_kernel_metadata={name: frozenset(used) for name, used in keys.items() if used},
    )
    write_if_changed(out, list_text(selection))
    return OperatorSummary(list(keys), program.backends)
