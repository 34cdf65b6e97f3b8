"""Many small symmetric systems at once.

A vector is a list of arrays, and a matrix is the list of its upper triangle, row by row.
Plain ufuncs on these beat LAPACK, whose overhead is paid for every group or cluster.
"""

import math
import operator
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from calibframe.engine.arrays import Array

Vector: TypeAlias = list[Array]
Matrix: TypeAlias = list[Array]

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
    """Stacked entries as an array whose first two axes are the rows and columns."""
    return matrix.take(_places(len(matrix)), axis=0)


def dot(first: Sequence[Any], second: Sequence[Any]) -> Array:
    products = map(operator.mul, first, second)
    total: Array = next(products)
    for each in products:
        total = np.add(total, each, out=total if total.shape == each.shape else None)
    return total


def multiply(matrix: Sequence[Array], vector: Sequence[Array]) -> list[Array]:
    return [dot(row, vector) for row in rows(matrix)]


class Solver:
    """An LDL' factorization. Solutions are NaN where the matrix is singular.

    ``scale`` is a matrix whose diagonal sets what counts as zero.
    """

    def __init__(self, matrix: Sequence[Array], scale: Sequence[Array] | None = None) -> None:
        work = rows(matrix)
        reference = [row[j] for j, row in enumerate(work if scale is None else rows(scale))]
        self._size = len(work)
        self._lower: dict[tuple[int, int], Array] = {}
        self._inverse_pivots: list[Array] = []
        for j in range(self._size):
            inverse, singular = 1.0 / work[j][j], work[j][j] <= _SINGULAR * reference[j]
            if np.count_nonzero(singular):
                inverse[singular] = np.nan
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
