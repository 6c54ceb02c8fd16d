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
    from packhouse_shared.operators.selection import executorch_list
    from packhouse_shared.operators.sources import read_package
    from packhouse_shared.operators.writing import list_text, write_if_changed

    needs = read_package(pte)
    write_if_changed(out, list_text(executorch_list([needs])))
    return OperatorSummary(needs.operators, needs.backends)
