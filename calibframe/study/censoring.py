"""Inverse probability of censoring weights, from a Kaplan-Meier curve of being followed.

Gerds and Schumacher (2006), Biometrical Journal 48, 1029-1040.
"""

import numpy as np

from calibframe.engine.arrays import Array, is_sorted, sum_by
from calibframe.engine.groups import Groups, running_total
from calibframe.engine.sorting import argsort


class Censoring:
    """The censoring distribution within each stratum; strata are numbered from 0.

    A stratum's follow-up is cut into spells: one from the start, and one from each loss. Losses are
    taken one at a time, after any events at that time. The product over tied losses then
    telescopes to the usual Kaplan-Meier factor, so ties need no pooling.
    """

    def __init__(self, stratum: Array, time: Array, lost: Array, weight: Array) -> None:
        n_losses = np.bincount(stratum.compress(lost), minlength=stratum.max(initial=0) + 1)
        self._spells, self._weight = Groups.of_sizes(n_losses + 1), weight
        self._spell, lost_rows = _last_spells(stratum, time, lost, self._spells)
        # In a table of two entries for each spell, the second is for the loss that began it.
        self._entry = self._spell.astype(np.intp)
        self._entry[lost_rows] += self._spells.n_rows
        leaving = np.zeros(self._spells.n_rows)
        leaving[self._spell[lost_rows]] = weight[lost_rows]
        staying = np.maximum(self._from_each_spell(weight) - leaving, 1e-15 * leaving)
        self._per_staying = 1 / np.maximum(staying, 1e-300)
        self._hazard = leaving / np.maximum(staying + leaving, 1e-300)
        self._log_weight = self._spells.cumsum(np.log1p(leaving * self._per_staying))
        known = np.exp(self._log_weight)
        #: Zero for the lost.
        self.weights = self._by_row(known, np.zeros(len(known)))

    def steps(self, per_e_fold: int, most: int) -> Array:
        """For each row, the step that its weight has reached on a log scale."""
        return np.asarray(
            np.minimum(per_e_fold * self._log_weight, most).astype(np.int32).take(self._spell)
        )

    def _from_each_spell(self, values: Array) -> Array:
        """The sum over the rows that end in a spell, or in a later one of its group."""
        # Groups without an estimate hold NaN, which must not spread through running totals.
        sums = np.nan_to_num(sum_by(self._spell, values, self._spells.n_rows), posinf=0, neginf=0)
        running = self._spells.cumsum(sums)
        return np.asarray(sums - running + self._spells.spread(running[..., self._spells.ends - 1]))

    def _by_row(self, followed: Array, lost: Array) -> Array:
        return np.concatenate([followed, lost], axis=-1).take(self._entry, axis=-1)

    def effect(self, scores: Array) -> Array:
        """Each row's effect, through the estimated weights, on the sum of the weighted scores.

        That is the integral of the mean later score over the row's censoring martingale.
        """
        later = self._from_each_spell(scores) * self._per_staying
        compensator = self._spells.cumsum(later * self._hazard)
        return self._weight * self._by_row(-compensator, later - compensator)


def _last_spells(stratum: Array, time: Array, lost: Array, spells: Groups) -> tuple[Array, Array]:
    """The spell in which each row's follow-up ends; also the rows that were lost."""
    spell = (spells.ends - 1).astype(np.int32).take(stratum)
    early = np.flatnonzero(time <= time.compress(lost).max(initial=0))
    if is_sorted(codes := stratum.take(early)):
        strata = Groups.of_codes(codes, len(spells))
    else:
        order, strata = Groups.sorting(codes, len(spells))
        early = early.take(order)
    early = early.take(argsort(strata, time.take(early), last=lost.take(early)))
    is_lost = lost.take(early)
    spell[early] = running_total(is_lost) + strata.spread(np.arange(len(spells)))
    return spell, early.compress(is_lost)
