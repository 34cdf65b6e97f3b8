"""The one solver for logistic fits: damped Newton steps for all groups at once."""

from dataclasses import dataclass
from operator import methodcaller

import numpy as np

from calibframe.engine.arrays import Array, Fields, Index, gather
from calibframe.engine.groups import Groups
from calibframe.engine.linalg import Matrix, Solver, Vector
from calibframe.engine.threads import Pieces

MAX_STEPS = 100
_WARM_UP_STEPS = 6
_WARM_UP_TOLERANCE = 6e-3
# Newton's error squares at each step, so a step this small leaves at most about 1e-10.
_TOLERANCE = 1.5e-5
_FIRST_RADIUS = 4.0
# Below this the cost of a step is Python's, not the rows'.
_FEW_ROWS = 10_000


@dataclass(frozen=True)
class LogisticModel:
    """The model expit(theta_0 + sum theta_j column_j), times a row's own odds if given."""

    groups: Groups
    y: Array
    weight: Array | None
    columns: list[Array]
    #: (1 - p) / p. As an offset in this form, it spares an exp for every row.
    odds_against: Array | None = None

    def _converted(self, rows: Index, groups: Groups, dtype: np.dtype) -> "LogisticModel":
        def convert(values: Array) -> Array:
            return gather(values, rows).astype(dtype, copy=False)

        weight, odds = (x if x is None else convert(x) for x in (self.weight, self.odds_against))
        return LogisticModel(
            groups, convert(self.y), weight, [convert(x) for x in self.columns], odds
        )

    def in_single_precision(self) -> "LogisticModel":
        return self._converted(slice(None), self.groups, np.dtype(np.float32))

    def only(self, wanted: Array) -> "LogisticModel":
        """The same groups, with no rows left in the unwanted ones."""
        rows, _ = self.groups.rows_of(np.flatnonzero(wanted))
        return self._converted(rows, Groups.of_sizes(self.groups.sizes * wanted), self._dtype)

    @property
    def _dtype(self) -> np.dtype:
        return (self.columns[0] if self.odds_against is None else self.odds_against).dtype

    def fitted(self, theta: Array, out: Array | None = None) -> Array:
        spread, negative = self.groups.spread, np.negative(theta, dtype=self._dtype)
        if self.odds_against is not None:
            odds = np.multiply(self.odds_against, spread(np.exp(negative[0])), out=out)
        else:
            odds = np.multiply(self.columns[0], spread(negative[1]), out=out)
            odds += spread(negative[0])
            for index, column in enumerate(self.columns[1:], 2):
                odds += column * spread(negative[index])
            np.exp(odds, out=odds)
        odds += 1.0
        return np.asarray(np.divide(1.0, odds, out=odds))

    def _rows(self, theta: Array) -> Array:
        """The rows' weighted curvature, that times each column, and their weighted residual."""
        rows = np.empty((len(theta) + 1, len(self.y)), self._dtype)
        curvature, residual = rows[0], rows[-1]
        fitted = self.fitted(theta, out=residual)
        np.subtract(1.0, fitted, out=curvature)
        curvature *= fitted
        np.subtract(self.y, fitted, out=residual)
        if self.weight is not None:
            residual *= self.weight
            curvature *= self.weight
        for index, column in enumerate(self.columns, 1):
            np.multiply(curvature, column, out=rows[index])
        return rows

    def derivatives(self, theta: Array) -> Fields:
        rows = self._rows(theta)
        sums = [self.groups.sum(rows)]
        for index, column in enumerate(self.columns, 1):
            rest = rows[index:]
            sums.append(
                self.groups.sum(np.multiply(rest, column, out=rest if len(rest) == 2 else None))
            )
        return {
            "score": np.array([each[-1] for each in sums], float),
            "information": np.concatenate([each[:-1] for each in sums], dtype=float),
        }

    def by_row(self, theta: Array) -> tuple[Vector, Matrix]:
        """Each row's score w (y - fitted) x, and its information w fitted (1 - fitted) x x'."""
        *first_row, residual = self._rows(theta)
        rest = [each * x for i, each in enumerate(first_row[1:]) for x in self.columns[i:]]
        return [residual, *(residual * x for x in self.columns)], first_row + rest


def maximize(
    models: Pieces[LogisticModel],
    start: Array,
    wanted: Array,
    sizes: Array,
    max_steps: int = MAX_STEPS,
) -> tuple[Array, Array]:
    """Fit the wanted groups. Returns coefficients ``(k, groups)`` and who converged."""
    start = np.where(wanted, start, 0)
    if not models.divides_clusters and sizes.sum() > _FEW_ROWS:
        # Half-width floats do most of the way at half the cost, unless a pass means rereading.
        single = models.map(LogisticModel.in_single_precision)
        warm, _ = _iterate(single, start, wanted, sizes, _WARM_UP_TOLERANCE, _WARM_UP_STEPS)
        start = np.where(np.isfinite(warm), warm, start)
    return _iterate(models, start, wanted, sizes, _TOLERANCE, max_steps)


def _iterate(
    models: Pieces[LogisticModel],
    theta: Array,
    wanted: Array,
    sizes: Array,
    tolerance: float,
    steps: int,
) -> tuple[Array, Array]:
    theta, moving, held_rows = theta.copy(), wanted.copy(), sizes.sum()
    step, decrement = np.zeros(theta.shape), np.full(len(wanted), np.inf)
    for _ in range(steps):
        if not np.count_nonzero(moving):
            break
        if held_rows > _FEW_ROWS and (rows := sizes @ moving) < held_rows / 3:
            models, held_rows = models.map(methodcaller("only", moving.copy())), rows
        trial = theta + step
        totals = models.total(methodcaller("derivatives", trial))
        score = totals["score"]
        newton = np.array(Solver(list(totals["information"])).solve(list(score)))
        new_decrement = np.add.reduce(newton * score)
        accept = moving & (new_decrement < decrement)
        if stalled := np.count_nonzero(accept) < np.count_nonzero(moving):
            # The likelihood is concave: if it still climbs at a step's end, it rose all along.
            accept |= moving & (np.add.reduce(score * step) >= 0)
        np.copyto(theta, trial, where=accept)
        np.copyto(decrement, new_decrement, where=accept)
        length = np.maximum.reduce(np.abs(newton))
        # Where the likelihood is flat to rounding, a small step is all that can be asked.
        done = accept & (length < np.where(new_decrement < tolerance**3, 1e-2, tolerance))
        np.add(theta, newton, out=theta, where=done)
        moving ^= done
        if np.count_nonzero(moving & ~(length <= _FIRST_RADIUS)):
            newton = _shortened(newton, length, score, theta)
        step = np.where(accept, newton, step / 2) if stalled else newton
    return theta, wanted & ~moving


def _shortened(newton: Array, length: Array, score: Array, theta: Array) -> Array:
    """Steps no longer than the coefficients; plain uphill where there is no curvature."""
    radius = np.maximum(np.abs(theta).max(axis=0), _FIRST_RADIUS)
    uphill = score * radius / np.abs(score).max(axis=0)
    shortened = newton * np.minimum(radius / length, 1)
    return np.asarray(np.where(np.isfinite(length), shortened, uphill))
