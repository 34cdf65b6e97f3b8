"""Cleveland's locally weighted line, with no robustness passes."""

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, times
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.stats.coarse import coarsened
from calibframe.stats.curves.base import LocalCurve, Smoother, in_batches
from calibframe.stats.estimate import Estimate, wald
from calibframe.stats.proportion import binomial_interval
from calibframe.stats.quantiles import ROUNDING, cumulative_share
from calibframe.stats.variance import Equation, Influence

SPAN = 2 / 3


class LowessCurve(LocalCurve):
    def __init__(self, sample: Sample, smoother: Smoother) -> None:
        super().__init__(sample, smoother)
        self.parameter = np.full(len(sample), smoother.bandwidth or SPAN)
        self._rows = Sample.of(coarsened(self.block))
        self._window_end = self._window_ends()
        self._window_middle = self.block.p + self._window_end

    def _window_ends(self) -> Array:
        """For each row, the prediction at which a window that starts there holds the span."""
        block, groups, n = self.block, self.block.groups, self.block.tally()
        size = np.minimum(np.maximum(np.floor(self.parameter * n + 1e-7), 2), n)
        if block.pred_weight is None:
            last = np.arange(len(block)) + groups.spread(size.astype(np.intp) - 1)
        else:
            share = cumulative_share(groups, block.pred_weight)
            before = share - block.pred_weight / groups.spread(self.sample.totals["pred_weight"])
            last = groups.search(share, before + groups.spread(size / n) - ROUNDING, ids=groups.ids)
        return np.where(last < groups.spread(groups.ends), block.p.take(last, mode="clip"), np.inf)

    def radius(self, at: Array) -> Array:
        groups = self.block.groups
        nearest = groups.search(self._window_middle, 2 * at)
        left, right = (
            np.maximum(at - groups.pick(self.block.p, row), groups.pick(self._window_end, row) - at)
            for row in (nearest - 1, nearest)
        )
        return np.asarray(np.minimum(left, right))

    def grid(self) -> Array:
        # Like R, smooth at the predictions themselves: between heavy ties there is no window.
        groups = self.block.groups
        return groups.pick(self.block.p, groups.search(self.block.p, super().grid()))

    def _line(self, at: Array, radius: Array) -> tuple[Array, Array, Array, Array, Array]:
        """The value and slope of each local line; each row's offset, kernel and influence."""
        block = self._rows.block
        total, spread = block.groups.sum, block.groups.spread
        offset = block.p - spread(at)
        u = np.abs(offset)
        u *= spread(1 / np.maximum(radius, 1e-300))
        outside = u > 0.999
        u[outside] = 1
        kernel = 1 - u * u * u
        kernel *= kernel * kernel
        weight = times(kernel, block.outcome_weight)
        mass = total(weight)
        mean = total(weight * offset) / mass
        centred = offset - spread(mean)
        leaning = weight * centred
        variance = total(leaning * centred) / mass
        # Where the window holds next to one prediction, fit a level and no slope.
        inverse = np.where(np.sqrt(variance) > 1e-3 * radius + 1e-12 * at, 1 / variance, 0)
        slope = total(leaning * block.y) / mass * inverse
        value = total(weight * block.y) / mass - slope * mean
        centred *= spread(-mean * inverse)
        centred += 1
        centred *= kernel
        return value, slope, offset, weight, centred

    def _gap_at(self, at: Array) -> Array:
        def compute(points: Array) -> Fields:
            return {"value": self._line(points[:, 0], points[:, 1])[0]}

        points = np.stack([at, self.radius(at)], axis=1)
        return np.asarray(
            np.clip(in_batches(compute, points, len(self._rows.block))["value"], 0, 1) - at
        )

    def fields(self, at: Array) -> Fields:
        points = np.stack([at, self.radius(at)], axis=1)
        return in_batches(self._fields, points, len(self._rows.block))

    def _fields(self, points: Array) -> Fields:
        rows, confidence = self._rows, self.sample.settings.confidence
        value, slope, offset, weight, lever = self._line(points[:, 0], points[:, 1])
        total, spread = rows.block.groups.sum, rows.block.groups.spread
        noise = times(times(lever * lever, rows.block.outcome_weight), rows.block.subject_weight)

        def equation(block: Block) -> Equation:
            residual = block.y - spread(value) - spread(slope) * offset
            return Equation(block, [block.score(lever * residual)], [weight], [noise])

        rate = np.clip(value, 0, 1)
        codes = status.flag(self.status, (np.isnan(value), status.EMPTY))
        influence = Influence(rows, rows.parts, equation, model="scores")
        fields = wald(Estimate(rate, codes, influence), confidence)
        # Residuals vanish where a window has no events; the binomial interval does not.
        lower, upper = binomial_interval(rate, total(weight) ** 2 / total(noise), confidence)
        return fields | {
            "observed": rate,
            "lower": np.maximum(np.minimum(fields["lower"], lower), 0),
            "upper": np.minimum(np.maximum(fields["upper"], upper), 1),
        }
