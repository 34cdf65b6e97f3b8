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
import numpy as np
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
# The average width of a character and the height of a line, as shares of the font size.
_CHARACTER = 0.56
_LINE = 1.25


@dataclass(frozen=True)
class Series:
    """One combination of the keys, and how it looks."""

    labels: dict[Hashable, str]
    #: Its position among the colours.
    rank: int
    colour: Any
    #: Its position among the markers and dashes, which only tell overlaid series apart.
    style: int

    @property
    def marker(self) -> str:
        return _MARKERS[self.style % len(_MARKERS)]

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": _DASHES[self.style % len(_DASHES)]}


class Grid(sns.FacetGrid):  # type: ignore[misc]
    """A FacetGrid that is laid out once, with room for a legend and a caption."""

    _is_filled = False

    def tight_layout(self, *args: Any, **kwargs: Any) -> "Grid":
        if self._is_filled:
            super().tight_layout(*args, **kwargs)
        return self

    def lay_out_roughly(self) -> None:
        """Give the panels about their final size, against which notes are measured."""
        width, height = self.figure.get_size_inches()
        edges = min(0.6 / width, 0.4), min(0.5 / height, 0.4), 0.99, 1 - min(0.25 / height, 0.4)
        self.figure.subplots_adjust(*edges, wspace=0.06, hspace=0.16)

    def lay_out(self, legend: Any, caption: Any, headroom: float) -> None:
        figure, self._legend, self._is_filled = self.figure, legend, True
        above, below = (
            0 if each is None else each.get_window_extent().height / figure.dpi + 0.08
            for each in (legend, caption)
        )
        height = figure.get_figheight() + above + below + headroom * self._nrow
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
        self._needs_legend = bool(set(hue.keys) - {*row.keys, *col.keys})
        self._headroom = 0.0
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
            self._grid.lay_out_roughly()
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
                own[labels] = self._series(by_key, ranks[level])
        #: Each panel's axes with its series, in order of colour.
        self.panels = [
            (ax, sorted(found[place].values(), key=lambda series: series.rank))
            for ax, place in zip(self.axes, places, strict=True)
        ]
        #: Whether any panel holds several colours.
        self.is_overlaid = any(len({each.rank for each in own}) > 1 for _, own in self.panels)

    def _series(self, labels: dict[Hashable, str], rank: int) -> Series:
        return Series(labels, rank, self._colours[rank], rank * self._needs_legend)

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
            return Grid(
                data,
                col_wrap=min(wrap, n_columns) if wrap and col.keys else None,
                palette=self._colours if hue.keys else None,
                height=check_between("height", height, 0, 200),
                aspect=check_between("aspect", options.get("aspect", 1), 0, 200),
                sharex=options.get("sharex", True),
                sharey=options.get("sharey", True),
                **arguments,
            )

    def _wrapped(self, text: str, inches: float, size: float) -> str:
        width = max(int(inches * 72 / (_CHARACTER * size)), 12)
        return "\n".join(
            textwrap.fill(line, width, break_on_hyphens=False) for line in text.split("\n")
        )

    def set_title(self, ax: Axes, text: str) -> None:
        size = FontProperties(size=mpl.rcParams["axes.labelsize"]).get_size_in_points()
        spec = ax.get_subplotspec()
        if self._grid is not None and spec is not None:
            inches = self._grid.figure.get_figwidth() / spec.get_gridspec().ncols
            # A fixed y spares matplotlib from measuring the axes at every draw.
            ax.set_title(self._wrapped(text, 0.9 * inches, size), size=size, y=1.0, **AS_TYPED)

    def extent(self, lines: Sequence[str]) -> tuple[float, float]:
        """About how much of a panel's width and height a note takes."""
        ax = self.axes[0]
        width, height = np.array(ax.bbox.size) * 72 / ax.figure.dpi / self.small
        return _CHARACTER * max(map(len, lines)) / width, _LINE * len(lines) / height

    def make_headroom(self, n_lines: int) -> None:
        """Leave room for a note between each panel and its title."""
        points = _LINE * self.small * n_lines
        for ax in self.axes:
            # The layout makes no room for a title that is empty.
            size = ax.title.get_fontsize() if ax.get_title() else 1
            ax.set_title(ax.get_title() or " ", size=size, y=1.0, pad=points + 7, **AS_TYPED)
        self._headroom = points / 72

    def note(self, ax: Axes, text: str, x: float = 0.5, y: float = 0.5, **style: Any) -> Any:
        """Small text, by default in the middle of a panel."""
        usual: dict[str, Any] = {"ha": "center", "va": "center", "transform": ax.transAxes}
        return ax.text(x, y, text, size=self.small, in_layout=False, **AS_TYPED, **usual | style)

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
        for rank, level in enumerate(hue.levels if self._needs_legend else ()):
            series = self._series({}, rank)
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
        self._grid.lay_out(legend, caption_text, self._headroom)
        return self._grid

    def _finish_axes(self, x_label: str, y_label: str, text: str, entries: list[Any]) -> Axes:
        (ax,) = self.axes
        ax.set_xlabel(x_label, **AS_TYPED)
        ax.set_ylabel(y_label, **AS_TYPED)
        if entries:
            _legend(ax, entries, fontsize=self.small, loc="best")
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
