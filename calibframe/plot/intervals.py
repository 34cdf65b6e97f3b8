"""Estimates with their intervals in one panel, running either across it or up it."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from calibframe.engine.arrays import Array
from calibframe.plot.tables import ESTIMATE
from calibframe.plot.wording import number, reason, with_interval

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from calibframe.plot.canvas import Canvas, Series

# An interval this many times the typical width may run off the axis.
_WILD = 3


@dataclass(frozen=True)
class Panel:
    """One panel's axes, which way round they are, and the limits of the estimates."""

    canvas: "Canvas"
    ax: "Axes"
    is_profile: bool
    low: float
    high: float

    def frame(self, ideal: float) -> None:
        """Set the axis of the estimates, and mark the ideal value on it."""
        ax, margin = self.ax, 0.03 * (self.high - self.low)
        line = ax.axhline if self.is_profile else ax.axvline
        line(ideal, color=self.canvas.ink, alpha=0.45, linewidth=0.8)
        (ax.set_ylim if self.is_profile else ax.set_xlim)(self.low - margin, self.high + margin)
        # Small numbers have long labels.
        ax.locator_params("y" if self.is_profile else "x", nbins=4 if margin > 0.003 else 3)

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
        estimate, lower, upper = rows[ESTIMATE].to_numpy(float).T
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
            why = "\N{MULTIPLICATION SIGN}" if self.is_profile else reason(status)
            text = why if np.isnan(value) else number(value)
            if self.is_profile or np.isnan(value):
                self.remark(at, text, value > self.high, color=series.colour, style="italic")

    def ranked(self, rows: pd.DataFrame, place: Array, series: "Series") -> None:
        """Too many to name: faint intervals behind small points."""
        estimate, lower, upper = rows[ESTIMATE].to_numpy(float).T
        self.ax.hlines(place, lower, upper, series.colour, linewidth=0.5, alpha=0.3)
        self.plot(place, estimate, color=series.colour, marker=".", markersize=2.5, linestyle="")

    def _beside(self, place: float, text: str) -> Any:
        style = {"transform": self.ax.get_yaxis_transform(), "ha": "left"}
        return self.canvas.note(self.ax, text, 1.02, place, **style)

    def numbers(self, rows: pd.DataFrame, place: Array, digits: int) -> None:
        texts = [
            self._beside(at, with_interval(row[0], row[1], row[2], digits))
            for at, row in zip(place, rows[ESTIMATE].to_numpy(float), strict=True)
            if not np.isnan(row[0])
        ]
        # Room for the widest is room for all.
        for each in sorted(texts, key=lambda text: len(text.get_text()))[-1:]:
            each.set_in_layout(True)

    def pooled(
        self, row: dict[Hashable, Any], place: float, size: float, series: "Series", digits: int
    ) -> None:
        if np.isnan(row["estimate"]):
            self.remark(place, reason(row["status"]), color=series.colour, style="italic")
            return
        mean = with_interval(row["estimate"], row["lower"], row["upper"], digits)
        self._beside(place, mean).set_in_layout(True)
        if not np.isnan(row["pi_lower"]):
            self._beside(
                place + 1, " to ".join(number(row[x], digits) for x in ("pi_lower", "pi_upper"))
            )
        if "tau2" in row:
            self._beside(
                place + 2, f"\N{GREEK SMALL LETTER TAU}\N{SUPERSCRIPT TWO} = {row['tau2']:.2g}"
            )
        place_below, lower, upper = np.array([[place + 1], [row["pi_lower"]], [row["pi_upper"]]])
        self.spans(place_below, lower, upper, series.colour, linewidth=3, solid_capstyle="butt")
        x = np.clip(
            [row[name] for name in ("lower", "estimate", "upper", "estimate")], self.low, self.high
        )
        self.ax.fill(x, place + size * np.array([0, 1, 0, -1]), color=series.colour, linewidth=0)


def robust_limits(rows: pd.DataFrame, always: Iterable[float]) -> tuple[float, float]:
    """Limits that hold every reasonably precise estimate with its interval."""
    values = rows[ESTIMATE].to_numpy(float)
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
