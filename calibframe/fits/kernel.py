"""The kernel-weighted mean outcome, of Nadaraya (1964) and Watson (1964)."""

from collections.abc import Callable

import numpy as np

from calibframe.engine.arrays import Array, Fields, times
from calibframe.engine.threads import in_batches
from calibframe.fits.curve import LocalCurve, Smoother
from calibframe.inference.proportions import local_rates
from calibframe.study.merging import coarsened
from calibframe.study.sample import Sample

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
        if smoother.bandwidth is None:
            self.parameter = width * _reference_rule(self.sample)
        self._cells = coarsened(self.sample, self.parameter / _CELLS_PER_BANDWIDTH)

    def radius(self, at: Array) -> Array:
        return self.parameter

    def _weights(self, at: Array) -> tuple[Array, Array]:
        """Each row's kernel weight at each point, and the mean prediction there."""
        rows = self._cells.rows
        kernel = self._kernel((rows.p - rows.each(at)) * rows.each(1 / self.parameter))
        # A row exactly one bandwidth away must not count through rounding.
        kernel[kernel < 1e-12] = 0
        weight = times(kernel, rows.pred_weight)
        return kernel, rows.groups.sum(weight * rows.p) / rows.groups.sum(weight)

    def fields(self, at: Array) -> Fields:
        def compute(points: Array) -> Fields:
            kernel, predicted = self._weights(points)
            rates = local_rates(self._cells, kernel)
            return rates | {"observed": rates["estimate"], "predicted": predicted}

        return in_batches(compute, at, self._cells.rows.cost)

    def _kernel_at(self, at: Array) -> Array:
        return self._weights(at)[0]

    def _gap_at(self, at: Array) -> Array:
        def compute(points: Array) -> Fields:
            rows, (kernel, predicted) = self._cells.rows, self._weights(points)
            return {"gap": rows.total(kernel * rows.y) / rows.total(kernel) - predicted}

        return in_batches(compute, at, len(self._cells.rows))["gap"]


def _reference_rule(sample: Sample) -> Array:
    """Silverman's 1.06 sd n^(-1/5), where rare events count for a smaller sample."""
    rows, rate = sample.rows, sample.observed
    squares = times((rows.p - rows.each(sample.predicted)) ** 2, rows.pred_weight)
    sd = np.sqrt(rows.groups.sum(squares) / sample.totals["pred_weight"])
    n = np.maximum(4 * rate * (1 - rate) * sample.effective_n, 1)
    return np.where(sd > 1e-12 * sample.predicted, 1.06 * sd * n**-0.2, 0.05)
