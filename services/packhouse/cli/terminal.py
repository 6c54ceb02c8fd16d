"""Rich's consoles and tables, set up once."""

from collections.abc import Collection, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from packhouse.cli.output import printable

_PIPED_WIDTH = 220
_GAP = 3
# A column of text may wrap to this many letters, and no further.
_NARROWEST = 16


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not made.is_terminal:
        made.width = _PIPED_WIDTH
    return made


def print_table(
    columns: Sequence[str], rows: Sequence[Sequence[str | Text]], figures: Collection[str]
) -> None:
    """Figures are never cut or wrapped: where the table can't fit, each row becomes a list."""
    out = console()
    cells = [[Text(printable(each)) if isinstance(each, str) else each for each in row] for row in rows]
    widths = [max(cell_len(str(each)) for each in column) for column in zip(columns, *cells, strict=True)]
    least = (w if name in figures else min(w, _NARROWEST) for name, w in zip(columns, widths, strict=True))
    if sum(least) + _GAP * (len(columns) - 1) > out.width:
        for first, *others in cells:
            out.print(first)
            for name, cell in zip(columns[1:], others, strict=True):
                out.print(Text.assemble((f"  {name}: ", "dim"), cell))
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in columns:
        table.add_column(
            name, justify="right" if name in figures else "left", overflow="fold", no_wrap=name in figures
        )
    for row in cells:
        table.add_row(*row)
    out.print(table, soft_wrap=False)
