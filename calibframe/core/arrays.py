"""Type aliases and small array helpers."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Fields: TypeAlias = dict[str, Array]
Rows: TypeAlias = Array | slice

# Large enough that threads seldom wait for the interpreter, small enough to stay in cache.
BLOCK_ROWS = 1 << 18
# The relative error that a few steps of arithmetic can leave, as in 1 - 0.999.
_ROUNDING = 1e-12


def times(values: Array, factor: Array | None) -> Array:
    """Multiply by an optional factor; ``None`` stands for ones."""
    return values if factor is None else values * factor


def product(first: Array | None, second: Array | None) -> Array | None:
    """Multiply two optional factors."""
    return second if first is None else times(first, second)


def constant(value: Any, length: int) -> Array:
    """One value as a read-only array that takes no memory."""
    single = np.float64(value) if isinstance(value, float) else value
    return np.ndarray(length, single.dtype, single, strides=(0,))


def index_type(length: int) -> Any:
    return np.int32 if length < 1 << 30 else np.int64


def gather(values: Array, rows: Rows) -> Array:
    """``values[rows]``, by the quickest call for their layout."""
    if isinstance(rows, slice) or not values.flags.c_contiguous:
        return np.asarray(values[rows])
    return values.take(rows)


def logit(p: Array) -> Array:
    return np.asarray(np.log(p / (1 - p)))


def expit(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def around(cut_offs: Any, precision: Any = float) -> tuple[Array, Array]:
    """The least and greatest numbers that equal each cut-off but for rounding in this precision."""
    given = cut_offs.astype(precision).astype(float)
    slack = np.abs(given) * max(float(np.finfo(precision).eps), _ROUNDING)
    return given - slack, given + slack


def is_sorted(values: Array) -> bool:
    return not np.count_nonzero(values[1:] < values[:-1])


def changes(values: Array) -> Array:
    """Mark the first element of each run of equal values."""
    first = np.empty(len(values), dtype=bool)
    first[:1] = True
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def rises(ordered: Array) -> Array:
    """Mark the first of each run of sorted values that are equal but for rounding."""
    first = np.ones(len(ordered), dtype=bool)
    np.greater(ordered[1:], ordered[:-1] * (1 + _ROUNDING), out=first[1:])
    return first


def running_total(values: Array) -> Array:
    """``cumsum`` along the last axis. NumPy's waits for each float addition before the next."""
    if values.dtype == bool:
        counts = values.astype(index_type(values.shape[-1]))
        return np.asarray(counts.cumsum(-1, counts.dtype, out=counts))
    if values.dtype != np.float64 or values.shape[-1] < 1000:
        return values.cumsum(axis=-1)
    # As complex numbers, the even and the odd places are added up side by side.
    even, total = values.shape[-1] & ~1, np.empty(values.shape)
    lanes = np.ascontiguousarray(values[..., :even]).view(complex).cumsum(axis=-1).view(float)
    total[..., 0] = values[..., 0]
    np.add(lanes[..., 1:], lanes[..., :-1], out=total[..., 1:even])
    total[..., even:] = total[..., even - 1 : even] + values[..., even:]
    return total


def matrix_product(first: Array, second: Array) -> Array:
    """Multiply along the first two axes, without the threads that BLAS would start."""
    return np.asarray(np.einsum("ij...,jk...->ik...", first, second))


def batches(n_items: int, rows_each: int) -> Iterator[slice]:
    """Slice items that each cost ``rows_each`` rows into batches of about half a block."""
    size = max(1, BLOCK_ROWS // 2 // max(rows_each, 1))
    for start in range(0, n_items, size):
        yield slice(start, min(start + size, n_items))


def scramble(values: Array) -> Array:
    """Hash 64-bit values (the SplitMix64 finalizer), so that sums of them identify sets."""
    bits = values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return np.asarray(bits ^ (bits >> np.uint64(31)))


def stable_sort(codes: Array, n_codes: int) -> tuple[Array, Array]:
    """Return the stable order of integers in ``[0, n_codes)``, and the sorted integers."""
    row_bits = max(len(codes) - 1, 1).bit_length()
    bits = row_bits + max(n_codes - 1, 1).bit_length()
    if bits > 63:
        order = np.argsort(codes, kind="stable")
        return order, codes[order]
    # A SIMD sort of each code packed with its row number beats any argsort.
    dtype = np.uint32 if bits <= 32 else np.int64
    packed: Array = codes.astype(dtype)
    packed <<= row_bits
    order = np.arange(len(codes), dtype=dtype)
    packed |= order
    packed.sort()
    np.bitwise_and(packed, (1 << row_bits) - 1, out=order)
    packed >>= row_bits
    return order, packed
