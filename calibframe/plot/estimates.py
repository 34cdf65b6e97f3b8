"""Terms by group: a forest plot, or a profile along a numeric key."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import pandas as pd

from calibframe.containers.results import as_frame
from calibframe.core.arrays import Array
from calibframe.core.errors import CalibrationError, check_choice
from calibframe.core.roles import MODEL, Names, as_names, as_tuple
from calibframe.core.schema import IDEALS
from calibframe.plot.arrangement import CHANNELS, Channel, FacetOptions, arrange, chosen, left_over
from calibframe.plot.tables import Layer, keys_of, n_distinct, read
from calibframe.plot.wording import level, number, reason, term_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Canvas, Series

MAX_ROWS = 600
_ESTIMATE = ["estimate", "lower", "upper"]
_PLACE = "_place"
# An interval this many times the typical width may run off the axis.
_WILD = 3


def read_estimates(table: Any, terms: Any = None) -> pd.DataFrame:
    """A long table of the wanted terms; a wide one from ``summary()`` is stacked first."""
    frame = as_frame(table)
    wide = [name for name in frame if f"{name}_lower" in frame and "term" not in frame]
    if wide and "n" in frame:
        keys = frame.iloc[:, : list(frame).index("n")]
        frame = pd.concat(
            keys.assign(
                term=name,
                estimate=frame[name],
                lower=frame[f"{name}_lower"],
                upper=frame[f"{name}_upper"],
                status=frame.get("status", "ok"),
            )
            for name in wide
        )
    frame = read(frame, ["term", *_ESTIMATE], "metrics(), summary(), compare() or the like")
    for term in as_tuple(terms):
        check_choice("terms", term, frame["term"].unique().tolist())
    return (
        frame
        if terms is None
        else pd.concat(frame[frame["term"] == each] for each in as_tuple(terms))
    )


def _is_numeric(column: "pd.Series[Any]") -> bool:
    return column.dtype.kind in "iufM" and bool(column.notna().all()) and column.nunique() > 1


def _along(frame: pd.DataFrame, keys: Sequence[Hashable], options: FacetOptions) -> list[Hashable]:
    """The keys for the axis: all the groups, or a lone numeric key if colours can show the rest."""
    placed = chosen(frame, options)
    rest = left_over(frame, [key for key in keys if key != MODEL], placed.values())
    numeric = [key for key in rest if _is_numeric(frame[key])]
    others = [key for key in rest if key not in numeric]
    if (
        len(numeric) == 1
        and n_distinct(frame, others) <= 4
        and not (placed["hue"] or MODEL in keys)
    ):
        return numeric
    return rest or left_over(frame, keys, placed.values()) or list(keys[:1])


@dataclass(frozen=True)
class _Panel:
    """One panel's axes, which way round they are, and the limits of the estimates."""

    canvas: "Canvas"
    ax: "Axes"
    is_profile: bool
    low: float
    high: float

    def plot(self, place: Any, value: Any, **style: Any) -> None:
        self.ax.plot(*((place, value) if self.is_profile else (value, place)), **style)

    def spans(self, place: Array, lower: Array, upper: Array, colour: Any, **style: Any) -> None:
        """Intervals, with an arrowhead where one runs off the axis."""
        ends = np.column_stack([lower, upper, np.full(len(place), np.nan)]).clip(
            self.low, self.high
        )
        self.plot(place.repeat(3), ends.ravel(), color=colour, **style)
        heads = "v^" if self.is_profile else "<>"
        for cut, end, head in zip(
            (lower < self.low, upper > self.high), (self.low, self.high), heads, strict=True
        ):
            if cut.any():
                self.plot(
                    place[cut],
                    [end] * cut.sum(),
                    color=colour,
                    marker=head,
                    markersize=4,
                    linestyle="",
                )

    def remark(self, place: Any, text: str, at_high: bool = False, **style: Any) -> None:
        share = 0.92 if at_high else 0.08
        style["bbox"] = {"facecolor": self.canvas.paper, "edgecolor": "none", "pad": 0.5}
        if self.is_profile:
            style |= {"transform": self.ax.get_xaxis_transform(), "rotation": 90}
            self.canvas.note(
                self.ax, text, place, share, va="top" if at_high else "bottom", **style
            )
        else:
            style |= {"transform": self.ax.get_yaxis_transform()}
            self.canvas.note(
                self.ax, text, share, place, ha="right" if at_high else "left", **style
            )

    def estimates(self, rows: pd.DataFrame, place: Array, series: "Series", bars: bool) -> None:
        estimate, lower, upper = rows[_ESTIMATE].to_numpy(float).T
        inside = (estimate >= self.low) & (estimate <= self.high)
        bare = np.isnan(lower) & (rows["status"] != "ok").to_numpy()
        self.spans(
            place, np.fmin(lower, estimate), np.fmax(upper, estimate), series.colour, linewidth=1.1
        )
        if bars:
            self.spans(
                place,
                0 * estimate.clip(0, 1),
                estimate,
                series.colour,
                linewidth=5,
                alpha=0.3,
                solid_capstyle="butt",
            )
        if self.is_profile:
            self.plot(place, np.where(inside, estimate, np.nan), linewidth=1, **series.line)
        style = {
            "color": series.colour,
            "marker": series.marker,
            "markersize": 4.5,
            "linestyle": "",
        }
        self.plot(place[inside & ~bare], estimate[inside & ~bare], **style)
        self.plot(
            place[inside & bare],
            estimate[inside & bare],
            markerfacecolor=self.canvas.paper,
            **style,
        )
        for at, value, status in zip(
            place[~inside], estimate[~inside], rows["status"][~inside], strict=True
        ):
            text = reason(status) if np.isnan(value) else number(value)
            self.remark(at, text, value > self.high, color=series.colour, style="italic")

    def pooled(self, row: dict[Hashable, Any], place: float, size: float, series: "Series") -> None:
        if np.isnan(row["estimate"]):
            self.remark(place, reason(row["status"]), color=series.colour, style="italic")
            return
        reach = [np.array([row[name]]) for name in ("pi_lower", "pi_upper")]
        self.spans(np.array([place + 1]), *reach, series.colour, linewidth=3, solid_capstyle="butt")  # type: ignore[call-arg,arg-type]
        x = np.clip(
            [row[name] for name in ("lower", "estimate", "upper", "estimate")], self.low, self.high
        )
        self.ax.fill(x, place + size * np.array([0, 1, 0, -1]), color=series.colour, linewidth=0)


