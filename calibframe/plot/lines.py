"""Lines with bands: decision curves and cumulative differences."""

from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from calibframe.plot.arrangement import FacetOptions, arrange
from calibframe.plot.risk_axis import RiskAxis
from calibframe.plot.tables import ESTIMATE, Layer, keys_of, read
from calibframe.plot.wording import level, reason

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Canvas

MOST_BANDS = 4


def draw_band(ax: "Axes", x: Any, lower: Any, upper: Any, colour: Any, alpha: float = 0.16) -> None:
    if np.isfinite(lower).any():
        ax.fill_between(x, lower, upper, color=colour, alpha=alpha, linewidth=0, zorder=1)


def _draw_lines(
    frame: pd.DataFrame, x: str, options: FacetOptions, band: bool, **defaults: Any
) -> "tuple[Canvas, list[list[pd.DataFrame]]]":
    """A line for each series; also gives each panel's tables."""
    from calibframe.plot.canvas import Canvas

    keys = keys_of(frame, x)
    channels = arrange(frame, keys, options, most_overlaid=MOST_BANDS)
    canvas = Canvas(frame, keys, channels, options, aspect=1.25, **defaults)
    layer, drawn = Layer(frame.sort_values(x), canvas.keys), []
    for ax, own in canvas.panels:
        drawn.append(tables := [layer[series.labels] for series in own])
        for series, rows in zip(own, tables, strict=True):
            at, estimate, lower, upper = rows[[x, *ESTIMATE]].to_numpy(float).T
            if x == "share":
                at, estimate, lower, upper = (
                    np.r_[0, each] for each in (at, estimate, lower, upper)
                )
            if band and len(own) <= MOST_BANDS:
                draw_band(ax, at, lower, upper, series.colour)
            ax.plot(at, estimate, marker=series.marker * (len(at) == 1), **series.line)
        problems = {reason(rows["status"].iloc[0]) for rows in tables if rows["lower"].isna().all()}
        if problems:
            lacking = (
                "band" if any(rows["estimate"].notna().any() for rows in tables) else "estimate"
            )
            canvas.note(
                ax, f"No {lacking}: {', '.join(sorted(problems))}", 0.99, 0.99, ha="right", va="top"
            )
    return canvas, drawn


def _band_note(drawn: list[list[pd.DataFrame]], band: bool, confidence: float | None) -> str:
    is_drawn = band and any(0 < len(tables) <= MOST_BANDS for tables in drawn)
    return f"Bands: pointwise {level(confidence)}confidence intervals." if is_drawn else ""


def net_benefit(
    table: Any,
    *,
    band: bool = True,
    confidence: float | None = None,
    model: str = "Model",
    **options: Unpack[FacetOptions],
) -> Any:
    """Draw a table from ``net_benefit()``, beside treating all and treating none.

    ``confidence`` and ``model`` are only labels, since a table does not record them.
    """
    frame = read(table, ["threshold", *ESTIMATE, "treat_all"], "net_benefit()")
    canvas, drawn = _draw_lines(frame, "threshold", options, band)
    references: dict[str, dict[str, Any]] = {
        "Treat all": {
            "color": canvas.ink,
            "alpha": 0.6,
            "linewidth": 0.9,
            "linestyle": (0, (6, 3)),
        },
        "Treat none": {"color": canvas.ink, "linewidth": 0.7},
    }
    axis = RiskAxis.covering("linear", np.r_[0, frame["threshold"]])
    top = 1.12 * frame[["estimate", "treat_all"]].max().max()
    top = np.fmax(top, min(1.03 * frame["upper"].max() * band, 1.3 * top)) if top > 0 else 0.01
    for (ax, own), tables in zip(canvas.panels, drawn, strict=True):
        differs = len({tuple(rows["treat_all"].round(12)) for rows in tables}) > 1
        for series, rows in zip(own, tables if differs else tables[:1], strict=False):
            style = references["Treat all"] | ({"color": series.colour} if differs else {})
            ax.plot(rows["threshold"], rows["treat_all"], **style)
        ax.axhline(0, **references["Treat none"])
        axis.apply(ax, "x")
        ax.set_ylim(-0.2 * top, top)
    caption = [_band_note(drawn, band, confidence)]
    if {each.rank for _, own in canvas.panels for each in own} == {0} and not options.get("hue"):
        name = str(frame["model"].iloc[0]) if "model" in frame else model
        first = next(own[0] for _, own in canvas.panels if own)
        references = ({} if canvas.needs_legend else {name: first.line}) | references
    return canvas.finish("Risk threshold", "Net benefit", caption, ["line"], references)


def cumulative(
    table: Any,
    *,
    band: bool = True,
    confidence: float | None = None,
    along: str = "risk",
    **options: Unpack[FacetOptions],
) -> Any:
    """Draw a table from ``cumulative()``. The line falls where risks are too high.

    ``confidence`` and ``along`` are only labels, since a table does not record them.
    """
    frame = read(table, ["at", "share", *ESTIMATE], "cumulative()")
    canvas, drawn = _draw_lines(frame, "share", options, band, sharey=False)
    for ax in canvas.axes:
        ax.axhline(0, color=canvas.ink, linewidth=0.7)
        RiskAxis("linear", 0, 1).apply(ax, "x")
        ax.margins(y=0.12)
    caption = ["The line falls where risks are too high.", _band_note(drawn, band, confidence)]
    return canvas.finish(
        f"Share of subjects, by rising {along}", "Cumulative difference", caption, ["line"]
    )
