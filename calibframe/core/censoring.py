"""Inverse Kaplan-Meier weights for subjects lost before the horizon."""

import numpy as np

from calibframe.core.arrays import Array, gather, index_type, running_total
from calibframe.core.buckets import Buckets
from calibframe.core.segments import Segments, sort_keys


class Censoring:
    """The censoring distribution of each group.

    A group's follow-up is cut into spells: one from the start, and one from each loss. Losses are
    taken one at a time, after any events at that time. The product over tied losses then
    telescopes to the usual Kaplan-Meier factor, so ties need no pooling.
    """

    def __init__(
        self, groups: Segments, time: Array, lost: Array, weight: Array, horizon: float
    ) -> None:
        self._spells = Segments.of_sizes(groups.sum(lost) + 1)
        spell, lost_rows = _spells_of_rows(groups, time, lost, self._spells)
        self._rows, self._weight = Buckets(spell, self._spells.n_rows), weight
        # In a table of two entries for each spell, the second is for the loss that began it.
        self._entry = spell.astype(np.intp)
        self._entry[lost_rows] += self._spells.n_rows

        leaving = np.zeros(self._spells.n_rows)
        leaving[spell[lost_rows]] = weight[lost_rows]
        staying = np.maximum(self._from_each_spell(weight) - leaving, 1e-15 * leaving)
        self._per_staying = 1 / np.maximum(staying, 1e-300)
        self._hazard = leaving / np.maximum(staying + leaving, 1e-300)
        self._exposure = self._spells.cumsum(np.log1p(leaving * self._per_staying))
        followed = (groups.max(time) >= horizon) | (self._spells.sizes == 1)
        known = np.exp(self._exposure) * self._spells.spread(followed)
        #: Zero for the lost, and for all of a group in which nobody reached the horizon.
        self.weights = self._by_row(known, np.zeros(len(known)))

    def strata(self, per_e_fold: int, most: int) -> Array:
        """For each row, the step that its weight has reached on a log scale."""
        steps = np.minimum(per_e_fold * self._exposure, most).astype(np.int32)
        return self._by_row(steps, steps)

    def _from_each_spell(self, values: Array) -> Array:
        """The sum over the rows of a spell and of its group's later ones."""
        # Groups without an estimate hold NaN, which must not spread through running totals.
        sums = np.nan_to_num(self._rows.sum(values), copy=False, posinf=0, neginf=0)
        running = self._spells.cumsum(sums)
        sums -= running
        sums += self._spells.spread(running[..., self._spells.ends - 1])
        return sums

    def _by_row(self, followed: Array, lost: Array) -> Array:
        return np.concatenate([followed, lost], axis=-1).take(self._entry, axis=-1)

    def adjust(self, scores: Array) -> Array:
        """Add to weighted scores each row's effect on their sum through the estimated weights."""
        later = self._from_each_spell(scores)
        later *= self._per_staying
        at_risk = self._spells.cumsum(later * -self._hazard)
        effect = self._by_row(at_risk, at_risk + later)
        effect *= self._weight
        effect += scores
        return effect


def _spells_of_rows(
    groups: Segments, time: Array, lost: Array, spells: Segments
) -> tuple[Array, Array]:
    """The spell in which each row's follow-up ends; also the rows that were lost."""
    index = index_type(groups.n_rows + len(groups))
    ends_early = time <= (time * lost).max(initial=0)
    spell = (spells.ends - 1).astype(index).repeat(groups.sizes)
    early, by_group = ends_early.nonzero()[0], groups.masked(ends_early)
    early = early.take(by_group.argsort(sort_keys(gather(time, early), last=gather(lost, early))))
    is_lost = gather(lost, early)
    numbers = running_total(is_lost).astype(index, copy=False)
    numbers += by_group.spread(np.arange(len(groups), dtype=index))
    spell[early] = numbers
    return spell, early.compress(is_lost)