def _limits(rows: pd.DataFrame, always: Iterable[float]) -> tuple[float, float]:
    """Limits that hold every reasonably precise estimate with its interval."""
    values = rows[_ESTIMATE].to_numpy(float)
    values = np.where(np.isfinite(values), values, np.nan)
    width = values[:, 2] - values[:, 1]
    if np.isfinite(width).sum() > 2:
        sound = values[width <= _WILD * np.nanmedian(width)]
        low, high = sound.min(), sound.max()
        near = (values[:, 0] > 1.5 * low - 0.5 * high) & (values[:, 0] < 1.5 * high - 0.5 * low)
        values = np.r_[low, high, values[near, 0]]
    known = [each for each in (*values.ravel(), *always) if np.isfinite(each)] or [0, 1]
    margin = 0.03 * (max(known) - min(known)) or 0.1
    return min(known) - margin, max(known) + margin


def draw_terms(
    frame: pd.DataFrame,
    options: FacetOptions,
    over: Names = None,
    profile: bool | None = None,
    pooled: pd.DataFrame | None = None,
    caption: Iterable[str] = (),
    bars: bool = False,
) -> Any:
    from calibframe.plot.canvas import AS_TYPED, Canvas

    keys = keys_of(frame, "term")
    along = _along(frame, keys, options) if over is None else list(as_names("over", over))
    for key in along:
        check_choice("over", key, frame.columns.tolist())
    can_profile = len(along) == 1 and _is_numeric(frame[along[0]]) and pooled is None
    if profile and not can_profile:
        raise CalibrationError("A profile needs one numeric key in over=, and has no pooled row.")
    is_profile = can_profile if profile is None else profile
    if options.get("ax") is not None and frame["term"].nunique() > 1:
        raise CalibrationError("ax= draws one panel, so choose one term with terms=.")
    if options.get("ax") is None and "term" not in map(options.get, CHANNELS):
        options = options | ({"col": "term"} if options.get("col") is None else {"row": "term"})
    apart = [key for key in keys if key not in along]
    channels = arrange(frame, ["term", *apart], options, along)
    groups = Channel.of(frame, along)
    names = [*groups.levels, *["Pooled", "New group"] * (pooled is not None)]
    n_colours = len(channels["hue"].levels) if set(channels["hue"].keys) - set(along) else 1
    if not is_profile and len(names) * n_colours > MAX_ROWS:
        raise CalibrationError(
            f"The forest would have {len(names) * n_colours:,} rows, and the limit is {MAX_ROWS}. "
            "Filter the table first, or pool the groups."
        )
    size: dict[str, Any] = {"sharex": True, "sharey": False, "aspect": 1.1, "height": 2.8}
    places: Any = (
        frame[along[0]].to_numpy()
        if is_profile
        else pd.Index(groups.levels).get_indexer(pd.Index(groups.of_row))
    )
    if not is_profile:
        height = options.get("height", 1 + len(names) * (0.1 + 0.11 * n_colours))
        width = 2.4 + 0.08 * max(map(len, names)) / len(channels["col"].levels)
        size = {"sharex": False, "sharey": True, "height": height, "aspect": width / height}
    canvas = Canvas(frame, ["term", *apart], channels, options, most_columns=5, **size)
    layer = Layer(frame.assign(**{_PLACE: places}).sort_values(_PLACE), canvas.keys)
    summaries = None if pooled is None else Layer(pooled, canvas.keys)
    step = 0 if is_profile else 0.75 / n_colours
    for ax, own in canvas.panels:
        if not own:
            continue
        term = own[0].labels["term"]
        ideal = 0 if "reference" in frame or bars else IDEALS.get(term, np.nan)
        always = [ideal]
        if pooled is not None:
            own_rows = pooled[(pooled["term"] == term) & (pooled["n_groups"] > 3)]
            always += own_rows[["pi_lower", "pi_upper"]].to_numpy().ravel().tolist()
        panel = _Panel(canvas, ax, is_profile, *_limits(frame[frame["term"] == term], always))
        (ax.axhline if is_profile else ax.axvline)(
            ideal, color=canvas.ink, alpha=0.45, linewidth=0.8
        )
        for series in own:
            rows, shift = (
                layer[series.labels],
                step * (series.rank - (n_colours - 1) / 2) * (n_colours > 1),
            )
            panel.estimates(
                rows,
                rows[_PLACE].to_numpy() if is_profile else rows[_PLACE].to_numpy() + shift,
                series,
                bars,
            )
            for row in [] if summaries is None else summaries[series.labels].to_dict("records"):
                panel.pooled(row, len(groups.levels) + shift, 0.5 * step, series)
        margin = 0.03 * (panel.high - panel.low)
        (ax.set_ylim if is_profile else ax.set_xlim)(panel.low - margin, panel.high + margin)
        ax.locator_params("y" if is_profile else "x", nbins=5)
        titles = [
            each.title(", ".join(own[0].labels[key] for key in each.keys))
            for each in (channels["row"], channels["col"])
            if each.keys and each.keys != ("term",)
        ]
        canvas.set_title(ax, "\n".join([term_name(term), *titles]))
        if pooled is not None:
            ax.axhline(len(groups.levels) - 0.5, color=canvas.ink, alpha=0.3, linewidth=0.6)
        if is_profile and len(groups.levels) <= 8 and places.dtype.kind in "iu":
            ax.set_xticks(np.unique(places))
    for ax in [] if is_profile else canvas.axes:
        ax.set_yticks(range(len(names)), [each or "All" for each in names], **AS_TYPED)
        ax.set_ylim(len(names) - 0.4, -0.6)
    notes = [
        *caption,
        "Open points have no interval."
        * bool(
            (frame["estimate"].notna() & frame["lower"].isna() & (frame["status"] != "ok")).any()
        ),
    ]
    value_label = term_name(frame["term"].iloc[0]) if options.get("ax") is not None else ""
    if is_profile:
        return canvas.finish(str(along[0]), value_label, notes)
    return canvas.finish(value_label, str(groups.name) * groups.needs_name, notes, ["marker"])


