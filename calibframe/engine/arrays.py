"""Type aliases and small array helpers."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import scipy
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Fields: TypeAlias = dict[str, Array]
Index: TypeAlias = Array | slice
T = TypeVar("T")

# Large enough that threads seldom wait for the interpreter, small enough to stay in cache.
BLOCK_ROWS = 1 << 18
# The relative error that a few steps of arithmetic can leave, as in 1 - 0.999.
_ROUNDING = 1e-12


class cached(Generic[T]):
    """Python 3.11's ``cached_property`` holds one lock for all instances, which stalls threads."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


def times(values: Array, *factors: Array | None) -> Array:
    """Multiply by optional factors; ``None`` stands for ones."""
    for factor in factors:
        values = values if factor is None else values * factor
    return values


def constant(value: Any, length: int) -> Array:
    """One value as a read-only array that takes no memory."""
    single = np.float64(value) if isinstance(value, float) else value
    return np.ndarray(length, single.dtype, single, strides=(0,))


def gather(values: Array, index: Index) -> Array:
    """``values[index]``, by the quickest call for their layout."""
    is_plain = isinstance(index, slice) or not values.flags.c_contiguous
    return values[index] if is_plain else values.take(index)  # type: ignore[arg-type]


def take(columns: Fields, index: Index) -> Fields:
    return {name: gather(values, index) for name, values in columns.items()}


def sum_by(codes: Array, values: Array, n_codes: int) -> Array:
    """Add up the last axis by a code for each row."""
    if values.ndim > 1:
        return np.array([sum_by(codes, each, n_codes) for each in values])
    if len(values) < 20_000:
        return np.bincount(codes, values, n_codes).astype(float, copy=False)
    # A sparse row adds up its repeated entries as it is made dense, and lets other threads run.
    row = values.astype(float, copy=False), codes, np.array([0, len(codes)], codes.dtype)
    return np.asarray(scipy.sparse.csr_array(row, (1, n_codes)).toarray()[0])


def logit(p: Any) -> Array:
    return np.asarray(np.log(p / (1 - p)))


def expit(x: Any) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def clipped(p: Array, clip: float | None) -> Array:
    return p if clip is None else np.clip(p, clip, 1 - clip)


def around(cut_offs: Any, precision: Any = float) -> tuple[Array, Array]:
    """The least and greatest numbers that equal each cut-off but for rounding in this precision."""
    given = cut_offs.astype(precision).astype(float)
    slack = np.abs(np.nan_to_num(given, posinf=0)) * max(float(np.finfo(precision).eps), _ROUNDING)
    return given - slack, given + slack


def is_sorted(values: Array) -> bool:
    return not np.count_nonzero(values[1:] < values[:-1])


def changes(values: Array) -> Array:
    """Mark the first of each run of equal values."""
    first = np.ones(len(values), dtype=bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def rises(ordered: Array) -> Array:
    """Mark the first of each run of sorted values that are equal but for rounding."""
    first = np.ones(len(ordered), dtype=bool)
    np.greater(ordered[1:], ordered[:-1] + np.abs(ordered[:-1]) * _ROUNDING, out=first[1:])
    return first


def matrix_product(first: Array, second: Array) -> Array:
    """Multiply along the first two axes, without the threads that BLAS would start."""
    return np.asarray(np.einsum("ij...,jk...->ik...", first, second))


def batches(n_items: int, rows_each: int) -> Iterator[slice]:
    """Slice items that each cost ``rows_each`` rows into batches of about half a block."""
    size = max(1, BLOCK_ROWS // 2 // max(rows_each, 1))
    for start in range(0, n_items, size):
        yield slice(start, min(start + size, n_items))


def overwrite(fields: Fields, where: Array, **values: Any) -> Fields:
    """Replace some fields in the marked places."""
    return fields | {name: np.where(where, value, fields[name]) for name, value in values.items()}


def scramble(values: Array) -> Array:
    """Hash 64-bit values (the SplitMix64 finalizer), so that sums of them identify sets."""
    bits = values.view(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(multiplier)
    return np.asarray(bits ^ (bits >> np.uint64(31)))
