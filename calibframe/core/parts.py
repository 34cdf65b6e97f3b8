"""Data held in pieces, and totals over them.

A statistic that is a sum asks only for totals, so it runs unchanged on one block, on a large
group split between threads, and on dask partitions.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

import numpy as np

from calibframe.core.arrays import Fields
from calibframe.core.parallel import advance, parallel_map
from calibframe.core.units import Units

T = TypeVar("T")
U = TypeVar("U")


def combine(pieces: Sequence[Fields]) -> Fields:
    """Merge totals: names that start with ``min_`` or ``max_`` take extremes, others add."""
    if len(pieces) == 1:
        return pieces[0]
    merge = {"min_": np.minimum, "max_": np.maximum}
    return {
        name: reduce(merge.get(name[:4], np.add), (piece[name] for piece in pieces))
        for name in pieces[0]
    }


class Parts(Generic[T]):
    """Pieces in memory. Each lists every group, and no cluster is divided between them."""

    #: Whether a cluster's rows may lie in several pieces, so that its sums need their labels.
    divides_clusters = False

    def __init__(self, items: Sequence[Any], pending: Callable[[Any], T] = lambda x: x) -> None:
        self.items = items
        self._pending = pending

    def map(self, function: Callable[[T], U], keep: bool = True) -> "Parts[U]":
        """Transform each piece; unless ``keep``, afresh at each use, which saves memory."""
        pending = self._pending
        if len(self.items) == 1:
            return Parts([function(pending(self.items[0]))])
        if keep:
            return Parts(parallel_map(lambda item: function(pending(item)), self.items))
        return Parts(self.items, lambda item: function(pending(item)))

    def total(self, function: Callable[[T], Fields]) -> Fields:
        advance(0)
        return combine(self.map(function).items)

    def whole_clusters(self: "Parts[Units]") -> "Parts[Units]":
        """Merge the sums of clusters that were divided between pieces."""
        return self

    @property
    def whole(self) -> T:
        """The only piece, for statistics that need every row of a group at once."""
        (item,) = self.items
        return self._pending(item)
