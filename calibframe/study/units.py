"""Sums over the independent units of each group: clusters, or else single subjects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, batches, cached, sum_by, times
from calibframe.engine.groups import Groups


@dataclass(frozen=True)
class Units:
    """Named sums for each independent unit, ordered by group. ``count`` units share one entry."""

    groups: Groups
    sums: dict[str, list[Array]]
    count: Array | None = None
    #: What identifies a unit in another group or piece.
    labels: Array | None = None
    #: Each unit's sampling stratum, and the number of units in each stratum of the whole design.
    stratum: Array | None = None
    stratum_sizes: Array | None = None
    #: Totals for each group that were taken over subjects, not units.
    by_subject: Array | None = None

    def __getitem__(self, name: str) -> list[Array]:
        return self.sums[name]

    def total(self, values: Array) -> Array:
        return self.groups.sum(times(values, self.count))

    @property
    def number(self) -> Array:
        return self.groups.sizes if self.count is None else self.groups.sum(self.count)

    @cached
    def _strata(self) -> tuple[Array, Groups, Array, Array]:
        """Each unit's place among its group's strata; those; their units here, and in all."""
        assert self.stratum is not None
        assert self.stratum_sizes is not None
        codes, examples, strata = self.groups.distinct(self.stratum)
        here = sum_by(
            codes, np.ones(len(codes)) if self.count is None else self.count, strata.n_rows
        )
        return codes, strata, here, np.maximum(self.stratum_sizes[self.stratum[examples]], here)

    def centred(self, values: Array) -> Array:
        """Values whose squares add up to sum over strata of n / (n - 1) sum (x - mean)^2.

        The sum runs over all n units of a stratum, with 0 for the n - m that this group lacks.
        Removing the share 1 - sqrt(1 - m / n) of the mean of the m gives just that. A stratum of
        one unit is centred on the grand mean, which is 0.
        """
        if self.stratum is None:
            return values
        codes, strata, m, n = self._strata
        mean = sum_by(codes, times(values, self.count), strata.n_rows) / m
        removed = np.where(n > 1, 1 - np.sqrt(1 - m / n), 0) * mean
        return np.asarray(
            (values - removed.take(codes, -1)) * np.sqrt(n / np.maximum(n - 1, 1))[codes]
        )

    @property
    def dof(self) -> Array:
        """Units minus strata, as R's survey package counts them."""
        n_strata = 1 if self.stratum is None else self._strata[1].sizes
        return np.asarray(np.maximum(self.number - n_strata, 1))

    @property
    def free(self) -> Array:
        """The same, but a stratum costs nothing if this group lacks some of its units."""
        if self.stratum is None:
            return self.dof
        _, strata, m, n = self._strata
        return np.asarray(np.maximum(strata.sum(np.minimum(m, np.maximum(n - 1, 1))), 1))

    def batches(self, cost: int) -> Iterator["Units"]:
        """Runs of units that each list every group, for work that takes ``cost`` values a unit."""
        spans = list(batches(self.groups.n_rows, cost))
        if len(spans) < 2:
            yield self
            return
        for span in spans:
            groups = Groups(self.groups.bounds.clip(span.start, span.stop) - span.start)
            sums = {name: [x[..., span] for x in each] for name, each in self.sums.items()}
            yield Units(groups, sums, None if self.count is None else self.count[span])

    def minus(self, other: "Units") -> "Units":
        """Each unit's sums here less its sums there, where a unit may be absent from either."""

        def joined(name: str) -> Any:
            ours = getattr(self, name)
            return None if ours is None else np.append(ours, getattr(other, name))

        sums = {
            name: [np.append(a, -b) for a, b in zip(self[name], other[name], strict=True)]
            for name in self.sums
        }
        ids, labels = np.append(self.groups.ids, other.groups.ids), joined("labels")
        labels = np.arange(len(ids)) if labels is None else labels
        both = Units.gathered(
            ids, len(self.groups), labels, sums, count=joined("count"), stratum=joined("stratum")
        )
        return replace(both, stratum_sizes=self.stratum_sizes)

    @classmethod
    def gathered(
        cls, ids: Array, n_groups: int, labels: Array, sums: dict[str, list[Array]], **facts: Any
    ) -> "Units":
        """From entries in any order: add up those that have the same group and label."""
        order, groups = Groups.sorting(ids, n_groups)
        numbers, examples, groups = groups.distinct(labels[order])
        codes, examples = np.empty_like(numbers), order[examples]
        codes[order] = numbers
        kept = {name: each[examples] for name, each in facts.items() if each is not None}
        return Units(groups, summed(sums, codes, groups), labels=labels[examples], **kept)


@dataclass(frozen=True)
class Members:
    """The clusters behind merged rows: each holds a share of each row, and so of its values."""

    units: Units
    #: Sparse, as ``(units, rows)``.
    shares: Any

    def summed(self, values: dict[str, list[Array]]) -> Units:
        def by_unit(x: Array) -> Array:
            return self.shares @ x if x.ndim == 1 else np.array([by_unit(each) for each in x])

        sums = {name: list(map(by_unit, each)) for name, each in values.items()}
        return replace(self.units, sums=sums)


def summed(values: dict[str, list[Array]], codes: Array, units: Groups) -> dict[str, list[Array]]:
    return {name: [sum_by(codes, x, units.n_rows) for x in each] for name, each in values.items()}
