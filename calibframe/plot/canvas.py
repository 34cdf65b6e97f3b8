"""The figure that a plot draws on: its panels, colours, legend and caption.

This is the only module that imports seaborn, and plots import it when they are first drawn.
"""

import itertools
import math
import textwrap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D

from calibframe.core.errors import CalibrationError, check_between, listing
from calibframe.plot.arrangement import CHANNELS, Channel, FacetOptions
from calibframe.plot.tables import labels_of

AS_TYPED: dict[str, Any] = {"parse_math": False, "usetex": False}
# Okabe and Ito's colours, ordered so that neighbours differ in lightness too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#6B6B6B")
_MARKERS = "osD^vPX<>"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
# The average width of a character, as a share of the font size.
_CHARACTER = 0.56


@dataclass(frozen=True)
class Series:
    """One combination of the keys, and how it looks."""

    labels: dict[Hashable, str]
    #: Its position among the colours.
    rank: int
    colour: Any

    @property
    def marker(self) -> str:
        return _MARKERS[self.rank % len(_MARKERS)]

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": _DASHES[self.rank % len(_DASHES)]}


class Grid(sns.FacetGrid):  # type: ignore[misc]
    """A FacetGrid that is laid out once, with room for a legend and a caption."""

    _is_filled = False

    def tight_layout(self, *args: Any, **kwargs: Any) -> "Grid":
        if self._is_filled:
            super().tight_layout(*args, **kwargs)
        return self

    def lay_out(self, legend: Any, caption: Any) -> None:
        figure, self._legend, self._is_filled = self.figure, legend, True
        above, below = (
            0 if each is None else each.get_window_extent().height / figure.dpi + 0.08
            for each in (legend, caption)
        )
        height = figure.get_figheight() + above + below
        figure.set_figheight(height)
        self._tight_layout_rect = [0, below / height, 1, 1 - above / height]
        self.tight_layout(pad=0.7)


def _palette(hue: Channel, given: Any) -> list[Any]:
    n_levels = len(hue.levels)
    if isinstance(given, Mapping) and hue.keys:
        if absent := [each for each in hue.levels.values() if each not in given]:
            raise CalibrationError(f"palette= has no colour for {listing(absent)}.")
        return [given[each] for each in hue.levels.values()]
    if given is None or isinstance(given, Mapping):
        is_themed = mpl.rcParams["axes.prop_cycle"] != mpl.rcParamsDefault["axes.prop_cycle"]
        given = sns.color_palette() if is_themed else _COLOURS
        given = given if n_levels <= len(given) else sns.husl_palette(n_levels, l=0.55)
    return list(sns.color_palette(given, n_levels))


