"""The findings of a subgroup search."""

from typing import Any, Unpack

import pandas as pd

from calibframe.data.results import as_frame
from calibframe.plot.arrangement import FacetOptions, arrange
from calibframe.plot.estimates import draw_terms
from calibframe.plot.tables import read


def in_words(condition: str) -> str:
    """Only the condition for the whole sample has this operator."""
    return "All subjects" if condition.endswith(" >= 0") else condition


def what_was_searched(power: Any) -> str:
    """A sentence from the table of ``subgroup_power()``."""
    table = as_frame(power).query("share == 0.1")
    return (
        f"{table['candidates'].sum():,} subgroups were searched. In one with a tenth of the "
        f"subjects, odds that are wrong by a factor under {table['odds_ratio'].max():.2g} could "
        "be missed."
    )


def subgroups(table: Any, *, power: Any = None, **options: Unpack[FacetOptions]) -> Any:
    """Draw the O:E ratio of each finding of ``subgroups()``.

    ``power`` is a table from ``subgroup_power()``, for the caption.
    """
    from calibframe.plot.canvas import Canvas

    frame = read(table, ["subgroup", "oe_ratio", "lower", "upper"], "subgroups()")
    caption = [] if power is None else [what_was_searched(power)]
    if frame.empty:
        blank = pd.DataFrame(index=[0])
        canvas = Canvas(blank, [], arrange(blank, [], {}), options, height=1.2, aspect=4)
        canvas.note(canvas.axes[0], "No subgroup was found to be miscalibrated.", size=11)
        canvas.axes[0].set_axis_off()
        return canvas.finish("", "", caption)
    keys = frame.columns[: frame.columns.tolist().index("subgroup") + 1].tolist()
    columns = frame[["n", "events", "lower", "upper", "status"]]
    rows = frame[keys].assign(term="oe_ratio", estimate=frame["oe_ratio"], **columns)
    rows["subgroup"] = rows["subgroup"].map(in_words)
    placed = [options.get(name) for name in ("row", "col", "hue")]
    over = [key for key in keys if key not in placed]
    return draw_terms(
        rows, options, over, False, caption=["Intervals allow for the search.", *caption]
    )
