"""Locally weighted lines, with no robustness passes. Cleveland (1979), JASA 74, 829-836."""

import numpy as np

from calibframe.engine.arrays import Array, Fields, times
from calibframe.engine.quantiles import ROUNDING, cumulative_share
from calibframe.engine.results import Status, flag
from calibframe.engine.threads import in_batches
from calibframe.fits.curve import LocalCurve, Smoother
from calibframe.inference.intervals import Estimate
from calibframe.inference.proportions import binomial_interval
from calibframe.inference.variance import Equation, Influence
from calibframe.study.merging import coarsened
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

SPAN = 2 / 3


class LowessCurve(LocalCurve):
    def __init__(self, sample: Sample, smoother: Smoother) -> None:
        super().__init__(sample, smoother)
        self.parameter = np.full(len(sample), smoother.bandwidth or SPAN)
        self._cells = coarsened(self.sample)
        self._window_end = self._window_ends()
        self._twice_the_middle = self.rows.p + self._window_end

    def _window_ends(self) -> Array:
        """For each row, the prediction at which a window that starts there holds the span."""
        rows, groups, n = self.rows, self.rows.groups, self.rows.tally()
        size = np.minimum(np.maximum(np.floor(self.parameter * n + 1e-7), 2), n)
        if rows.pred_weight is None:
            last = np.arange(len(rows)) + rows.each(size.astype(np.intp) - 1)
        else:
            share = cumulative_share(groups, rows.pred_weight)
            before = share - rows.pred_weight / rows.each(self.sample.totals["pred_weight"])
            last = groups.search(share, before + rows.each(size / n) - ROUNDING, ids=groups.ids)
        return np.where(last < rows.each(groups.ends), rows.p.take(last, mode="clip"), np.inf)

    def radius(self, at: Array) -> Array:
        pick = self.rows.groups.pick
        nearest = self.rows.groups.search(self._twice_the_middle, 2 * at)
        starts = np.array([nearest - 1, nearest])
        radii = np.maximum(at - pick(self.rows.p, starts), pick(self._window_end, starts) - at)
        return np.asarray(radii.min(axis=0))

    def grid(self) -> Array:
        # Like R, smooth at the predictions themselves: between heavy ties there is no window.
        groups = self.rows.groups
        return groups.pick(self.rows.p, groups.search(self.rows.p, super().grid()))

    def _line(self, points: Array) -> tuple[Array, Array, Array, Array, Array]:
        """Each local line's value and slope; each row's offset, weight and equivalent kernel."""
        rows, at, radius = self._cells.rows, points[:, 0], points[:, 1]
        total, offset = rows.groups.sum, rows.p - rows.each(at)
        u = np.abs(offset) * rows.each(1 / np.maximum(radius, 1e-300))
        u[u > 0.999] = 1
        tricube = 1 - u * u * u
        tricube *= tricube * tricube
        weight = times(tricube, rows.outcome_weight)
        mass = total(weight)
        mean = total(weight * offset) / mass
        centred = offset - rows.each(mean)
        variance = total(weight * centred * centred) / mass
        # Where the window holds next to one prediction, fit a level and no slope.
        precision = np.where(np.sqrt(variance) > 1e-3 * radius + 1e-12 * at, 1 / variance, 0)
        slope = total(weight * centred * rows.y) / mass * precision
        value = total(weight * rows.y) / mass - slope * mean
        return value, slope, offset, weight, tricube * (1 - centred * rows.each(mean * precision))

    def _kernel_at(self, at: Array) -> Array:
        return self._line(np.stack([at, self.radius(at)], axis=1))[-1]

    def _gap_at(self, at: Array) -> Array:
        points, size = np.stack([at, self.radius(at)], axis=1), len(self._cells.rows)
        value = in_batches(lambda some: {"value": self._line(some)[0]}, points, size)["value"]
        return np.asarray(np.clip(value, 0, 1) - at)

    def fields(self, at: Array) -> Fields:
        points = np.stack([at, self.radius(at)], axis=1)
        return in_batches(self._fields, points, self._cells.rows.cost)

    def _fields(self, points: Array) -> Fields:
        rows, (value, slope, offset, weight, kernel) = self._cells.rows, self._line(points)
        squared = times(kernel**2, rows.outcome_weight, rows.subject_weight)

        def equation(rows: Rows) -> Equation:
            residual = rows.y - rows.each(value) - rows.each(slope) * offset
            return Equation(rows, [rows.score(kernel * residual)], [weight], [squared])

        rate, status = np.clip(value, 0, 1), flag(self.status, (np.isnan(value), Status.EMPTY))
        fields = Estimate(rate, status, Influence(self._cells, equation, model="scores")).wald()
        # Residuals vanish where a window has no events; the binomial interval does not.
        size = rows.groups.sum(weight) ** 2 / rows.groups.sum(squared)
        lower, upper = binomial_interval(rate, size, self.sample.design.confidence)
        return fields | {
            "observed": rate,
            "lower": np.maximum(np.minimum(fields["lower"], lower), 0),
            "upper": np.minimum(np.maximum(fields["upper"], upper), 1),
        }
