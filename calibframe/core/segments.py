"""Arithmetic on consecutive runs of an array, for all runs at once."""

from itertools import pairwise
from typing import Any

import numpy as np

from calibframe.core.arrays import Array, changes, running_total, stable_sort, times
from calibframe.core.cached import cached

_FEW_SEGMENTS = 8
_LONG = 20_000
_SIMILAR_OCTAVES = 8


class Segments:
    """A partition of the last axis into runs, any of which may be empty.

    Row-level arrays have shape ``(..., n_rows)`` and segment-level ones ``(..., len(self))``.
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
    def of_sizes(cls, sizes: Array) -> "Segments":
        bounds = np.zeros(len(sizes) + 1, dtype=np.intp)
        sizes.cumsum(out=bounds[1:])
        return cls(bounds)

    @classmethod
    def of_marks(cls, first: Array) -> "Segments":
        """Runs that each start at a marked row."""
        return cls(np.concatenate([first.nonzero()[0], [len(first)]]))

    @classmethod
    def of_codes(cls, codes: Array, n_codes: int, order: Array | None = None) -> "Segments":
        """The runs of codes that are sorted, or would be in this order."""
        bounds = np.zeros(n_codes + 1, dtype=np.intp)
        bounds[-1] = len(codes)
        if n_codes > 1:
            bounds[1:-1] = codes.searchsorted(
                np.arange(1, n_codes, dtype=codes.dtype), sorter=order
            )
        return cls(bounds)

    @classmethod
    def sorting(cls, codes: Array, n_codes: int) -> tuple[Array, "Segments"]:
        """The stable order of integers in ``[0, n_codes)``, and each one's run in that order."""
        if n_codes > 256:
            order, ordered = stable_sort(codes, n_codes)
            return order.astype(np.intp, copy=False), cls.of_codes(ordered, n_codes)
        # For single bytes this is a radix sort of one pass.
        codes = codes.astype(np.uint8)
        order = codes.argsort(kind="stable")
        return order, cls.of_codes(codes, n_codes, order)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached
    def ids(self) -> Array:
        """The segment of each row."""
        return np.arange(len(self)).repeat(self.sizes)

    @cached
    def _flat_starts(self) -> dict[int, Array]:
        """The starts in stacked rows that are laid end to end, by their total size."""
        return {}

    @cached
    def longest(self) -> int:
        return self.n_rows if len(self) == 1 else int(self.sizes.max(initial=0))

    def _reduce(self, ufunc: np.ufunc, values: Array, empty: Any, dtype: Any = None) -> Array:
        if values.ndim > 1 and values.size > _LONG and values.flags.c_contiguous:
            # Only in one dimension does reduceat let other threads run.
            if (starts := self._flat_starts.get(values.size)) is None:
                starts = (
                    np.arange(0, values.size, self.n_rows)[:, None] + self._filled_starts
                ).ravel()
                self._flat_starts[values.size] = starts
            reduced = ufunc.reduceat(values.ravel(), starts, 0, dtype)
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
            return np.asarray(values[..., :1] * self.sizes)
        return self._reduce(np.add, values, 0)

    def min(self, values: Array, empty: Any = np.inf) -> Array:
        return self._reduce(np.minimum, values, empty)

    def max(self, values: Array, empty: Any = -np.inf) -> Array:
        return self._reduce(np.maximum, values, empty)

    def spread(self, values: Array) -> Array:
        """Give each row its segment's value, in a shape that broadcasts against rows."""
        return values if len(self) == 1 else values.repeat(self.sizes, axis=-1)

    def cumsum(self, values: Array) -> Array:
        """Running totals of finite values."""
        if len(self) < 2 or not self.n_rows:
            return running_total(values)
        # One total runs through all segments, so none may be so large as to drown the next.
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
        """Read floats at positions of shape ``(..., len(self))``, kept within each segment."""
        if not self.n_rows:
            return np.full(positions.shape, np.nan)
        inside = np.minimum(np.maximum(positions, self.starts), self.ends - 1)
        return (
            values[inside]
            if self._filled is None
            else np.where(self._filled, values[inside], np.nan)
        )

    def hold(self, rows: Array) -> bool:
        """Whether each row names a row of its own segment."""
        before, after = self.min(rows, self.n_rows) < self.starts, self.max(rows, -1) >= self.ends
        return not np.count_nonzero(before | after)

    def masked(self, keep: Array) -> "Segments":
        """The same segments after rows are dropped."""
        return Segments.of_sizes(self.sum(keep))

    def runs(self, first: Array) -> "Segments":
        """Finer segments that start at the marked rows and at each segment's start."""
        first[self._filled_starts] = True
        return Segments.of_marks(first)

    def nesting(self, finer: "Segments") -> "Segments":
        """Group non-empty finer segments by the segment that holds them."""
        return Segments(finer.bounds.searchsorted(self.bounds))

    def rows_of(self, chosen: Array) -> tuple[Array, "Segments"]:
        """The rows of the chosen segments, in that order, and their new partition."""
        result = Segments.of_sizes(self.sizes[chosen])
        rows = np.arange(result.n_rows)
        rows += result.spread(self.starts[chosen] - result.starts)
        return rows, result

    def search(
        self, values: Array, targets: Array, side: Any = "left", ids: Array | None = None
    ) -> Array:
        """``searchsorted`` within segments; returns positions in the whole array.

        Targets have shape ``(..., len(self))``, unless ``ids`` gives the segment of each.
        """
        if len(self) == 1:
            return np.asarray(values.searchsorted(targets, side))
        if ids is None:
            if len(self) <= _FEW_SEGMENTS:
                found = np.empty(targets.shape, dtype=np.intp)
                for i, (start, end) in enumerate(pairwise(self.bounds.tolist())):
                    found[..., i] = start + values[start:end].searchsorted(targets[..., i], side)
                return found
            ids = np.arange(len(self))
        # Branch-free bisection of every segment at once.
        found = np.broadcast_to(self.starts[ids], targets.shape).copy()
        ends = self.ends[ids]
        before = np.less if side == "left" else np.less_equal
        for bit in reversed(range(self.longest.bit_length())):
            probe = found + ((1 << bit) - 1)
            found += ((probe < ends) & before(values.take(probe, mode="clip"), targets)) << bit
        return found

    def sort(self, keys: Array) -> Array:
        """Sort unsigned 64-bit keys within segments; may reuse their memory."""
        if self.longest * len(self) == self.n_rows:
            keys.reshape(len(self), self.longest).sort()
        elif self.n_rows < 64 * len(self):
            return np.asarray(keys[self.argsort(keys)])
        else:
            for start, end in pairwise(self.bounds.tolist()):
                keys[start:end].sort()
        return keys

    def argsort(self, keys: Array) -> Array:
        """The order that sorts unsigned 64-bit keys within segments."""
        if not self.n_rows:
            return np.empty(0, dtype=np.intp)
        # Sort (segment, leading bits of the key, row) as one integer, then mend near-ties.
        row_bits = self.n_rows.bit_length()
        key_bits = 64 - row_bits - (len(self) - 1).bit_length()
        packed = keys - keys.min()
        packed >>= np.uint64(max(int(packed.max()).bit_length() - key_bits, 0))
        if len(self) > 1:
            packed |= self.spread(np.arange(len(self), dtype=np.uint64) << np.uint64(key_bits))
        packed <<= np.uint64(row_bits)
        packed |= np.arange(self.n_rows, dtype=np.uint64)
        packed.sort()
        order: Array = (packed & np.uint64((1 << row_bits) - 1)).view(np.int64)
        packed >>= np.uint64(row_bits)
        tied = np.flatnonzero(packed[1:] == packed[:-1])
        wrong = packed[tied[keys[order[tied + 1]] < keys[order[tied]]]]
        if len(wrong):
            wrong = wrong[changes(wrong)]
            starts = packed.searchsorted(wrong, "left")
            runs = Segments.of_sizes(packed.searchsorted(wrong, "right") - starts)
            rows = np.arange(runs.n_rows) + runs.spread(starts - runs.starts)
            order[rows] = order[rows[np.lexsort((keys[order[rows]], runs.ids))]]
        return order


def sort_keys(values: Array, last: Array | None = None) -> Array:
    """Integers that order like non-negative floats; rows marked ``last`` follow their ties."""
    keys = np.ascontiguousarray(values).view(np.uint64) << np.uint64(1)
    if last is not None:
        keys |= last
    return keys
