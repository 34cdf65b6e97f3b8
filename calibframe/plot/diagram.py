"""The reliability diagram: observed against predicted risk."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from calibframe.data.results import as_frame
from calibframe.data.roles import MODEL
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError
from calibframe.plot import box, histogram
from calibframe.plot.arrangement import Channel, FacetOptions, arrange
from calibframe.plot.caption import describe
from calibframe.plot.lines import draw_band
from calibframe.plot.risk_axis import RiskAxis, ScaleName
from calibframe.plot.tables import Layer, check_layer, keys_of, read, terms_in
from calibframe.plot.wording import reason

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Canvas, Series

_SOURCES = "bins(), bin_sensitivity(), curve() or pool_curve()"
_SETTINGS = ("strategy", "n_bins", "binning", "smoother", "bandwidth")
_POINT = ["predicted", "observed", "lower", "upper"]
# The histogram's strip, as a share of the risks' own height.
_STRIP = 0.28
_DIAGONAL = np.linspace(0, 1, 21)


def _read_curve(table: Any) -> pd.DataFrame:
    frame = read(table, [], "curve()")
    if "pi_lower" in frame and "at" in frame:
        frame = frame.assign(predicted=frame["at"], observed=frame["estimate"])
        # Two cohorts give an interval too wide to draw, and no prediction interval.
        frame[_POINT[1:]] = frame[_POINT[1:]].where(frame["status"] == "ok")
    return read(frame, ["at", *_POINT], _SOURCES)


def arranged(
    frame: pd.DataFrame, options: FacetOptions
) -> tuple[list[Hashable], dict[str, Channel]]:
    """The keys of a table of bins or curves, and where they go."""
    keys = keys_of(frame, "bin" if "bin" in frame else "at")
    is_free = all(options.get(name) is None for name in ("row", "col", "col_wrap", "ax"))
    if is_free and "n_bins" in keys and options.get("hue") != "n_bins":
        options = options | {"col": "n_bins"}
        if {"strategy"} == set(keys) - {"n_bins", MODEL, options.get("hue")}:
            options = options | {"row": "strategy"}
    return keys, arrange(frame, keys, options, most_overlaid=box.MOST_SERIES)


def reliability(
    table: Any,
    *,
    curve: Any = None,
    distribution: Any = None,
    summary: Any = None,
    intervals: bool = True,
    band: bool = True,
    counts: bool = False,
    caption: bool = True,
    scale: ScaleName = "linear",
    limits: tuple[float, float] | None = None,
    confidence: float | None = None,
    x_label: str = "Predicted risk",
    y_label: str = "Observed proportion",
    **options: Unpack[FacetOptions],
) -> Any:
    """Draw a table from ``bins()``, ``bin_sensitivity()``, ``curve()`` or ``pool_curve()``.

    Parameters
    ----------
    curve, distribution, summary
        Tables from the methods of those names, to draw as further layers.
    intervals, band, counts, caption
        Whether to draw the bins' intervals, the curve's band, each bin's n, and the caption.
    scale, limits
        Of both axes. By default they run from 0 to 1, and zoom in if events are rare.
    confidence
        Only labels the intervals, since a table does not record its level.
    """
    from calibframe.plot.canvas import Canvas

    main, tables = as_frame(table), dict[str, pd.DataFrame]()
    if "expected_lower" in main:
        raise CalibrationError("This table runs along a covariate: use calibframe.plot.along.")
    if "at" in main:
        main = tables["curve"] = _read_curve(main)
    else:
        main = tables["bins"] = read(main, ["bin", "n", *_POINT], _SOURCES)
        if curve is not None and curve is not False:
            tables["curve"] = _read_curve(curve)
    if distribution is not None and distribution is not False:
        tables["distribution"] = histogram.read_histogram(distribution)
    if summary is not None and summary is not False:
        tables["summary"] = read(summary, ["n", "events"], "summary()")
    keys, channels = arranged(main, options)
    groups = [key for key in keys if key not in _SETTINGS]
    for name, item in (("curve", "at"), ("distribution", "bin"), ("summary", None)):
        if name in tables:
            # One pooled curve may stand behind every group.
            check_layer(
                name, tables[name], item, main, [] if "pi_lower" in tables[name] else groups
            )
    axis = RiskAxis.covering(scale, _to_cover(tables, intervals), limits)
    canvas = Canvas(main, keys, channels, options)
    if max(len(own) for _, own in canvas.panels) > 2:
        # More bands, intervals and histograms than this hide one another.
        tables.pop("distribution", None)
        band, intervals = band and "bins" not in tables, intervals and "curve" not in tables
    layers = {name: Layer(each, canvas.keys) for name, each in tables.items()}
    room, tops = _STRIP * ("distribution" in layers), []
    for ax, own in canvas.panels:
        marks = [np.empty((2, 0))]
        ax.plot(*[[axis.low, axis.high]] * 2, color=canvas.ink, alpha=0.45, linewidth=0.8, zorder=1)
        for series in own:
            if "curve" in layers:
                marks.append(_draw_curve(ax, layers["curve"][series.labels], series, axis, band))
            if "bins" in layers:
                rows = layers["bins"][series.labels]
                area = 16 + 24 * rows["n"].to_numpy(float) / max(main["n"].max(), 1)
                marks.append(_draw_bins(canvas, ax, rows, series, axis, area, intervals, counts))
        drawn = np.hstack(marks)
        if own and np.isnan(drawn[1]).all():
            rows = next(iter(layers.values()))[own[0].labels]
            canvas.note(ax, f"Nothing to draw: {reason(rows['status'].iloc[0])}")
        if "distribution" in layers:
            _draw_strip(canvas, ax, own, layers["distribution"], axis)
        x, y = axis.share(drawn)
        tops.append(np.array([np.r_[x, _DIAGONAL], (np.r_[y, _DIAGONAL] + room) / (1 + room)]))
        axis.apply(ax, "x")
        axis.apply(ax, "y", room)
    if "summary" in layers:
        box.draw_boxes(canvas, layers["summary"], terms_in(tables["summary"]), tops)
    notes = describe(tables, axis, intervals, band, confidence) if caption else []
    marks_shown = ["line"] * ("curve" in tables) + ["marker"] * (
        "bins" in tables or "summary" in tables
    )
    return canvas.finish(x_label, y_label, notes, marks_shown)


def _to_cover(tables: dict[str, pd.DataFrame], intervals: bool) -> Array:
    """The risks that the axes must reach."""
    values = [histogram.bulk(tables["distribution"])] if "distribution" in tables else []
    if "bins" in tables:
        bins = tables["bins"]
        values.append(bins[_POINT[:2]].to_numpy(float).ravel())
        if intervals and np.isfinite(values[-1]).any():
            # A bin of a few rows has an interval that reaches far, and must not undo the zoom.
            upper = bins["upper"].to_numpy(float)
            values.append(upper[upper <= 2 * np.nanmax(values[-1])])
    else:
        curve = tables["curve"].dropna(subset="observed")
        if values and len(values[0]):
            curve = curve[curve["at"].between(values[0].min(), values[0].max())]
        values.append(curve[_POINT[:2]].to_numpy(float).ravel())
    return np.concatenate(values)


def _draw_bins(
    canvas: "Canvas",
    ax: "Axes",
    rows: pd.DataFrame,
    series: "Series",
    axis: RiskAxis,
    area: Array,
    intervals: bool,
    counts: bool,
) -> Array:
    predicted, observed, lower, upper = rows[_POINT].to_numpy(float).T
    x, y = axis.clip(predicted), axis.clip(observed)
    if intervals:
        ends = np.column_stack([axis.clip(lower), axis.clip(upper), np.full(len(x), np.nan)])
        ax.plot(x.repeat(3), ends.ravel(), color=series.colour, linewidth=0.9, alpha=0.85, zorder=2)
    for is_off in (False, True):
        if (shown := np.isfinite(y) & (((x != predicted) | (y != observed)) == is_off)).any():
            face, edge = (canvas.paper, series.colour) if is_off else (series.colour, canvas.paper)
            style: dict[str, Any] = {"facecolors": [face], "edgecolors": [edge], "linewidths": 0.5}
            ax.scatter(x[shown], y[shown], area[shown], marker=series.marker, zorder=4, **style)
    tops = np.fmax(y, axis.clip(upper)) if intervals else y
    for at, top, n in zip(x, tops, rows["n"], strict=True):
        if counts and np.isfinite(top):
            canvas.note(ax, f" {n:,.0f}", at, top, transform=ax.transData, rotation=90, va="bottom")
    return np.array([x, tops])


def _draw_curve(
    ax: "Axes", rows: pd.DataFrame, series: "Series", axis: RiskAxis, band: bool
) -> Array:
    from matplotlib.transforms import Bbox, TransformedBbox

    rows = rows.sort_values("at")
    # Values are kept finite on a log scale, and the risks' own square cuts the lines off.
    x, y, lower, upper = rows[_POINT].to_numpy(float).T.clip(*axis.at([-0.1, 1.1]))
    square = TransformedBbox(Bbox(axis.at([[-0.02, -0.02], [1.02, 1.02]])), ax.transData)
    # Predictions of exactly 0 or 1 are points of their own, which the spline does not reach.
    alone = rows["predicted"].isin([0, 1]) & (rows.get("smoother") == "spline")
    alone = alone.to_numpy() | (np.isfinite(y).sum() == 1)
    joined, tops = np.where(alone, np.nan, x), y
    lines = ax.plot(joined, y, linewidth=1.5, zorder=3, **series.line)
    if alone.any():
        lines += ax.plot(x[alone], y[alone], "_", color=series.colour, zorder=3)
    for line in lines:
        line.set_clip_box(square)
    if band:
        bands = [(lower, upper, 0.16)]
        if "pi_lower" in rows:
            bands.append((rows["pi_lower"], rows["pi_upper"], 0.1))
        for low, high, alpha in bands:
            draw_band(
                ax, axis.inside(joined), axis.clip(low), axis.clip(high), series.colour, alpha
            )
            tops = np.fmax(tops, np.asarray(high))
    return np.array([x, tops])


def _draw_strip(
    canvas: "Canvas", ax: "Axes", own: "list[Series]", layer: Layer, axis: RiskAxis
) -> None:
    tables, half = [layer[series.labels] for series in own], 0.45 * _STRIP / (1.05 + _STRIP)
    tallest = max((rows[histogram.SHARES].to_numpy().max(initial=0) for rows in tables), default=0)
    for series, rows in zip(own, tables if tallest else [], strict=False):
        where: dict[str, Any] = {
            "base": 1.1 * half,
            "unit": half / tallest,
            "transform": ax.get_xaxis_transform(),
        }
        histogram.draw_histogram(ax, rows, series, axis, not canvas.is_overlaid, **where)