def forest(
    table: Any,
    *,
    terms: str | Iterable[str] | None = None,
    over: Names = None,
    pooled: Any = None,
    profile: bool | None = None,
    confidence: float | None = None,
    **options: Unpack[FacetOptions],
) -> Any:
    """Draw estimates by group, a panel for each term, with a line at the ideal value.

    The axis suits the precise estimates; an arrow marks an interval that runs off it.

    Parameters
    ----------
    table
        From ``metrics()``, ``coefficients()``, ``summary()``, ``compare()`` or the like.
    over
        The keys along the axis. Default: all but ``model``.
    pooled
        A table from ``pool()``, drawn as a diamond and a prediction interval.
    profile
        Whether to draw the terms against the key. Default: if it is numeric, as a dose is.
    confidence
        Only labels the intervals, since a table does not record its level.
    """
    frame = read_estimates(table, terms)
    caption = [f"Estimates with {level(confidence)}confidence intervals."]
    if "reference" in frame and len(frame):
        caption.insert(0, f"Differences from {frame['reference'].iloc[0]}.")
    if pooled is not None:
        pooled = read(pooled, ["term", *_ESTIMATE, "pi_lower", "pi_upper", "n_groups"], "pool()")
        caption.append("Diamond: random-effects mean. Bar: prediction interval for a new group.")
    return draw_terms(frame, options, over, profile, pooled, caption)
