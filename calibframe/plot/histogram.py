"""The distribution of predictions: events upward, non-events downward."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from calibframe.engine.arrays import Array
from calibframe.plot.arrangement import FacetOptions, arrange
from calibframe.plot.risk_axis import RiskAxis, ScaleName
from calibframe.plot.tables import Layer, keys_of, read
from calibframe.plot.wording import reason

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Series

SHARES = ["event_share", "non_event_share"]
MOST_OVERLAID = 3
# A zoomed axis may leave out this share of the predictions at each end.
_TAIL = 0.005


def read_histogram(table: Any) -> pd.DataFrame:
    return read(table, ["bin", "left", "right", "n", *SHARES], "distribution()")


def bulk(table: pd.DataFrame) -> Array:
    """Risks between which all but the sparse tails of the predictions lie."""
    known = table[table["n"] > 0].sort_values("right")
    share = known["n"].cumsum() / known["n"].sum()
    kept = known[(share >= _TAIL) & (share.shift(fill_value=0) <= 1 - _TAIL)]
    return np.ravel(kept[["left", "right"]].to_numpy())


def off_axis_note(table: pd.DataFrame, axis: RiskAxis) -> str:
    off = table["n"][(table["left"] >= axis.high) | (table["right"] < axis.low)].sum()
    off -= table["n"][(table["left"] == axis.high) & (table["right"] == axis.high)].sum()
    return f"{100 * off / table['n'].sum():.2g}% of predictions are off the axis." if off else ""


def draw_histogram(
    ax: "Axes",
    rows: pd.DataFrame,
    series: "Series",
    axis: RiskAxis,
    filled: bool,
    base: float = 0,
    unit: float = 1,
    **style: Any,
) -> None:
    """Draw each share as ``unit`` times itself, up or down from ``base``."""
    from matplotlib.collections import PolyCollection

    rows = rows[(rows["left"] <= axis.high) & (rows["right"] >= axis.low)]
    left, right = axis.share(rows["left"]), axis.share(rows["right"])
    # Constant predictions make bins of no width, which must still show.
    lacking = np.maximum(0.008 - (right - left), 0) / 2
    x = axis.at(np.column_stack([left - lacking, right + lacking]).ravel())
    for name, sign, alpha in zip(SHARES, (1, -1), (0.8, 0.4), strict=True):
        y = np.r_[base, base + sign * unit * rows[name].to_numpy().repeat(2), base]
        if len(x) and filled:
            outline = np.column_stack([np.r_[x[0], x, x[-1]], y])
            shape = PolyCollection(
                [outline], facecolors=series.colour, alpha=alpha, linewidths=0, **style
            )
            ax.add_collection(shape, autolim=False)
        elif len(x):
            ax.plot(np.r_[x[0], x, x[-1]], y, linewidth=0.9, **series.line, **style)


def distribution(
    table: Any,
    *,
    scale: ScaleName = "linear",
    limits: tuple[float, float] | None = None,
    **options: Unpack[FacetOptions],
) -> Any:
    """Draw a table from ``distribution()``: events upward, non-events downward.

    ``scale`` should be the one that the table was made with. ``limits`` are those of the risks.
    """
    from calibframe.plot.canvas import Canvas

    frame = read_histogram(table)
    keys = keys_of(frame, "bin")
    channels = arrange(frame, keys, options, most_overlaid=MOST_OVERLAID)
    axis = RiskAxis.covering(scale, bulk(frame), limits)
    # A tiny group has tall bars, which would flatten all the others on a shared axis.
    canvas = Canvas(frame, keys, channels, options, aspect=1.25, sharey=False)
    layer, reaches = Layer(frame, canvas.keys), []
    for ax, own in canvas.panels:
        tables = [layer[series.labels] for series in own]
        for series, rows in zip(own, tables, strict=True):
            draw_histogram(ax, rows, series, axis, filled=not canvas.is_overlaid)
        if tables and not any(rows[SHARES].to_numpy().any() for rows in tables):
            canvas.note(ax, reason(tables[0]["status"].iloc[0]), y=0.65)
        reaches.append(max((rows[SHARES].to_numpy().max() for rows in tables), default=0) or 1)
        ax.axhline(0, color=canvas.ink, linewidth=0.6)
        axis.apply(ax, "x")
        ax.yaxis.set_major_formatter(lambda value, _: f"{100 * abs(value):.3g}%")
        canvas.note(ax, "Events", 0.99, 0.99, ha="right", va="top")
        canvas.note(ax, "Non-events", 0.99, 0.01, ha="right", va="bottom")
    for ax, own_reach in zip(canvas.axes, reaches, strict=True):
        reach = 1.2 * (max(reaches) if options.get("sharey") else own_reach)
        ax.set_ylim(-reach, reach)
    caption = [off_axis_note(frame, axis)]
    return canvas.finish("Predicted risk", "Share of each outcome", caption, marks=["line"])
