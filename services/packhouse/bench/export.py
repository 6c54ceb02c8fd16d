"""Reads a saved run, and writes a comparison as CSV or as a plot."""

import csv
import io
import math
from dataclasses import astuple, fields
from html import escape
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from packhouse.bench.compare import Change, Comparison
from packhouse_shared.bench.results import Run
from packhouse_shared.errors import InputError
from packhouse_shared.text import read_text

_MAX_RUN_BYTES = 500_000_000
_MOST_ROWS_IN_A_PANEL = 30
_ROW, _LABELS, _CHART, _FIGURES = 18, 340, 420, 150
_COLOURS = {"regressed": "#c62828", "improved": "#1565c0", "unclear": "#9e7700"}


def read_run(path: Path) -> Run:
    try:
        return TypeAdapter(Run).validate_json(read_text(path, _MAX_RUN_BYTES))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise InputError(f"{path}: not a run from `packhouse bench --json`: {place} {first['msg']}") from None


def _inert(cell: Any) -> Any:
    """A spreadsheet would take such text for a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def to_csv(comparison: Comparison) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(column.name for column in fields(Change))
    writer.writerows(map(_inert, astuple(change)) for change in comparison.changes)
    return text.getvalue()


def _label(text: str) -> str:
    shown = "".join(filter(str.isprintable, text))
    return escape(shown if len(shown) <= 50 else shown[:49] + "…")


def to_svg(comparison: Comparison) -> str:
    """Each ratio with its range, on a logarithmic axis. A panel shows its largest changes."""
    panels = {}
    for title in ("models", "operators", "packages"):
        changes: list[Change] = [change for change in getattr(comparison, title) if change.ratio]
        changes.sort(key=lambda change: (change.verdict != "regressed", -abs(math.log(change.ratio or 1))))
        if changes:
            shown = sorted(changes[:_MOST_ROWS_IN_A_PANEL], key=lambda change: -(change.ratio or 1))
            panels[f"{title} ({len(shown)} of {len(changes)})"] = shown
    ratios = [change.ratio or 1 for changes in panels.values() for change in changes]
    reach = 1.3 * max(abs(math.log(ratio)) for ratio in (*ratios, 1.1 + comparison.threshold))

    def x(ratio: float | None) -> float:
        return round(_LABELS + _CHART / 2 * (1 + max(-1, min(1, math.log(ratio or 1e-9) / reach))), 1)

    marks, y = [], 2 * _ROW
    for title, changes in panels.items():
        marks.append(f'<text x="8" y="{(y := y + _ROW + 6) + 4}" font-weight="bold">{title}</text>')
        for change in changes:
            y, colour = y + _ROW, _COLOURS.get(change.verdict, "#616161")
            marks += [
                f'<text x="{_LABELS - 10}" y="{y + 4}" text-anchor="end">{_label(change.name)}</text>',
                f'<path d="M{x(change.low)} {y}H{x(change.high)}" stroke="{colour}"/>',
                f'<circle cx="{x(change.ratio)}" cy="{y}" r="4" fill="{colour}"/>',
                f'<text x="{_LABELS + _CHART + 10}" y="{y + 4}" fill="{colour}">'
                f"{(change.ratio or 1) - 1:+.1%} {change.verdict}</text>",
            ]
    left, right = x(1 / (1 + comparison.threshold)), x(1 + comparison.threshold)
    width, height = _LABELS + _CHART + _FIGURES, y + _ROW
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            'font-family="sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="white"/>',
            f'<rect x="{left}" y="{2 * _ROW}" width="{right - left:.1f}" height="{y - _ROW}" fill="#eee"/>',
            f'<path d="M{x(1)} {2 * _ROW}V{height}" stroke="#999"/>',
            f'<text x="{x(1)}" y="{_ROW + 6}" text-anchor="middle">'
            f"← faster · shaded: within {comparison.threshold:.0%} · slower →</text>",
            *marks,
            "</svg>\n",
        ]
    )
