"""The few numbers that a reliability diagram shows in a corner."""

from typing import TYPE_CHECKING, Any

import numpy as np

from calibframe.core.arrays import Array
from calibframe.plot.wording import number, reason, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Canvas, Series

TERMS = {"oe_ratio": "O:E", "citl": "CITL", "slope": "Slope"}
MOST_SERIES = 4
_GLYPHS = "\N{BLACK CIRCLE}\N{BLACK SQUARE}\N{BLACK DIAMOND}\N{BLACK UP-POINTING TRIANGLE}"


def _counts(row: dict[str, Any]) -> str:
    return f"n {row['n']:,.0f}; events {row['events']:,.0f}"


def _in_full(row: dict[str, Any]) -> list[str]:
    lines = [_counts(row)]
    for term, name in TERMS.items():
        if term in row and not np.isnan(row[term]):
            lines.append(
                f"{name} {with_interval(row[term], row[f'{term}_lower'], row[f'{term}_upper'])}"
            )
    if row["status"] != "ok":
        absent = [name for term, name in TERMS.items() if np.isnan(row.get(term, 0))]
        lacking = " or ".join(absent).replace("Slope", "slope") if absent else "interval"
        lines.append(f"No {'estimates' if len(absent) > 2 else lacking}: {reason(row['status'])}")
    return lines


def _side_by_side(rows: "list[tuple[Series, dict[str, Any]]]") -> list[str]:
    """A line for each series, marked by its shape so that it reads in greyscale."""
    same_rows = len({_counts(row) for _, row in rows}) == 1
    terms = [term for term in TERMS if term in rows[0][1]]
    lines = [_counts(rows[0][1])] * same_rows
    lines.append(
        ", ".join(["n", "events"] * (not same_rows) + [TERMS[term] for term in terms]) + ":"
    )
    for series, row in rows:
        counts = [] if same_rows else [f"{row[name]:,.0f}" for name in ("n", "events")]
        lines.append(
            "  ".join([_GLYPHS[series.rank], *counts, *(number(row[term]) for term in terms)])
        )
    absent = {
        reason(row["status"]) for _, row in rows if np.isnan([row[each] for each in terms]).any()
    }
    return lines + [f"\N{EN DASH} {each}" for each in sorted(absent)]


def draw_box(
    canvas: "Canvas",
    ax: "Axes",
    rows: "list[tuple[Series, dict[str, Any]]]",
    marks: Array,
    floor: float,
) -> None:
    """Write in whichever corner off the diagonal hides fewer of the ``marks``.

    These are (x, y) as shares of the axes. ``floor`` is the height of the histogram's strip.
    """
    if not rows or (canvas.is_overlaid and rows[-1][0].rank >= MOST_SERIES):
        return
    lines = _side_by_side(rows) if canvas.is_overlaid else _in_full(rows[0][1])
    x, y = marks
    upper_left = np.sum((x < 0.6) & (y > 0.68)) <= np.sum((x > 0.4) & (y < 0.32))
    place = (0.03, 0.98, "left", "top") if upper_left else (0.99, floor + 0.03, "right", "bottom")
    canvas.note(
        ax,
        "\n".join(lines),
        *place[:2],
        ha=place[2],
        va=place[3],
        multialignment="left",
        linespacing=1.25,
        zorder=5,
        bbox={"facecolor": canvas.paper, "alpha": 0.8, "edgecolor": "none", "pad": 1.5},
    )
