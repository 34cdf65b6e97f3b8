"""The few numbers that a reliability diagram shows with each panel."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from calibframe.engine.arrays import Array
from calibframe.plot.tables import Layer
from calibframe.plot.wording import decimals, number, reason, short_name, with_interval
from calibframe.terms import TermName

if TYPE_CHECKING:
    from calibframe.plot.canvas import Canvas, Series

Row: TypeAlias = dict[Hashable, Any]

BOX_TERMS: tuple[TermName, ...] = ("oe_ratio", "citl", "slope", "auc")
MOST_SERIES = 4
_GLYPHS = "\N{BLACK CIRCLE}\N{BLACK SQUARE}\N{BLACK DIAMOND}\N{BLACK UP-POINTING TRIANGLE}"


def _counts(row: Row) -> str:
    return f"n {row['n']:,.0f}; events {row['events']:,.0f}"


def _in_full(row: Row, terms: Sequence[str]) -> list[str]:
    lines = [_counts(row)]
    for term in terms:
        if not np.isnan(row[term]):
            values = (row[term], row[f"{term}_lower"], row[f"{term}_upper"])
            lines.append(f"{short_name(term)} {with_interval(*values, decimals(term, row[term]))}")
    if row["status"] != "ok":
        absent = [short_name(term) for term in terms if np.isnan(row[term])]
        lacking = "estimates" if len(absent) > 2 else " or ".join(absent) or "interval"
        lines.append(f"no {lacking}: {reason(row['status'])}")
    return lines


def _side_by_side(rows: "list[tuple[Series, Row]]", terms: Sequence[str]) -> list[str]:
    """A line for each series, marked by its shape so that it reads in greyscale."""
    same_rows = len({_counts(row) for _, row in rows}) == 1
    counts = [] if same_rows else ["n", "events"]
    lines = [_counts(rows[0][1])] * same_rows + [
        ", ".join(counts + [short_name(each) for each in terms]) + ":"
    ]
    for series, row in rows:
        values = [f"{row[name]:,.0f}" for name in counts] + [
            number(row[term], decimals(term, row[term])) for term in terms
        ]
        lines.append("  ".join([_GLYPHS[series.rank], *values]))
    absent = {
        reason(row["status"]) for _, row in rows if np.isnan([row[each] for each in terms]).any()
    }
    return lines + [f"\N{EN DASH} {each}" for each in sorted(absent)]


def draw_boxes(canvas: "Canvas", layer: Layer, terms: Sequence[str], marks: list[Array]) -> None:
    """Write in the upper left corners; or above the panels, if that would hide anything.

    Each panel's ``marks`` are the tops of what it draws, as shares of its axes.
    """
    boxes, is_hiding, widest = [], False, 1.0
    for (ax, own), (x, y) in zip(canvas.panels, marks, strict=True):
        rows = [(each, row) for each in own for row in layer[each.labels].to_dict("records")]
        if rows and not (canvas.is_overlaid and rows[-1][0].rank >= MOST_SERIES):
            lines = (
                _side_by_side(rows, terms) if canvas.is_overlaid else _in_full(rows[0][1], terms)
            )
            width, height = canvas.extent(lines)
            is_hiding |= bool(((x < 0.03 + width) & (y > 0.98 - height)).any())
            boxes.append((ax, lines))
            widest = max(widest, width)
    for ax, lines in boxes:
        style: dict[str, Any] = {"y": 1.01, "va": "bottom"}
        if not is_hiding:
            # The backing keeps a theme's grid lines out of the numbers.
            style = {"y": 0.99, "va": "top", "bbox": {"color": canvas.paper, "pad": 0}}
        canvas.note(ax, "\n".join(lines), 0.03, ha="left", size=canvas.small / widest, **style)
    if is_hiding:
        canvas.make_headroom(max(len(lines) for _, lines in boxes))
