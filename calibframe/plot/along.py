"""Observed and predicted risk against a covariate."""

from typing import TYPE_CHECKING, Any, Literal, Unpack

import numpy as np
import pandas as pd

from calibframe.engine.arrays import Array
from calibframe.engine.results import EXPECTED
from calibframe.errors import CalibrationError, check_choice
from calibframe.plot.arrangement import FacetOptions, arrange
from calibframe.plot.lines import draw_band
from calibframe.plot.risk_axis import date_axis
from calibframe.plot.tables import Layer, keys_of, read
from calibframe.plot.wording import label, level

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Canvas, Series

MOST_OVERLAID = 2
_NEEDED = ["at", "predicted", "observed", "lower", "upper", *EXPECTED]
_PLACE = "_place"


def _places(values: "pd.Series[Any]", levels: list[Any]) -> Array:
    from matplotlib.dates import date2num

    if levels:
        return np.asarray(values.map({each: i for i, each in enumerate(levels)}), dtype=float)
    if values.dtype.kind == "M":
        return np.asarray(date2num(values.to_numpy()))  # type: ignore[no-untyped-call]
    return np.asarray(
        values.dt.total_seconds() / 86_400 if values.dtype.kind == "m" else values, float
    )


def _draw_expected(ax: "Axes", rows: pd.DataFrame, colour: Any, width: float) -> None:
    """A line in a band; or, with a ``width``, a mark in a box for each bin."""
    x, predicted, low, high = rows[[_PLACE, "predicted", *EXPECTED]].to_numpy(float).T
    if width:
        x = (x[:, None] + width * np.array([-1, 1, np.nan])).ravel()
        predicted, low, high = (each.repeat(3) for each in (predicted, low, high))
    draw_band(ax, x, low, high, colour, 0.14)
    ax.plot(x, predicted, color=colour, linewidth=1.1, linestyle=(0, (4, 2)), zorder=2)


def _draw_points(
    canvas: "Canvas", ax: "Axes", rows: pd.DataFrame, series: "Series", intervals: bool
) -> None:
    x, observed, lower, upper = rows[[_PLACE, "observed", "lower", "upper"]].to_numpy(float).T
    if intervals:
        ax.vlines(x, lower, upper, series.colour, linewidth=0.9, zorder=3)
    ax.plot(x, observed, series.marker, color=series.colour, mec=canvas.paper, mew=0.5, zorder=4)


def along(
    table: Any,
    *,
    curve: Any = None,
    intervals: bool = True,
    caption: bool = True,
    scale: Literal["linear", "log"] = "linear",
    limits: tuple[float, float] | None = None,
    confidence: float | None = None,
    x_label: str = "",
    y_label: str = "Risk",
    **options: Unpack[FacetOptions],
) -> Any:
    """Draw a table from ``bins(along=...)`` or ``curve(along=...)``.

    ``curve`` adds a smooth to the bins. ``scale`` is the covariate's, and ``limits`` the risks'.
    """

    from calibframe.plot.canvas import Canvas

    check_choice("scale", scale, ("linear", "log"))
    main = read(table, _NEEDED, "bins(along=...) or curve(along=...)")
    tables = {"bins" if "bin" in main else "curve": main}
    tables |= {} if curve is None else {"curve": read(curve, _NEEDED, "curve(along=...)")}
    keys, at = keys_of(main, "bin" if "bin" in main else "at"), main["at"]
    longest = main.sort_values("bin", kind="stable")["at"] if "bin" in main else at
    levels = [] if at.dtype.kind in "iufmM" else longest.dropna().unique().tolist()
    places = _places(at, levels)
    if not np.isfinite(places).any() or (
        scale == "log" and (at.dtype.kind in "MO" or np.nanmin(places) <= 0)
    ):
        raise CalibrationError(
            "The covariate has no values; or, for a log axis, some that are not above 0."
        )
    link, inverse = (np.log, np.exp) if scale == "log" else (np.asarray, np.asarray)
    reach = np.concatenate([_places(each["at"], levels) for each in tables.values()])
    low = link(np.nanmin(reach[reach > 0] if scale == "log" else reach))
    high = link(np.nanmax(reach))
    step = 1 if levels else (high - low) / 8 or 1
    missing = float(inverse(high + step))
    canvas = Canvas(
        main, keys, arrange(main, keys, options, most_overlaid=MOST_OVERLAID), options, aspect=1.25
    )
    layers = {
        name: Layer(
            x.assign(**{_PLACE: np.nan_to_num(_places(x["at"], levels), nan=missing)}), canvas.keys
        )
        for name, x in tables.items()
    }
    has_missing = "bins" in tables and bool((at.isna() & (main["n"] > 0)).any())
    for ax, own in canvas.panels:
        ax.set_xscale(scale)
        for series in own:
            colour = series.colour if canvas.is_overlaid else canvas.ink
            if "curve" in layers:
                rows = layers["curve"][series.labels].dropna(subset="at")
                _draw_expected(ax, rows, colour, 0)
                ax.plot(rows[_PLACE], rows["observed"], color=series.colour, linewidth=1.3)
            if "bins" in layers:
                rows = layers["bins"][series.labels]
                is_boxed = rows["at"].isna() | bool(levels)
                _draw_expected(
                    ax, rows[is_boxed], colour, float(missing - inverse(high + 0.7 * step))
                )
                if "curve" not in layers:
                    _draw_expected(ax, rows[~is_boxed], colour, 0)
                _draw_points(canvas, ax, rows, series, intervals)
        if levels:
            names = [
                canvas.lettering.wrapped(label(x), 1.2, canvas.small)
                for x in (*levels, *[None] * has_missing)
            ]
            turned: dict[str, Any] = (
                {"rotation": 45, "ha": "right"} if len("".join(names)) > 24 else {}
            )
            ax.set_xticks(
                range(len(names)), names, **turned, **canvas.lettering.style("".join(names))
            )
            continue
        if at.dtype.kind == "M":
            date_axis(ax, float(high - low))
        elif scale == "log":
            ax.xaxis.set_major_formatter("{x:g}")
            ax.tick_params("x", which="minor", labelbottom=False)
        if at.dtype.kind != "M" and at.nunique() <= 8:
            ax.set_xticks(np.unique(places[np.isfinite(places)]))
        if has_missing:
            ax.axvline(float(inverse(high + step / 2)), color=canvas.ink, alpha=0.3, linewidth=0.6)
            canvas.note(
                ax,
                "missing",
                missing,
                0.01,
                transform=ax.get_xaxis_transform(),
                va="bottom",
                rotation=90,
            )
    top = np.nanmax(main[["observed", "predicted", "expected_upper"]].to_numpy(float), initial=1e-6)
    for ax in canvas.axes:
        ax.set_ylim(limits or (0, min(1.3 * top, 1.02)))
    notes = [
        f"Points: observed{f', with {level(confidence)}intervals' * intervals}."
        * ("bins" in tables),
        "Solid line: observed, smoothed." * ("curve" in tables),
        f"Dashed: predicted. Shaded: the {level(confidence)}range of a calibrated model's "
        f"{'line' if 'curve' in tables else 'points'}.",
    ]
    return canvas.finish(x_label, y_label, notes if caption else [], ["marker"])
