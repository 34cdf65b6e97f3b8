"""What every smoother offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from calibframe.core.arrays import Array, Fields, batches
from calibframe.core.parallel import advance
from calibframe.core.sample import Sample
from calibframe.core.segments import Segments
from calibframe.stats.quantiles import interpolate, pred_quantiles, pred_range

GRID_POINTS = 100


@dataclass(frozen=True)
class Smoother:
    """A smoothing method and its arguments."""

    method: str = "spline"
    bandwidth: float | None = None
    kernel: str = "triangular"
    seed: int = 0

    @property
    def label(self) -> str:
        return f"{self.kernel} kernel" if self.method == "kernel" else self.method


class Curve(ABC):
    """A curve for each group of a ranked sample. Points have shape ``(points, groups)``."""

    #: The number of knots, the bandwidth or the span; NaN if there is none.
    parameter: Array

    def __init__(self, sample: Sample, smoother: Smoother) -> None:
        self.sample, self.smoother = sample.ranked, smoother
        self.block = self.sample.block
        self.status = sample.status
        self.lowest, self.highest = pred_range(self.block)
        self.parameter = np.full(len(sample), np.nan)

    @abstractmethod
    def fields(self, at: Array) -> Fields:
        """``observed``, ``se``, ``lower``, ``upper`` and ``status`` at the points."""

    @abstractmethod
    def gap(self, at: Array, ids: Array) -> Array:
        """Observed minus predicted risk at any points; ``ids`` gives the group of each."""

    def radius(self, at: Array) -> Array:
        """The distance within which a subject counts as near a point."""
        return np.asarray((self.highest - self.lowest) / 20)

    def covers(self, at: Array) -> Array:
        low, high = self.sample.settings.around(at)
        return np.asarray((high >= self.lowest) & (low <= self.highest))

    def grid(self) -> Array:
        """Points: half spread over the range, half where the predictions are dense."""
        return self._grid_between(self.lowest, self.highest, GRID_POINTS)

    def _grid_between(self, low: Array, high: Array, n_points: int) -> Array:
        n_dense, n_even = n_points // 2 - 1, n_points - n_points // 2
        dense = pred_quantiles(self.block, np.arange(1, n_dense + 1) / (n_dense + 1))
        even = low + (high - low) * (np.arange(n_even) / n_even)[:, None]
        return np.concatenate([even, high[None], dense]).clip(low, high)


class LocalCurve(Curve):
    """A smoother that weighs the rows afresh at each point."""

    @abstractmethod
    def _gap_at(self, at: Array) -> Array: ...

    def _nodes(self) -> Array:
        """Predictions at which to smooth, so that no row is far from one."""
        groups, p = self.block.groups, self.block.p
        even = np.linspace(0, 1, GRID_POINTS + 1)[:, None] * (self.highest - self.lowest)
        after = groups.search(p, self.lowest + even)
        dense = pred_quantiles(self.block, np.arange(1, 50) / 50)
        return np.vstack([groups.pick(p, after - 1), groups.pick(p, after), dense])

    def gap(self, at: Array, ids: Array) -> Array:
        nodes = distinct_first(self._nodes())
        gaps = self._gap_at(nodes).T
        known = np.isfinite(gaps)
        return interpolate(
            Segments.of_sizes(known.sum(axis=1)), nodes.T[known], gaps[known], at, ids
        )


def distinct_first(points: Array) -> Array:
    """Sort points and drop the repeats, padding each group's tail with NaN."""
    points.sort(axis=0)
    points[1:][points[1:] - points[:-1] <= 1e-12 * points[1:]] = np.nan
    points.sort(axis=0)
    return points[: max(np.count_nonzero(np.isfinite(points).any(axis=1)), 1)]


def in_batches(compute: Callable[[Array], Fields], points: Array, n_rows: int) -> Fields:
    """Apply a function that costs points times rows to a few points at a time."""
    pieces = []
    for span in batches(len(points), n_rows):
        pieces.append(compute(points[span]))
        advance(0)
    return {name: np.vstack([each[name] for each in pieces]) for name in pieces[0]}