class Canvas:
    def __init__(
        self,
        table: pd.DataFrame,
        keys: Sequence[Hashable],
        channels: dict[str, Channel],
        options: FacetOptions,
        **defaults: Any,
    ) -> None:
        self._channels, self._grid = channels, None
        row, col, hue = (channels[name] for name in CHANNELS)
        self._colours = _palette(hue, options.get("palette"))
        self.ink, self.paper = mpl.rcParams["text.color"], mpl.rcParams["axes.facecolor"]
        #: A font size for notes, in points.
        self.small = 0.8 * FontProperties(size=mpl.rcParams["xtick.labelsize"]).get_size_in_points()
        self.keys = list(dict.fromkeys([*keys, *row.keys, *col.keys, *hue.keys]))
        places = list(itertools.product(row.levels, col.levels))
        if (ax := options.get("ax")) is not None:
            self.axes: list[Axes] = [ax]
        else:
            self._grid = self._make_grid(table, defaults | dict(options))
            self.axes = list(self._grid.axes.flat)
            for ax, levels in zip(self.axes, places, strict=True):
                parts = [each.title(level) for each, level in zip((row, col), levels, strict=True)]
                self.set_title(ax, " | ".join(filter(None, parts)))

        ranks = {level: rank for rank, level in enumerate(hue.levels)}
        found: dict[tuple[str, str], dict[tuple[str, ...], Series]] = {each: {} for each in places}
        columns = [labels_of(table[key]) for key in self.keys]
        for *place, level, labels in zip(
            row.of_row, col.of_row, hue.of_row, zip(hue.of_row, *columns, strict=True), strict=True
        ):
            own = found.get((place[0], place[1]))
            if own is not None and level in ranks and labels not in own:
                by_key = dict(zip(self.keys, labels[1:], strict=True))
                own[labels] = Series(by_key, ranks[level], self._colours[ranks[level]])
        #: Each panel's axes with its series, in order of colour.
        self.panels = [
            (ax, sorted(found[place].values(), key=lambda series: series.rank))
            for ax, place in zip(self.axes, places, strict=True)
        ]
        #: Whether any panel holds several colours.
        self.is_overlaid = any(len({each.rank for each in own}) > 1 for _, own in self.panels)

    def _make_grid(self, table: pd.DataFrame, options: dict[str, Any]) -> Grid:
        row, col, hue = (self._channels[name] for name in CHANNELS)
        n_columns, wrap = len(col.levels), options.get("col_wrap")
        if wrap is None and not row.keys and n_columns > options.get("most_columns", 4):
            wrap = math.ceil(n_columns / math.ceil(n_columns / math.ceil(n_columns**0.5)))
        data, arguments = table.copy(), dict[str, Any]()
        for name, channel in self._channels.items():
            if channel.keys:
                data[channel.name] = [channel.levels.get(each) for each in channel.of_row]
                arguments |= {name: channel.name, f"{name}_order": list(channel.levels.values())}
        # A figure of one panel has room to be larger.
        height = options.get("height", 4.2 if len(row.levels) * n_columns == 1 else 3.0)
        with mpl.rc_context({"text.parse_math": False, "text.usetex": False}):
            grid = Grid(
                data,
                col_wrap=min(wrap, n_columns) if wrap and col.keys else None,
                palette=self._colours if hue.keys else None,
                height=check_between("height", height, 0, 200),
                aspect=check_between("aspect", options.get("aspect", 1), 0, 200),
                sharex=options.get("sharex", True),
                sharey=options.get("sharey", True),
                **arguments,
            )
        return grid

    def _wrapped(self, text: str, inches: float, size: float) -> str:
        width = max(int(inches * 72 / (_CHARACTER * size)), 12)
        return "\n".join(textwrap.fill(line, width) for line in text.split("\n"))

    def set_title(self, ax: Axes, text: str) -> None:
        size = FontProperties(size=mpl.rcParams["axes.labelsize"]).get_size_in_points()
        spec = ax.get_subplotspec()
        if self._grid is not None and spec is not None:
            inches = self._grid.figure.get_figwidth() / spec.get_gridspec().ncols
            # A fixed y spares matplotlib from measuring the axes at every draw.
            ax.set_title(self._wrapped(text, 0.9 * inches, size), size=size, y=1.0, **AS_TYPED)

    def note(self, ax: Axes, text: str, x: float = 0.5, y: float = 0.5, **style: Any) -> Any:
        """Small text, by default in the middle of a panel."""
        style = {
            "ha": "center",
            "va": "center",
            "transform": ax.transAxes,
            "size": self.small,
        } | style
        return ax.text(x, y, text, in_layout=False, **AS_TYPED, **style)

    def finish(
        self,
        x_label: str,
        y_label: str,
        caption: Iterable[str] = (),
        marks: Iterable[str] = ("line", "marker"),
        references: Mapping[str, dict[str, Any]] | None = None,
    ) -> Any:
        """Label the figure. The legend shows each colour's ``marks``, and the reference lines."""
        hue, text = self._channels["hue"], " ".join(filter(None, caption))
        entries = []
        faceted = {*self._channels["row"].keys, *self._channels["col"].keys}
        for rank, level in enumerate(hue.levels if set(hue.keys) - faceted else ()):
            series = Series({}, rank, self._colours[rank])
            style = series.line | ({} if "line" in marks else {"linestyle": ""})
            entries.append(
                (hue.title(level), style | {"marker": series.marker * ("marker" in marks)})
            )
        entries += (references or {}).items()
        for ax, own in self.panels:
            if not own:
                self.note(ax, "no rows")
        if self._grid is None:
            return self._finish_axes(x_label, y_label, text, entries)

        figure = self._grid.figure
        self._grid.set_axis_labels(x_label, y_label)
        for ax in self.axes:
            # These two are the user's to replace, perhaps with mathematics.
            for each in (ax.xaxis.label, ax.yaxis.label):
                each.set_parse_math("$" not in each.get_text() and mpl.rcParams["text.parse_math"])
        legend = caption_text = None
        inches = figure.get_figwidth()
        if entries:
            widest = (
                1.25 * self.small * (_CHARACTER * max(len(name) for name, _ in entries) + 5) / 72
            )
            columns = max(min(int(inches / widest), len(entries)), 1)
            legend = _legend(
                figure, entries, loc="upper center", ncols=columns, fontsize=1.15 * self.small
            )
        if text:
            text = self._wrapped(text, inches - 0.2, self.small)
            corner = {"transform": figure.dpi_scale_trans, "va": "bottom", "size": self.small}
            caption_text = figure.text(0.1, 0.06, text, **corner, **AS_TYPED)
        self._grid.lay_out(legend, caption_text)
        return self._grid

    def _finish_axes(self, x_label: str, y_label: str, text: str, entries: list[Any]) -> Axes:
        (ax,) = self.axes
        ax.set_xlabel(x_label, **AS_TYPED)
        ax.set_ylabel(y_label, **AS_TYPED)
        if entries:
            _legend(
                ax,
                entries,
                fontsize=self.small,
                loc="lower center",
                bbox_to_anchor=(0.5, 1),
                ncols=3,
            )
        if text:
            ax.annotate(
                self._wrapped(text, ax.bbox.width / ax.figure.dpi, self.small),
                (0, 0),
                (0, -4),
                xycoords=(ax.transAxes, ax.xaxis.label),
                textcoords="offset points",
                va="top",
                size=self.small,
                **AS_TYPED,
            )
        return ax


def _legend(owner: Any, entries: Sequence[tuple[str, dict[str, Any]]], **options: Any) -> Any:
    handles = [Line2D([], [], markersize=5, **style) for _, style in entries]
    # matplotlib drops labels that start with an underscore, so they are filled in afterwards.
    legend = owner.legend(handles, ["-"] * len(handles), frameon=False, handlelength=2.6, **options)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=name, **AS_TYPED)
    return legend
