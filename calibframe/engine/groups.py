"""The one index of rows by group, and arithmetic on all its groups at once."""

from itertools import pairwise
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, cached, changes, times

_FEW_GROUPS = 8
_SIMILAR_OCTAVES = 8
# Up to here a lookup table of labels is quicker than sorting them.
_SLOTS_PER_ROW = 16


class Groups:
    """A partition of the last axis into consecutive runs, any of which may be empty.

    Values for rows have shape ``(..., n_rows)``, and values for groups ``(..., len(self))``. The
    same index serves for bins within a group, and for the clusters of each group.
    """

    def __init__(self, bounds: Array) -> None:
        self.bounds = bounds
        self.starts: Array = bounds[:-1]
        self.ends: Array = bounds[1:]
        self.sizes: Array = self.ends - self.starts
        self.n_rows = int(bounds[-1])
        self._filled = None if np.count_nonzero(self.sizes) == len(self.sizes) else self.sizes > 0
        self._filled_starts = self.starts if self._filled is None else self.starts[self._filled]

    @classmethod
    def of_sizes(cls, sizes: Array) -> "Groups":
        bounds = np.zeros(len(sizes) + 1, dtype=np.intp)
        sizes.cumsum(out=bounds[1:])
        return cls(bounds)

    @classmethod
    def equal(cls, n_groups: int, size: int) -> "Groups":
        return cls(np.arange(n_groups + 1) * size)

    @classmethod
    def of_marks(cls, first: Array) -> "Groups":
        """Runs that each start at a marked row."""
        return cls(np.concatenate([first.nonzero()[0], [len(first)]]))

    @classmethod
    def of_codes(cls, codes: Array, n_codes: int, order: Array | None = None) -> "Groups":
        """The runs of codes that are sorted, or would be in this order."""
        bounds = np.full(n_codes + 1, len(codes))
        bounds[0] = 0
        if n_codes > 1:
            bounds[1:-1] = codes.searchsorted(
                np.arange(1, n_codes, dtype=codes.dtype), sorter=order
            )
        return cls(bounds)

    @classmethod
    def sorting(cls, codes: Array, n_codes: int) -> tuple[Array, "Groups"]:
        """The stable order of integers in ``[0, n_codes)``, and each one's run in that order."""
        if n_codes > 256:
            order, ordered = stable_sort(codes, n_codes)
            return order, cls.of_codes(ordered, n_codes)
        # For single bytes this is a radix sort of one pass.
        codes = codes.astype(np.uint8)
        order = codes.argsort(kind="stable")
        return order, cls.of_codes(codes, n_codes, order)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached
    def ids(self) -> Array:
        """The group of each row."""
        return np.arange(len(self)).repeat(self.sizes)

    @property
    def places(self) -> Array:
        """Each row's position within its group."""
        return np.arange(self.n_rows) - self.spread(self.starts)

    @cached
    def longest(self) -> int:
        return int(self.sizes.max(initial=0))

    def _reduce(self, ufunc: np.ufunc, values: Array, empty: Any, dtype: Any = None) -> Array:
        if values.ndim > 1 and values.size > 20_000 and values.flags.c_contiguous:
            # Only in one dimension does reduceat let other threads run.
            starts = np.arange(0, values.size, self.n_rows)[:, None] + self._filled_starts
            reduced = ufunc.reduceat(values.ravel(), starts.ravel(), 0, dtype)
            reduced = reduced.reshape(*values.shape[:-1], -1)
        else:
            reduced = ufunc.reduceat(values, self._filled_starts, -1, dtype)
        if self._filled is None:
            return reduced
        result = np.full((*values.shape[:-1], len(self)), empty, dtype=reduced.dtype)
        result[..., self._filled] = reduced
        return result

    def sum(self, values: Array) -> Array:
        if values.dtype == bool:
            narrow = np.uint16 if self.longest < 1 << 16 else np.uint32
            return self._reduce(np.add, values.view(np.uint8), 0, narrow).astype(np.int64)
        if values.size and values.strides[-1] == 0:
            return values[..., :1] * self.sizes
        return self._reduce(np.add, values, 0)

    def min(self, values: Array, empty: Any = np.inf) -> Array:
        return self._reduce(np.minimum, values, empty)

    def max(self, values: Array, empty: Any = -np.inf) -> Array:
        return self._reduce(np.maximum, values, empty)

    def ranges_by_class(self, p: Array, y: Array) -> tuple[Array, Array]:
        """The least and the greatest positive ``p``, each as (unmarked rows, rows marked ``y``)."""
        # With the class in the sign bit, marked rows come last if unsigned, and first if signed.
        keys = np.multiply(y, np.uint64(1 << 63))
        keys |= np.ascontiguousarray(p).view(np.uint64)
        signed = keys.view(np.int64)
        lowest = np.array([self.min(keys, 0).view(float), -self.min(signed, 0).view(float)])
        highest = np.array([self.max(signed, 0).view(float), -self.max(keys, 0).view(float)])
        return np.where(lowest > 0, lowest, np.inf), np.where(highest > 0, highest, -np.inf)

    def spread(self, values: Array) -> Array:
        """Give each row its group's value, in a shape that broadcasts against rows."""
        return values if len(self) == 1 else values.repeat(self.sizes, axis=-1)

    def cumsum(self, values: Array) -> Array:
        """Running totals of finite values."""
        if len(self) < 2 or not self.n_rows:
            return running_total(values)
        # One total runs through all groups, so none may be so large as to drown the next.
        scale = None
        if values.dtype.kind == "f":
            octaves = np.frexp(self.sum(np.abs(values)))[1].clip(-1000, 1000)
            if np.ptp(octaves) > _SIMILAR_OCTAVES:
                scale = self.spread(np.ldexp(1.0, octaves))
        running = running_total(values if scale is None else values / scale)
        before = running[..., np.maximum(self.starts - 1, 0)]
        running -= self.spread(np.where(self.starts > 0, before, 0))
        return times(running, scale)

    def pick(self, values: Array, positions: Array) -> Array:
        """Read floats at positions of shape ``(..., len(self))``, kept within each group."""
        if not self.n_rows:
            return np.full(positions.shape, np.nan)
        found = values[np.minimum(np.maximum(positions, self.starts), self.ends - 1)]
        return found if self._filled is None else np.where(self._filled, found, np.nan)

    def masked(self, keep: Array) -> "Groups":
        """The same groups after rows are dropped."""
        return Groups.of_sizes(self.sum(keep))

    def runs(self, first: Array) -> "Groups":
        """Finer groups that start at the marked rows and at each group's start."""
        first[self._filled_starts] = True
        return Groups.of_marks(first)

    def nesting(self, finer: "Groups") -> "Groups":
        """Gather non-empty finer groups by the group that holds them."""
        return Groups(finer.bounds.searchsorted(self.bounds))

    def rows_of(self, chosen: Array) -> tuple[Array, "Groups"]:
        """The rows of the chosen groups, in that order, and their new partition."""
        result = Groups.of_sizes(self.sizes[chosen])
        index = np.arange(result.n_rows)
        index += result.spread(self.starts[chosen] - result.starts)
        return index, result

    def search(
        self, values: Array, targets: Array, side: Any = "left", ids: Array | None = None
    ) -> Array:
        """``searchsorted`` within groups; returns positions in the whole array.

        Targets broadcast to ``(..., len(self))``, unless ``ids`` gives the group of each.
        """
        if len(self) == 1:
            return values.searchsorted(targets, side)
        if ids is None:
            targets = np.broadcast_to(targets, (*targets.shape[:-1], len(self)))
            if 0 < len(self) <= _FEW_GROUPS:
                spans = enumerate(pairwise(self.bounds.tolist()))
                each = [a + values[a:b].searchsorted(targets[..., i], side) for i, (a, b) in spans]
                return np.stack(each, axis=-1)
            ids = np.arange(len(self))
        # Branch-free bisection of every group at once.
        found, ends = np.broadcast_to(self.starts[ids], targets.shape).copy(), self.ends[ids]
        before = np.less if side == "left" else np.less_equal
        for bit in reversed(range(self.longest.bit_length())):
            probe = found + ((1 << bit) - 1)
            found += ((probe < ends) & before(values.take(probe, mode="clip"), targets)) << bit
        return found

    def distinct(self, labels: Array) -> tuple[Array, Array, "Groups"]:
        """Number each group's distinct labels, which are integers from 0.

        Gives each row's number, a row for each number, and the numbers of each group.
        """
        n_rows, span = len(labels), int(labels.max(initial=0)) + 1
        if span * max(len(self), 1) >= 1 << 62:
            return self.distinct(np.unique(labels, return_inverse=True)[1])

        def pairs() -> Array:
            return self.spread(np.arange(len(self)) * span) + labels

        if span <= _SLOTS_PER_ROW * n_rows:
            # Many labels seldom cross groups, and then they alone tell the pairs apart.
            few = span * len(self) <= n_rows
            keys, index = pairs() if few else labels, np.arange(n_rows, dtype=_index(n_rows))
            table = np.empty(n_rows if few else span, index.dtype)
            table[keys] = index
            leaders = table.take(keys)
            strays = (self.min(leaders, n_rows) < self.starts) | (
                self.max(leaders, -1) >= self.ends
            )
            if few or not strays.any():
                examples = np.flatnonzero(leaders == index)
                numbers = np.empty(n_rows, index.dtype)
                numbers[examples] = np.arange(len(examples))
                return numbers.take(leaders), examples, Groups(examples.searchsorted(self.bounds))
        order, keys = stable_sort(pairs(), span * len(self))
        first, numbers = changes(keys), np.empty(n_rows, _index(n_rows))
        numbers[order] = running_total(first) - 1
        return numbers, order.compress(first), self.masked(first)


def _index(length: int) -> Any:
    return np.int32 if length < 1 << 30 else np.int64


def running_total(values: Array) -> Array:
    if values.dtype == bool:
        counts = values.astype(_index(values.shape[-1]))
        return counts.cumsum(-1, counts.dtype, out=counts)
    return values.cumsum(-1)


def stable_sort(codes: Array, n_codes: int) -> tuple[Array, Array]:
    """The stable order of integers in ``[0, n_codes)``, and the sorted integers."""
    row_bits = max(len(codes) - 1, 1).bit_length()
    bits = row_bits + max(n_codes - 1, 1).bit_length()
    if bits > 63:
        order = np.argsort(codes, kind="stable")
        return order, codes[order]
    # A SIMD sort of each code packed with its row number beats any argsort.
    packed: Array = codes.astype(np.uint32 if bits <= 32 else np.int64)
    packed <<= row_bits
    packed |= np.arange(len(codes), dtype=packed.dtype)
    packed.sort()
    order = (packed & ((1 << row_bits) - 1)).astype(np.intp, copy=False)
    packed >>= row_bits
    return order, packed
