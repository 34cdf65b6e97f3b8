"""The one solver for logistic fits: damped Newton steps for all groups at once."""

from dataclasses import dataclass

import numpy as np

from calibframe.core.arrays import Array, Fields, Rows, gather
from calibframe.core.block import Block
from calibframe.core.parts import Parts
from calibframe.core.segments import Segments
from calibframe.stats.symmetric import Solver
from calibframe.stats.variance import Equation

MAX_STEPS = 100
_WARM_UP_STEPS = 6
_WARM_UP_TOLERANCE = 6e-3
# Newton's error squares at each step, so a step this small leaves at most about 1e-10.
_TOLERANCE = 1.5e-5
_FIRST_RADIUS = 4.0
# Below this the cost of a step is Python's, not the rows'.
_FEW_ROWS = 10_000


@dataclass(frozen=True)
class Design:
    """The model expit(theta_0 + sum theta_j column_j), times a row's own odds if given."""

    groups: Segments
    y: Array
    weight: Array | None
    columns: list[Array]
    #: (1 - p) / p. As an offset in this form, it spares an exp for every row.
    odds_against: Array | None = None

    def _converted(self, rows: Rows, groups: Segments, dtype: np.dtype) -> "Design":
        def convert(values: Array) -> Array:
            return gather(values, rows).astype(dtype, copy=False)

        weight, odds = (x if x is None else convert(x) for x in (self.weight, self.odds_against))
        return Design(groups, convert(self.y), weight, [convert(x) for x in self.columns], odds)

    def in_single_precision(self) -> "Design":
        return self._converted(slice(None), self.groups, np.dtype(np.float32))

    def only(self, wanted: Array) -> "Design":
        """The same groups, with no rows left in the unwanted ones."""
        rows, _ = self.groups.rows_of(np.flatnonzero(wanted))
        return self._converted(rows, Segments.of_sizes(self.groups.sizes * wanted), self._dtype)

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

    def equation(self, block: Block, theta: Array) -> Equation:
        *leaning, residual = self._rows(theta)
        scores = [residual, *(residual * column for column in self.columns)]
        if block.censoring is not None:
            scores = [block.censoring.adjust(each) for each in scores]
        information = leaning + [
            each * column for i, each in enumerate(leaning[1:]) for column in self.columns[i:]
        ]
        return Equation(block, scores, information)


def maximize(
    designs: Parts[Design], start: Array, wanted: Array, sizes: Array, max_steps: int = MAX_STEPS
) -> tuple[Array, Array]:
    """Fit the wanted groups. Returns coefficients ``(k, groups)`` and who converged."""
    start = np.where(wanted, start, 0)
    if not designs.divides_clusters and sizes.sum() > _FEW_ROWS:
        # Half-width floats do most of the way at half the cost, unless a pass means rereading.
        single = designs.map(Design.in_single_precision)
        warm, _ = _iterate(single, start, wanted, sizes, _WARM_UP_TOLERANCE, _WARM_UP_STEPS)
        start = np.where(np.isfinite(warm), warm, start)
    return _iterate(designs, start, wanted, sizes, _TOLERANCE, max_steps)


def _iterate(
    designs: Parts[Design], theta: Array, wanted: Array, sizes: Array, tolerance: float, steps: int
) -> tuple[Array, Array]:
    theta, moving, held_rows = theta.copy(), wanted.copy(), sizes.sum()
    step, decrement = np.zeros(theta.shape), np.full(len(wanted), np.inf)
    for _ in range(steps):
        if not np.count_nonzero(moving):
            break
        if held_rows > _FEW_ROWS and (rows := sizes @ moving) < held_rows / 3:
            designs, held_rows = _narrowed(designs, moving), rows
        trial = theta + step
        totals = _derivatives(designs, trial)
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


def _narrowed(designs: Parts[Design], moving: Array) -> Parts[Design]:
    return designs.map(lambda design: design.only(moving))


def _derivatives(designs: Parts[Design], theta: Array) -> Fields:
    return designs.total(lambda design: design.derivatives(theta))
