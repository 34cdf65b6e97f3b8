"""The figure that a plot draws on: its panels, colours, legend and caption.

It loads seaborn, so plots import it only when they are first drawn.
"""

import itertools
import math
import threading
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from calibframe.errors import CalibrationError, listing
from calibframe.plot.arrangement import CHANNELS, Channel, FacetOptions
from calibframe.plot.grid import Grid, draw_legend
from calibframe.plot.lettering import LINE, Lettering
from calibframe.plot.tables import labels_of

# Okabe and Ito's colours, ordered so that neighbours differ in lightness too.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#56B4E9", "#CC79A7", "#6B6B6B")
_MARKERS = "osD^vPX<>"
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
# pyplot numbers its figures, and seaborn swaps a setting, without regard for other threads.
_creating = threading.Lock()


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


def _palette(hue: Channel, given: Any) -> list[Any]:
    n_levels = len(hue.levels)
    if isinstance(given, Mapping):
        if not hue.keys:
            raise CalibrationError("palette= maps levels to colours, so name their key in hue=.")
        if absent := [each for each in hue.levels.values() if each not in given]:
            raise CalibrationError(f"palette= has no colour for {listing(absent)}.")
        given = [given[each] for each in hue.levels.values()]
    elif given is None:
        is_themed = mpl.rcParams["axes.prop_cycle"] != mpl.rcParamsDefault["axes.prop_cycle"]
        given = sns.color_palette() if is_themed else _COLOURS
        given = given if n_levels <= len(given) else sns.husl_palette(n_levels, l=0.55)
    try:
        return list(sns.color_palette(given, n_levels))
    except (TypeError, ValueError):
        raise CalibrationError(f"palette={given!r} is no palette or list of colours.") from None


def points(setting: str) -> float:
    sizes: Any = mpl.rcParams
    return FontProperties(size=sizes[setting]).get_size_in_points()


