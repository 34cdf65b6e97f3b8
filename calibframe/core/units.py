"""Sums over the independent units of each group: clusters, or else single trials."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from calibframe.core.arrays import (
    Array,
    batches,
    changes,
    index_type,
    running_total,
    stable_sort,
    times,
)
from calibframe.core.buckets import Buckets
from calibframe.core.cached import cached
from calibframe.core.segments import Segments

# Up to here a lookup table of labels is quicker than sorting them.
_SLOTS_PER_ROW = 16


@dataclass(frozen=True)
class Units:
    """Values for each unit, ordered by group. ``count`` units share one entry."""

    groups: Segments
    values: list[Array]
    count: Array | None = None
    labels: Array | None = None

    def total(self, values: Array) -> Array:
        return self.groups.sum(times(values, self.count))

    def batches(self, cost: int) -> Iterator["Units"]:
        """Runs of units that each list every group, for work that takes ``cost`` values a unit."""
        spans = list(batches(self.groups.n_rows, cost))
        if len(spans) < 2:
            yield self
            return
        for span in spans:
            groups = Segments(self.groups.bounds.clip(span.start, span.stop) - span.start)
            count = None if self.count is None else self.count[span]
            yield Units(groups, [each[..., span] for each in self.values], count)

    @property
    def number(self) -> Array:
        return self.groups.sizes if self.count is None else self.groups.sum(self.count)


class Clusters(Buckets):
    """The distinct (group, cluster) pairs among rows that are ordered by group."""

    def __init__(self, groups: Segments, labels: Array) -> None:
        self._labels = labels
        codes, self.groups = _number_pairs(groups, labels)
        super().__init__(codes, self.groups.n_rows)

    @cached
    def examples(self) -> Array:
        """One row of each unit."""
        rows = np.empty(self.groups.n_rows, dtype=np.intp)
        rows[self.codes.astype(np.intp)] = np.arange(len(self.codes))
        return rows

    @property
    def labels(self) -> Array:
        return np.asarray(self._labels[self.examples])


def _number_pairs(groups: Segments, labels: Array) -> tuple[Array, Segments]:
    n_rows, span = len(labels), int(labels.max(initial=0)) + 1
    index = index_type(n_rows)
    if span <= _SLOTS_PER_ROW * n_rows:
        # Many clusters seldom cross groups, and then their labels alone tell them apart.
        few = span * len(groups) <= n_rows
        keys = _pairs(groups, labels, span) if few else labels
        rows, table = np.arange(n_rows, dtype=index), np.empty(n_rows if few else span, index)
        table[keys] = rows
        leaders = table.take(keys)
        if few or groups.hold(leaders):
            leads = leaders == rows
            return _numbered(leads).take(leaders), groups.masked(leads)
    if span * max(len(groups), 1) >= 1 << 62:
        distinct, labels = np.unique(labels, return_inverse=True)
        span = len(distinct)
    order, keys = stable_sort(_pairs(groups, labels, span), span * len(groups))
    leads, codes = changes(keys), np.empty(n_rows, index)
    codes[order.astype(np.intp, copy=False)] = _numbered(leads)
    return codes, groups.masked(leads)


def _pairs(groups: Segments, labels: Array, span: int) -> Array:
    return labels if len(groups) == 1 else groups.spread(np.arange(len(groups)) * span) + labels


def _numbered(marked: Array) -> Array:
    """Count marked rows from 0; the rows after one share its number."""
    numbers = running_total(marked)
    numbers -= 1
    return numbers
