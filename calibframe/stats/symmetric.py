"""Many small symmetric systems at once.

A vector is a list of arrays, and a matrix is the list of its upper triangle, row by row.
Plain ufuncs on these beat LAPACK, whose overhead is paid for every group or cluster.
"""

import math
import operator
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import numpy as np

from calibframe.core.arrays import Array

_SINGULAR = 1e-11


@cache
def pairs(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i, size)]


@cache
def _places(n_entries: int) -> list[list[int]]:
    size = math.isqrt(2 * n_entries)
    return [[pairs(size).index((min(i, j), max(i, j))) for j in range(size)] for i in range(size)]


def rows(matrix: Sequence[Array]) -> list[list[Array]]:
    return [[matrix[place] for place in row] for row in _places(len(matrix))]


def dense(matrix: Array) -> Array:
    """Stacked entries as an array whose last two axes are the rows and columns."""
    return np.asarray(matrix.transpose(*range(1, matrix.ndim), 0)[..., _places(len(matrix))])


def dot(first: Sequence[Any], second: Sequence[Any]) -> Array:
    total: Array = reduce(operator.add, map(operator.mul, first, second))
    return total


def multiply(matrix: Sequence[Array], vector: Sequence[Array]) -> list[Array]:
    return [dot(row, vector) for row in rows(matrix)]


class Solver:
    """An LDL' factorization. Solutions are NaN where the matrix is singular.

    ``scale`` is a matrix whose diagonal sets what counts as zero.
    """

    def __init__(self, matrix: Sequence[Array], scale: Sequence[Array] | None = None) -> None:
        work = rows(matrix)
        reference = rows(matrix if scale is None else scale)
        self._size = len(work)
        self._lower: dict[tuple[int, int], Array] = {}
        self._inverse_pivots: list[Array] = []
        for j in range(self._size):
            inverse = 1 / work[j][j]
            inverse[~(work[j][j] > _SINGULAR * reference[j][j])] = np.nan
            self._inverse_pivots.append(inverse)
            for i in range(j + 1, self._size):
                self._lower[i, j] = work[j][i] * inverse
                for k in range(i, self._size):
                    work[i][k] = work[i][k] - self._lower[i, j] * work[j][k]

    def solve(self, vector: Sequence[Any]) -> list[Array]:
        result = list(vector)
        for (i, j), factor in self._lower.items():
            result[i] = result[i] - factor * result[j]
        result = [each * pivot for each, pivot in zip(result, self._inverse_pivots, strict=True)]
        for (i, j), factor in reversed(self._lower.items()):
            result[j] = result[j] - factor * result[i]
        return result
