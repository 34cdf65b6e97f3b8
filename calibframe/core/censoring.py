"""Inverse Kaplan-Meier weights for subjects lost before the horizon."""

import numpy as np

from calibframe.core.arrays import Array, gather
from calibframe.core.segments import Segments, sort_keys


class Censoring:
    """The censoring distribution of each group.

    Rows are taken one at a time in order of time, events before censorings. The product over
    tied censorings then telescopes to the usual Kaplan-Meier factor, so ties need no pooling.
    """

    def __init__(
        self, groups: Segments, time: Array, lost: Array, weight: Array, horizon: float
    ) -> None:
        self._groups = groups
        self._order = groups.argsort(sort_keys(time, last=lost))
        self._lost = np.flatnonzero(gather(lost, self._order))
        self._lost_groups = Segments(self._lost.searchsorted(groups.bounds))
        # Equal weights come as one broadcast value, which needs no ordering.
        self._weight = weight if weight.strides == (0,) else gather(weight, self._order)
        # For each row in time order, its place in a running total over the lost rows.
        self._steps = np.diff(self._lost, prepend=0, append=groups.n_rows)

        leaving = self._weight[self._lost]
        staying = np.maximum(self._after_each_loss(self._weight), 1e-15 * leaving)
        self._per_staying = 1 / staying
        self._hazard = leaving / (staying + leaving)
        #: Minus the log of the chance of being followed as long as this row was.
        self.exposure = self._in_row_order(self._accumulate(np.log1p(leaving / staying)))
        #: Zero for the lost, and for all of a group in which nobody reached the horizon.
        self.weights = np.exp(self.exposure)
        self.weights *= ~lost
        # The slack is for times that were stored in single precision.
        followed = (groups.max(time) >= horizon * (1 - 1e-7)) | (self._lost_groups.sizes == 0)
        if not followed.all():
            self.weights *= groups.spread(followed)

    def _after_each_loss(self, values: Array) -> Array:
        """For each lost row, the sum over the later rows of its group."""
        last = np.repeat(self._groups.ends - 1, self._lost_groups.sizes)
        if values.strides == (0,):
            return np.asarray(values[:1] * (last - self._lost))
        running = np.cumsum(values, axis=-1)
        return np.asarray(running[..., last] - running[..., self._lost])

    def _accumulate(self, jumps: Array) -> Array:
        """For each row, the sum of the jumps at the losses of its group up to itself."""
        running = np.zeros((*jumps.shape[:-1], len(self._lost) + 1))
        np.cumsum(jumps, axis=-1, out=running[..., 1:])
        total = np.repeat(running, self._steps, axis=-1)
        total -= self._groups.spread(running[..., self._lost_groups.starts])
        return total

    def _in_row_order(self, values: Array) -> Array:
        result = np.empty_like(values)
        result[..., self._order] = values
        return result

    def adjust(self, scores: Array) -> Array:
        """Add to weighted scores each row's effect on their sum through the estimated weights."""
        # Groups without an estimate hold NaN, which must not spread through running totals.
        ordered = np.nan_to_num(
            scores.take(self._order, axis=-1, mode="clip"), copy=False, posinf=0, neginf=0
        )
        later = self._after_each_loss(ordered) * self._per_staying
        effect = self._accumulate(-later * self._hazard)
        effect[..., self._lost] += later
        effect *= self._weight
        effect += ordered
        return self._in_row_order(effect)
