"""The kernel-weighted mean outcome."""

from collections.abc import Callable

import numpy as np

from calibframe.core.arrays import Array, Fields, times
from calibframe.core.sample import Sample
from calibframe.stats.coarse import coarsened
from calibframe.stats.curves.base import LocalCurve, Smoother, in_batches
from calibframe.stats.proportion import local_rates

#: Each kernel of the scaled distance, and its bandwidth per unit of standard deviation.
KERNELS: dict[str, tuple[Callable[[Array], Array], float]] = {
    "triangular": (lambda u: np.maximum(1 - np.abs(u), 0), 6**0.5),
    "epanechnikov": (lambda u: np.maximum(1 - u * u, 0), 5**0.5),
    "gaussian": (lambda u: np.exp(-0.5 * u * u), 1.0),
}
_CELLS_PER_BANDWIDTH = 40


class KernelCurve(LocalCurve):
    def __init__(self, sample: Sample, smoother: Smoother) -> None:
        super().__init__(sample, smoother)
        self._kernel, width = KERNELS[smoother.kernel]
        if smoother.bandwidth is not None:
            self.parameter = np.full(len(sample), smoother.bandwidth)
        else:
            self.parameter = width * _reference_rule(self.sample)
        self._rows = Sample.of(coarsened(self.block, self.parameter / _CELLS_PER_BANDWIDTH))

    def radius(self, at: Array) -> Array:
        return self.parameter

    def _weights(self, at: Array) -> Array:
        block = self._rows.block
        distance = block.p - block.groups.spread(at)
        distance *= block.groups.spread(1 / self.parameter)
        weights = self._kernel(distance)
        # A row exactly one bandwidth away must not count through rounding.
        weights[weights < 1e-12] = 0
        return weights

    def _mean(self, values: Array, kernel: Array, weight: Array | None) -> Array:
        total, kernel = self._rows.block.groups.sum, times(kernel, weight)
        return np.asarray(total(kernel * values) / total(kernel))

    def fields(self, at: Array) -> Fields:
        block = self._rows.block

        def compute(points: Array) -> Fields:
            kernel = self._weights(points)
            rates = local_rates(self._rows, kernel)
            predicted = self._mean(block.p, kernel, block.pred_weight)
            return rates | {"observed": rates["estimate"], "predicted": predicted}

        return in_batches(compute, at, len(block))

    def _gap_at(self, at: Array) -> Array:
        block = self._rows.block

        def compute(points: Array) -> Fields:
            kernel = self._weights(points)
            observed = self._mean(block.y, kernel, block.outcome_weight)
            return {"gap": observed - self._mean(block.p, kernel, block.pred_weight)}

        return in_batches(compute, at, len(block))["gap"]


def _reference_rule(sample: Sample) -> Array:
    """1.06 sd n^(-1/5), where rare events count for a smaller sample."""
    block = sample.block
    squares = times((block.p - block.groups.spread(sample.predicted)) ** 2, block.pred_weight)
    sd = np.sqrt(block.groups.sum(squares) / sample.totals["pred_weight"])
    n = np.maximum(4 * sample.observed * (1 - sample.observed) * sample.effective_n, 1)
    return np.where(sd > 1e-12 * sample.predicted, 1.06 * sd * n**-0.2, 0.05)
