"""Sums by a code for each row, for rows in any order."""

import copy
import math
from typing import Any

import numpy as np
import scipy

from calibframe.core.arrays import Array, constant, index_type
from calibframe.core.cached import cached

_FEW_ROWS = 10_000


class Buckets:
    """Rows with codes in ``[0, n_buckets)``."""

    def __init__(self, codes: Array, n_buckets: int) -> None:
        self.codes, self._n_buckets = codes, n_buckets
        self._matrices: dict[int, Any] = {}

    @cached
    def _sizes(self) -> Array:
        return self.sum(np.ones(len(self.codes)))

    def sum(self, values: Array) -> Array:
        """From ``(..., rows)`` to ``(..., buckets)``."""
        if values.ndim == 1 and len(values) and values.strides == (0,):
            return np.asarray(values[0] * self._sizes)
        if values.ndim == 1 and len(values) < _FEW_ROWS:
            return np.bincount(self.codes, values, self._n_buckets).astype(np.float64, copy=False)
        # A sparse matrix adds up its repeated entries as it is made dense. It is slower to
        # set up than bincount, but twice as quick for each row, and lets other threads run.
        matrix = copy.copy(self._matrix(math.prod(values.shape[:-1])))
        matrix.data = values.astype(np.float64, copy=False).ravel()
        return np.asarray(matrix.toarray().reshape(*values.shape[:-1], self._n_buckets))

    def _matrix(self, depth: int) -> Any:
        """A row for each set of values, with an entry in the column of each value's code."""
        if depth not in self._matrices:
            columns = self.codes if depth == 1 else np.tile(self.codes, depth)
            bounds = np.arange(depth + 1, dtype=index_type(len(columns))) * len(self.codes)
            self._matrices[depth] = scipy.sparse.csr_array(
                (constant(1.0, len(columns)), columns, bounds), (depth, self._n_buckets)
            )
        return self._matrices[depth]
