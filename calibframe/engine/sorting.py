"""Sorting non-negative floats within groups, as integers."""

from itertools import pairwise

import numpy as np

from calibframe.engine.arrays import Array, changes
from calibframe.engine.groups import Groups


def _keys(values: Array, last: Array | None) -> Array:
    keys = np.ascontiguousarray(values).view(np.uint64) << np.uint64(1)
    if last is not None:
        keys |= last
    return keys


def sort(groups: Groups, values: Array, last: Array | None = None) -> tuple[Array, Array]:
    """The sorted values, and their marks. Rows marked ``last`` follow their ties."""
    keys = _keys(values, last)
    if groups.longest * len(groups) == groups.n_rows:
        keys.reshape(len(groups), groups.longest).sort()
    elif groups.n_rows < 64 * len(groups):
        keys = keys[argsort(groups, values, last)]
    else:
        for start, end in pairwise(groups.bounds.tolist()):
            keys[start:end].sort()
    marks = (keys.astype(np.uint8) & 1).view(bool)
    keys >>= np.uint64(1)
    return keys.view(float), marks


def argsort(groups: Groups, values: Array, last: Array | None = None) -> Array:
    """The order in which ``sort`` puts the rows."""
    if not groups.n_rows:
        return np.empty(0, dtype=np.intp)
    # Sort (group, leading bits of the key, row) as one integer, then mend near-ties.
    keys, row_bits = _keys(values, last), groups.n_rows.bit_length()
    key_bits = 64 - row_bits - (len(groups) - 1).bit_length()
    packed = keys - keys.min()
    packed >>= np.uint64(max(int(packed.max()).bit_length() - key_bits, 0))
    if len(groups) > 1:
        packed |= groups.spread(np.arange(len(groups), dtype=np.uint64) << np.uint64(key_bits))
    packed <<= np.uint64(row_bits)
    packed |= np.arange(groups.n_rows, dtype=np.uint64)
    packed.sort()
    order: Array = (packed & np.uint64((1 << row_bits) - 1)).view(np.int64)
    packed >>= np.uint64(row_bits)
    tied = np.flatnonzero(packed[1:] == packed[:-1])
    wrong = packed[tied[keys[order[tied + 1]] < keys[order[tied]]]]
    if len(wrong):
        wrong = wrong[changes(wrong)]
        starts = packed.searchsorted(wrong, "left")
        runs = Groups.of_sizes(packed.searchsorted(wrong, "right") - starts)
        rows = runs.places + runs.spread(starts)
        order[rows] = order[rows[np.lexsort((keys[order[rows]], runs.ids))]]
    return order


def distinct_first(points: Array) -> Array:
    """Sort each column of points and drop its repeats, padding its tail with NaN."""
    points.sort(axis=0)
    points[1:][points[1:] - points[:-1] <= 1e-12 * np.abs(points[1:])] = np.nan
    points.sort(axis=0)
    return points[: max(np.count_nonzero(np.isfinite(points).any(axis=1)), 1)]
