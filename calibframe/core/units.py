"""Sums over the independent units of each group: clusters, or else single trials."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from calibframe.core.arrays import Array, changes, stable_sort, times
from calibframe.core.cached import cached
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
        pairs = dense if len(groups) == 1 else groups.spread(np.arange(len(groups)) * span) + dense
        order, pairs = stable_sort(pairs, span * len(groups))
        first = changes(pairs)
        self._labels = labels
        self.groups = groups.masked(first)
        position = first.astype(np.int32 if len(labels) < 1 << 30 else np.int64)
        position[:1] = 0
        #: The unit of each row.
        self.codes = np.empty_like(position)
        self.codes[order.astype(np.intp, copy=False)] = position.cumsum(
            dtype=position.dtype, out=position
        )

    @cached
    def examples(self) -> Array:
        """One row of each unit."""
        rows = np.empty(self.groups.n_rows, dtype=np.intp)
        rows[self.codes] = np.arange(len(self.codes))
        return rows

    @property
    def labels(self) -> Array:
        return np.asarray(self._labels[self.examples])

    @cached
    def _membership(self) -> Any:
        n_rows = len(self.codes)
        columns = np.ones(n_rows), self.codes, np.arange(n_rows + 1, dtype=self.codes.dtype)
        return scipy.sparse.csc_array(columns, shape=(self.groups.n_rows, n_rows))

    @cached
    def _sizes(self) -> Array:
        return self.sum(np.ones(len(self.codes)))

    def sum(self, values: Array) -> Array:
        if values.ndim == 1 and len(values) and values.strides == (0,):
            return np.asarray(values[0] * self._sizes)
        # Unlike bincount, a sparse product lets other threads run.
        return np.ascontiguousarray((self._membership @ values.T).T)
