"""An axis of probabilities: its scale, and limits that suit the data."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from calibframe.engine.arrays import Array, expit, logit
from calibframe.errors import CalibrationError, check_between, check_choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ScaleName: TypeAlias = Literal["linear", "log", "logit"]

_LINKS: dict[str, Any] = {
    "linear": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "logit": (logit, expit),
}
_MARGIN = 0.025
_EXTREME = 1e-12
# How many digits fit along a panel of the default size.
_CHARACTERS_ACROSS = 28


@dataclass(frozen=True)
class RiskAxis:
    scale: str
    low: float
    high: float

    @classmethod
    def covering(cls, scale: str, values: Array, limits: Any = None) -> "RiskAxis":
        """From 0 to 1, unless the values keep to one end or the scale has no such ends."""
        check_choice("scale", scale, _LINKS)
        if limits is not None:
            if np.shape(limits) != (2,):
                raise CalibrationError(f"limits={limits!r} must be a pair, such as (0, 0.2).")
            axis = cls(
                scale, *(check_between("limits", each, -1e-300, 1 + 1e-15) for each in limits)
            )
            with np.errstate(all="ignore"):
                if not (0 <= axis.low < axis.high <= 1 and np.isfinite(axis.at(0.5))):
                    raise CalibrationError(f"limits={limits!r} do not fit a {scale} axis of risks.")
            return axis
        values = values[np.isfinite(values)]
        if scale == "linear":
            low, high = values.min(initial=1), values.max(initial=0)
            low, high = (low, high) if len(values) and low < 1 and high > 0 else (0, 1)
            return cls(
                scale,
                0 if low < 0.5 else 1 - _round_up(1 - low),
                1 if high > 0.6 else _round_up(high),
            )
        inside = values[(values > 0) & (values < 1)].clip(_EXTREME, 1 - _EXTREME)
        link, inverse = _LINKS[scale]
        low, high = link(np.array([inside.min(), inside.max()] if len(inside) else [0.01, 0.99]))
        return cls(scale, float(inverse(low - 0.1)), min(float(inverse(high + 0.1)), 1))

    def at(self, share: Any) -> Array:
        """The risk that lies a share of the way along the axis."""
        link, inverse = _LINKS[self.scale]
        low, high = link(np.array([self.low, self.high]))
        return np.asarray(inverse(low + np.asarray(share) * (high - low)))

    def share(self, risk: Any) -> Array:
        link = _LINKS[self.scale][0]
        low, high = link(np.array([self.low, self.high]))
        return np.asarray((link(self.clip(risk)) - low) / (high - low))

    def clip(self, risk: Any) -> Array:
        return np.asarray(np.clip(np.asarray(risk, dtype=float), self.low, self.high))

    def inside(self, risk: Any) -> Array:
        """The risks, with NaN for those that are off the axis."""
        return np.where(self.clip(risk) == risk, risk, np.nan)

    def ticks(self) -> Array:
        from matplotlib.ticker import MaxNLocator

        if self.scale == "linear":
            ticks = np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(self.low, self.high))
            return np.asarray(ticks[np.abs(self.clip(ticks) - ticks) < 1e-12])
        decades = 10.0 ** np.arange(-12, 1)
        for steps, every in (
            ([1, 2, 3, 5, 7], 1),
            ([1, 2, 5], 1),
            ([1, 3], 1),
            ([1], 1),
            ([1], 2),
            ([1], 4),
            ([1], 6),
        ):
            ticks = np.outer(decades[::every], steps).ravel()
            if self.scale == "logit":
                ticks = np.r_[ticks[ticks < 0.5], 0.5, 1 - ticks[ticks < 0.5][::-1]]
            ticks = ticks[self.clip(ticks) == ticks]
            lengths = np.array([len(_tick_label(each)) + 1 for each in ticks])
            if (
                _CHARACTERS_ACROSS * np.diff(self.share(ticks)) >= (lengths[1:] + lengths[:-1]) / 2
            ).all():
                break
        return ticks

    def apply(self, ax: "Axes", which: str, room_below: float = 0) -> None:
        """Set up one axis; ``room_below`` is a share of its length, kept free of data."""
        axis = ax.xaxis if which == "x" else ax.yaxis
        if self.scale != "linear":
            ax.set(**{f"{which}scale": self.scale})
            axis.set_ticks([], minor=True)
        axis.set_ticks(self.ticks())
        axis.set_major_formatter(_tick_label)
        ax.set(**{f"{which}lim": tuple(self.at([-_MARGIN - room_below, 1 + _MARGIN]))})


def _tick_label(value: float, _: object = None) -> str:
    return f"{round(value, 12):.12g}"


def _round_up(value: float) -> float:
    decade = 10 ** np.floor(np.log10(value))
    steps = decade * np.array([1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10])
    return float(steps[np.argmax(steps >= value * (1 - 1e-12))])


def date_axis(ax: "Axes", n_days: float) -> None:
    dates: Any = import_module("matplotlib.dates")
    ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=6))
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, show_offset=n_days < 365))
