"""Sums over the independent units of each group: clusters, or else single trials."""

from dataclasses import dataclass

import numpy as np

from calibframe.core.arrays import Array, changes, stable_sort, times
from calibframe.core.segments import Segments


@dataclass(frozen=True)
class Units:
    """Values for each unit, ordered by group. ``count`` units share one entry."""

    groups: Segments
    values: list[Array]
    count: Array | None = None
    labels: Array | None = None

    def total(self, values: Array) -> Array:
        return self.groups.sum(times(values, self.count))

    @property
    def number(self) -> Array:
        return self.groups.sizes if self.count is None else self.groups.sum(self.count)


class Clusters:
    """The distinct (group, cluster) pairs among rows that are ordered by group."""

    def __init__(self, groups: Segments, labels: Array) -> None:
        span = int(labels.max(initial=0)) + 1
        dense = labels
        if span * max(len(groups), 1) >= 1 << 62:
            distinct, dense = np.unique(labels, return_inverse=True)
            span = len(distinct)
        pairs = dense if len(groups) == 1 else dense + groups.spread(np.arange(len(groups)) * span)
        order, pairs = stable_sort(pairs, span * len(groups))
        first = changes(pairs)
        self._labels, self._order, self._first = labels, order, first
        self.groups = groups.masked(first)
        position = first.astype(np.intp)
        position[:1] = 0
        #: The unit of each row.
        self.codes = np.empty(len(labels), dtype=np.intp)
        self.codes[order.astype(np.intp, copy=False)] = position.cumsum(out=position)

    @property
    def labels(self) -> Array:
        return np.asarray(self._labels[self._order[self._first]])

    def sum(self, values: Array) -> Array:
        n_units = self.groups.n_rows
        if values.ndim == 1:
            return np.bincount(self.codes, values, n_units).astype(float, copy=False)
        return np.stack([self.sum(each) for each in values])
