"""Results that differ in one key only, and so can be set against each other."""

from dataclasses import dataclass

import numpy as np

from calibframe.core.arrays import Array
from calibframe.core.cached import cached
from calibframe.core.segments import Segments


@dataclass(frozen=True, eq=False)
class Families:
    #: For each result, a number shared by those that agree in all the other keys.
    ids: Array
    is_reference: Array

    @cached
    def references(self) -> Array:
        """For each result, its family's reference; -1 if there is none."""
        found = np.full(self.ids.max(initial=0) + 1, -1)
        found[self.ids[self.is_reference]] = np.flatnonzero(self.is_reference)
        return np.asarray(found[self.ids])

    @cached
    def _members(self) -> tuple[Array, Segments]:
        return Segments.sorting(self.ids, int(self.ids.max(initial=0)) + 1)

    def others(self, results: Array) -> tuple[Array, Segments]:
        """The other members of each result's family, one run after another."""
        order, families = self._members
        places, by_result = families.rows_of(self.ids[results])
        is_other = order[places] != results[by_result.ids]
        return order[places][is_other], by_result.masked(is_other)

    def take(self, results: Array) -> "Families":
        return Families(self.ids[results], self.is_reference[results])
