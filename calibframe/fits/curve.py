"""What every smoother offers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.groups import Groups
from calibframe.engine.quantiles import interpolate
from calibframe.engine.sorting import distinct_first
from calibframe.engine.threads import in_batches
from calibframe.inference.proportions import calibrated_range
from calibframe.study.sample import Sample

GRID_POINTS = 100
#: Where the predictions are kept while a covariate stands in for them.
PREDICTION = "prediction:0"


@dataclass(frozen=True)
class Smoother:
    """A smoothing method and its arguments."""

    method: str = "spline"
    bandwidth: float | None = None
    kernel: str = "triangular"

    @property
    def label(self) -> str:
        return f"{self.kernel} kernel" if self.method == "kernel" else self.method


class Curve(ABC):
    """A curve for each group. Points have the shape ``(points, groups)``."""

    def __init__(self, sample: Sample, smoother: Smoother) -> None:
        self.sample, self.rows, self.status = sample.ranked, sample.ranked.rows, sample.status
        self.lowest, self.highest = self.rows.range
        #: The number of knots, the bandwidth or the span; NaN if there is none.
        self.parameter: Array = np.full(len(sample), smoother.bandwidth or np.nan)

    @abstractmethod
    def fields(self, at: Array) -> Fields:
        """``observed``, ``se``, ``lower``, ``upper`` and ``status`` at the points."""

    @abstractmethod
    def gap(self, at: Array, ids: Array) -> Array:
        """Observed minus predicted risk at any points; ``ids`` gives the group of each."""

    def calibrated(self, at: Array) -> Fields:
        """Along a covariate: the same smooth of the predictions, and a calibrated model's range."""
        raise NotImplementedError

    def radius(self, at: Array) -> Array:
        """The distance within which a subject counts as near a point."""
        return np.asarray((self.highest - self.lowest) / 20)

    def covers(self, at: Array) -> Array:
        low, high = self.rows.around(at)
        return (high >= self.lowest) & (low <= self.highest)

    def grid(self) -> Array:
        """Points: half spread over the range, half where the predictions are dense."""
        return self._grid_between(self.lowest, self.highest, GRID_POINTS)

    def _grid_between(self, low: Array, high: Array, n_points: int) -> Array:
        n_dense, n_even = n_points // 2 - 1, n_points - n_points // 2
        dense = self.rows.quantiles(np.arange(1, n_dense + 1) / (n_dense + 1))
        even = low + (high - low) * (np.arange(n_even) / n_even)[:, None]
        return np.concatenate([even, high[None], dense]).clip(low, high)


class LocalCurve(Curve):
    """A smoother that weighs the rows afresh at each point, and so is read by interpolation."""

    @abstractmethod
    def _gap_at(self, at: Array) -> Array: ...

    @abstractmethod
    def _kernel_at(self, at: Array) -> Array:
        """Each row's share in the value at each point."""

    def calibrated(self, at: Array) -> Fields:
        def compute(points: Array) -> Fields:
            return calibrated_range(
                self.sample, self._kernel_at(points), self.rows.more[PREDICTION]
            )

        return in_batches(compute, at, len(self.rows))

    def gap(self, at: Array, ids: Array) -> Array:
        groups, p = self.rows.groups, self.rows.p
        # Predictions at which to smooth, so that no row is far from one.
        even = np.linspace(0, 1, GRID_POINTS + 1)[:, None] * (self.highest - self.lowest)
        after, dense = groups.search(p, self.lowest + even), np.arange(1, 50) / 50
        nodes = [groups.pick(p, after - 1), groups.pick(p, after), self.rows.quantiles(dense)]
        points = distinct_first(np.vstack(nodes))
        gaps = self._gap_at(points).T
        known = np.isfinite(gaps)
        return interpolate(
            Groups.of_sizes(known.sum(axis=1)), points.T[known], gaps[known], at, ids
        )
