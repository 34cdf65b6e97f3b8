"""Many small symmetric systems at once.

A vector is a list of arrays, and a matrix is the list of its upper triangle, row by row.
Plain ufuncs on these beat LAPACK, whose overhead is paid for every group or cluster.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from calibframe.core.arrays import Array

_SINGULAR = 1e-11


def pairs(size: int) -> list[tuple[int, int]]:
    return [(i, j) for i in range(size) for j in range(i, size)]


def rows(matrix: Sequence[Array]) -> list[list[Array]]:
    size = math.isqrt(2 * len(matrix))
    entry = dict(zip(pairs(size), matrix, strict=True))
    return [[entry[min(i, j), max(i, j)] for j in range(size)] for i in range(size)]


def dense(matrix: Sequence[Array]) -> Array:
    """The matrices as an array whose last two axes are the rows and columns."""
    return np.moveaxis(np.array(rows(matrix)), (0, 1), (-2, -1))


def dot(first: Sequence[Any], second: Sequence[Any]) -> Array:
    total: Array = reduce(np.add, (a * b for a, b in zip(first, second, strict=True)))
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