class Canvas:
    def __init__(
        self,
        table: pd.DataFrame,
        keys: Sequence[Hashable],
        channels: dict[str, Channel],
        options: FacetOptions,
        lettering: Lettering | None = None,
        **defaults: Any,
    ) -> None:
        self._channels, self._grid = channels, None
        self.lettering, self._titles = lettering or Lettering(), dict[Axes, str]()
        row, col, hue = (channels[name] for name in CHANNELS)
        self.needs_legend = bool(set(hue.keys) - {*row.keys, *col.keys})
        self._colours = _palette(hue, options.get("palette"))
        self.ink, self.paper = mpl.rcParams["text.color"], mpl.rcParams["axes.facecolor"]
        #: A font size for notes, in points.
        self.small = 0.8 * points("xtick.labelsize")
        self.keys = list(dict.fromkeys([*keys, *row.keys, *col.keys, *hue.keys]))
        places = list(itertools.product(row.levels, col.levels))
        if (ax := options.get("ax")) is not None:
            self.axes: list[Axes] = [ax]
        else:
            self._grid = self._make_grid(table, defaults, options)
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
                own[labels] = self._series(by_key, ranks[level])
        #: Each panel's axes with its series, in order of colour.
        self.panels = [
            (ax, sorted(found[place].values(), key=lambda series: series.rank))
            for ax, place in zip(self.axes, places, strict=True)
        ]
        #: Whether any panel holds several colours.
        self.is_overlaid = any(len({each.rank for each in own}) > 1 for _, own in self.panels)

    def _series(self, labels: dict[Hashable, str], rank: int) -> Series:
        return Series(labels, rank, self._colours[rank], rank * self.needs_legend)

    def _make_grid(
        self, table: pd.DataFrame, defaults: dict[str, Any], given: FacetOptions
    ) -> Grid:
        options: dict[str, Any] = defaults | {
            name: value for name, value in given.items() if value is not None
        }
        row, col, hue = (self._channels[name] for name in CHANNELS)
        n_columns, wrap = len(col.levels), options.get("col_wrap")
        if wrap is None and not row.keys and n_columns > options.get("most_columns", 4):
            wrap = math.ceil(n_columns / math.ceil(n_columns / math.ceil(n_columns**0.5)))
        data, arguments = table.copy(), dict[str, Any]()
        for name, channel in self._channels.items():
            if channel.keys:
                data[channel.name] = [channel.levels.get(each) for each in channel.of_row]
                arguments |= {name: channel.name, f"{name}_order": list(channel.levels.values())}
        # A figure of one panel has room to be larger, and larger type needs more.
        usual = defaults.get("height", 4.2 if len(row.levels) * n_columns == 1 else 3.0)
        height = given.get("height") or usual * max(points("xtick.labelsize") / 10, 1)
        with _creating:
            return Grid(
                data,
                col_wrap=min(wrap, n_columns) if wrap and col.keys else None,
                palette=self._colours if hue.keys else None,
                height=height,
                aspect=options.get("aspect", 1),
                sharex=options.get("sharex", True),
                sharey=options.get("sharey", True),
                **arguments,
            )

    def set_title(self, ax: Axes, text: str) -> None:
        if self._grid is not None and (spec := ax.get_subplotspec()) is not None:
            inches = self._grid.figure.get_figwidth() / spec.get_gridspec().ncols
            self._titles[ax] = self.lettering.wrapped(text, 0.85 * inches, points("axes.labelsize"))
            self._write_title(ax, self._titles[ax])

    def _write_title(self, ax: Axes, text: str, **style: Any) -> None:
        # A fixed y spares matplotlib from measuring the axes at every draw.
        size = points("axes.labelsize") if text.strip() else 1
        ax.set_title(text, size=size, y=1.0, **self.lettering.style(text), **style)

    def extent(self, lines: Sequence[str]) -> tuple[float, float]:
        """How much of a panel's width and height a note takes."""
        width, height = np.array(self.axes[0].bbox.size) / self.axes[0].figure.dpi
        inches = self.lettering.width("\n".join(lines), self.small)
        return inches / width, LINE * self.small * len(lines) / 72 / height

    def make_headroom(self, n_lines: int) -> None:
        """Leave room for a note between each panel and its title."""
        room = LINE * self.small * n_lines
        for ax in self.axes:
            # The layout makes no room for a title that is empty.
            title = self._titles.get(ax) or ax.get_title(mpl.rcParams["axes.titlelocation"])
            self._write_title(ax, title or " ", pad=room + 7)
        if self._grid is not None:
            self._grid.headroom = room

    def note(self, ax: Axes, text: str, x: float = 0.5, y: float = 0.5, **style: Any) -> Any:
        """Small text, by default in the middle of a panel."""
        usual: dict[str, Any] = {
            "ha": "center",
            "va": "center",
            "transform": ax.transAxes,
            "size": self.small,
        }
        return ax.text(x, y, text, in_layout=False, **self.lettering.style(text), **usual | style)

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
        for rank, level in enumerate(hue.levels if self.needs_legend else ()):
            series = self._series({}, rank)
            style = series.line | ({} if "line" in marks else {"linestyle": ""})
            entries.append(
                (hue.title(level), style | {"marker": series.marker * ("marker" in marks)})
            )
        entries += (references or {}).items()
        for ax, own in self.panels:
            if not own:
                self.note(ax, "no rows")
        x_label, y_label = map(self.lettering.legible, (x_label, y_label))
        finish = self._finish_axes if self._grid is None else self._finish_grid
        result = finish(x_label, y_label, text, entries)
        self.lettering.warn_of_unknown()
        return result

    def _finish_grid(self, x_label: str, y_label: str, text: str, entries: list[Any]) -> Grid:
        assert self._grid is not None
        figure, lettering = self._grid.figure, self.lettering
        self._grid.set_axis_labels(x_label, y_label)
        for ax in self.axes:
            # These two are the user's to replace, perhaps with mathematics.
            for each in (ax.xaxis.label, ax.yaxis.label):
                if "$" in each.get_text() or not each.get_text().isascii():
                    each.set(**lettering.style(each.get_text()))
        caption, inches, size = None, figure.get_figwidth(), 1.15 * self.small
        if entries:
            entries = [
                (lettering.wrapped(name, inches - 1, size), style) for name, style in entries
            ]
            widest = max(lettering.width(name, size) for name, _ in entries) + 5.5 * size / 72
            columns = max(min(int(inches / widest), len(entries)), 1)
            draw_legend(
                figure, entries, lettering, loc="upper center", ncols=columns, fontsize=size
            )
        if text:
            text = lettering.wrapped(text, inches - 0.2, self.small)
            corner = {"transform": figure.dpi_scale_trans, "va": "bottom", "size": self.small}
            caption = figure.text(0.1, 0.06, text, **corner, **lettering.style(text))
        more_lines = max(each.count("\n") for each in self._titles.values())
        self._grid.lay_out(entries, caption, more_lines * LINE * points("axes.labelsize") / 72)
        return self._grid

    def _finish_axes(self, x_label: str, y_label: str, text: str, entries: list[Any]) -> Axes:
        (ax,), lettering = self.axes, self.lettering
        ax.set_xlabel(x_label, **lettering.style(x_label))
        ax.set_ylabel(y_label, **lettering.style(y_label))
        inches = ax.bbox.width / ax.figure.dpi
        if entries:
            entries = [
                (lettering.wrapped(name, inches / 2, self.small), style) for name, style in entries
            ]
            draw_legend(ax, entries, lettering, fontsize=self.small, loc="best")
        if text:
            text = lettering.wrapped(text, inches, self.small)
            self._make_room_below(ax, LINE * self.small * (text.count("\n") + 1) + 4)
            ax.annotate(
                text,
                (0, 0),
                (0, -4),
                xycoords=(ax.transAxes, ax.xaxis.label),
                textcoords="offset points",
                va="top",
                size=self.small,
                **lettering.style(text),
            )
        return ax

    @staticmethod
    def _make_room_below(ax: Axes, depth: float) -> None:
        """Shorten the user's axes, unless their figure lays itself out."""
        figure: Any = ax.figure
        if figure.figure.get_layout_engine() is None:
            left, bottom, width, height = ax.get_position().bounds
            room = min(depth / 72 * figure.dpi / figure.bbox.height, height / 3)
            ax.set_position((left, bottom + room, width, height - room))
            ax.set_in_layout(True)
