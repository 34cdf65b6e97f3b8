"""The components of a score: side by side, or reliability against resolution."""

from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd

from calibframe.data.roles import MODEL
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError, check_choice, listing
from calibframe.plot.arrangement import Channel, FacetOptions, arrange, chosen, left_over
from calibframe.plot.estimates import draw_terms, read_estimates
from calibframe.plot.tables import Layer, keys_of, n_distinct
from calibframe.plot.wording import number, term_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Canvas

_PARTS = ["reliability", "resolution", "uncertainty"]
_MOST_LABELS = 60


def components(
    table: Any, *, kind: Literal["bars", "scatter"] = "bars", **options: Unpack[FacetOptions]
) -> Any:
    """Draw a table from ``brier()`` or ``log_loss()``.

    ``"bars"`` gives a panel to the score and to each component. ``"scatter"`` sets reliability
    against resolution, which suits many models: the best lie to the upper left.
    """
    check_choice("kind", kind, ("bars", "scatter"))
    frame = read_estimates(table)
    score = "brier" if (frame["term"] == "brier").any() else "log_loss"
    if not set(frame["term"]) >= {score, *_PARTS}:
        raise CalibrationError(
            "This plot draws a table from brier() or log_loss(), with all its terms."
        )
    is_binned = (frame["term"] == "within_variance").any()
    frame = read_estimates(frame, [score, *_PARTS])
    if kind == "scatter" or options.get("ax") is not None:
        return _scatter(frame, score, options)
    identity = f"{term_name(score)} = reliability \N{MINUS SIGN} resolution + uncertainty"
    caption = [
        identity + (" + within-bin terms." if is_binned else "."),
        "Lines: confidence intervals.",
    ]
    return draw_terms(frame, options, profile=False, caption=caption, bars=True)


def _scatter(frame: pd.DataFrame, score: str, options: FacetOptions) -> Any:
    from calibframe.plot.canvas import Canvas

    keys = keys_of(frame, "term")
    named = left_over(frame, keys, chosen(frame, options).values())
    if MODEL in named and len(named) > 1 and options.get("hue") is None:
        named.remove(MODEL)
    # Many labels need room.
    size: dict[str, Any] = {"height": 6.5} if n_distinct(frame, named) > 15 else {}
    channels = arrange(frame, keys, options, named)
    canvas = Canvas(frame, keys, channels, options, aspect=1.25, **size)
    layer = Layer(frame.assign(_name=Channel.of(frame, named).of_row), canvas.keys)
    finite = frame[np.isfinite(frame["estimate"])]
    right, top = (
        1.15 * np.max(finite["estimate"][finite["term"] == name].to_numpy(), initial=1e-6)
        for name in _PARTS[:2]
    )
    points, skipped, has_contours = [], [], False
    for ax, own in canvas.panels:
        tables = [layer[series.labels] for series in own]
        names = np.array([rows["_name"].iloc[0] for rows in tables], dtype=object)
        values = np.array([rows["estimate"].to_numpy()[1:] for rows in tables]).reshape(-1, 3)
        known = np.isfinite(values).all(axis=1)
        for series, (x, y, _) in zip(own, values, strict=True):
            ax.plot(x, y, marker=series.marker, markersize=5, color=series.colour, zorder=3)
        skipped += names[~known].tolist()
        ax.set(xlim=(-0.03 * right, right), ylim=(-0.03 * top, top))
        ax.locator_params(nbins=5)
        ax.axline((0, 0), slope=1, color=canvas.ink, alpha=0.6, linewidth=0.8)
        if known.any() and np.ptp(values[known, 2]) < 1e-12:
            has_contours = True
            _contours(canvas, ax, values[known, 2][0], right, top)
        points.append((ax, values[known, :2], names[known]))
    caption = [
        f"Dotted lines: equal {term_name(score)}." * has_contours,
        "Below the solid line, predicting the event rate for all does better.",
        f"Not finite, so not drawn: {listing(dict.fromkeys(skipped))}." * bool(skipped),
    ]
    result = canvas.finish(
        "Reliability (lower is better)", "Resolution (higher is better)", caption, ["marker"]
    )
    for ax, places, names in points:
        if named and len(names) <= _MOST_LABELS:
            _label_points(canvas, ax, places, names)
    return result


def _contours(canvas: "Canvas", ax: "Axes", uncertainty: float, right: float, top: float) -> None:
    from matplotlib.ticker import MaxNLocator

    scores = np.asarray(
        MaxNLocator(9, steps=[1, 2, 5, 10]).tick_values(uncertainty - top, uncertainty + right)
    )
    decimals = max(int(-np.floor(np.log10(scores[1] - scores[0]) + 1e-9)), 0)
    for score in scores:
        gain = uncertainty - score
        x = min(right, top - gain)
        if x > 0.08 * right and x + gain > 0.08 * top:
            ax.axline((0, gain), slope=1, color=canvas.ink, alpha=0.4, linewidth=0.7, linestyle=":")
            place: dict[str, Any] = {
                "transform": ax.transData,
                "ha": "right",
                "va": "top",
                "alpha": 0.6,
            }
            canvas.note(ax, number(score, decimals), x, x + gain, **place)


def _label_points(canvas: "Canvas", ax: "Axes", places: Array, names: Array) -> None:
    """Put each name at the nearest free spot, with a leader line if that is far."""

    to_points = 72 / ax.figure.dpi
    centres, frame = ax.transData.transform(places) * to_points, ax.bbox.get_points() * to_points
    taken = np.column_stack([centres, np.full(centres.shape, 3.0)])
    angles = np.radians([0, 180, 90, 270, 45, 135, 315, 225, 22, 158, 338, 202])
    directions = np.tile(np.column_stack([np.cos(angles), np.sin(angles)]), (12, 1))
    gaps = np.repeat(4.5 + 7.0 * np.arange(12), len(angles))
    for place, centre, name in zip(places, centres, names, strict=True):
        text = canvas.lettering.wrapped(name, 1.3, canvas.small)
        height = 0.65 * canvas.small * (text.count("\n") + 1)
        half = np.array([36 * canvas.lettering.width(text, canvas.small) + 1, height])
        spots = centre + directions * gaps[:, None] + np.clip(1.5 * directions, -1, 1) * half
        hits = (np.abs(spots[:, None] - taken[:, :2]) < half + taken[:, 2:]).all(axis=2).sum(axis=1)
        outside = ((spots - half < frame[0]) | (spots + half > frame[1])).any(axis=1)
        best = np.argmin(hits + 10 * outside)
        taken = np.vstack([taken, np.r_[spots[best], half]])
        leader = {
            "arrowstyle": "-",
            "linewidth": 0.4,
            "color": canvas.ink,
            "shrinkA": 0,
            "shrinkB": 2,
        }
        ax.annotate(
            text,
            tuple(place),
            tuple(spots[best] - centre),
            textcoords="offset points",
            ha="center",
            va="center",
            size=canvas.small,
            bbox={"pad": 0, "facecolor": canvas.paper, "edgecolor": "none"},
            zorder=2.5 if gaps[best] > 5 else 2.6,
            arrowprops=leader if gaps[best] > 5 else None,
            **canvas.lettering.style(text),
        )
