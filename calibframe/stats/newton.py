"""The one solver for logistic fits: damped Newton steps for all groups at once."""

from dataclasses import dataclass

import numpy as np

from calibframe.core.arrays import Array, Fields, times
from calibframe.core.block import Block
from calibframe.core.parts import Parts
from calibframe.core.segments import Segments
from calibframe.stats.symmetric import Solver
from calibframe.stats.variance import Equation

MAX_STEPS = 100
_WARM_UP_STEPS = 6
_WARM_UP_TOLERANCE = 2e-3
# Newton's error squares at each step, so a step this small leaves about 1e-11.
_TOLERANCE = 4e-6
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

    def _converted(self, rows: Array | slice, groups: Segments, dtype: np.dtype) -> "Design":
        def convert(values: Array) -> Array:
            return values[rows].astype(dtype, copy=False)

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

    def fitted(self, theta: Array) -> Array:
        spread, negative = self.groups.spread, (-theta).astype(self._dtype)
        if self.odds_against is not None:
            odds = self.odds_against * spread(np.exp(negative[0]))
        else:
            odds = self.columns[0] * spread(negative[1])
            odds += spread(negative[0])
            for column, coefficient in zip(self.columns[1:], negative[2:], strict=True):
                odds += column * spread(coefficient)
            np.exp(odds, out=odds)
        odds += 1
        return np.asarray(np.divide(1, odds, out=odds))

    def _rows(self, theta: Array) -> tuple[Array, Array]:
        """Each row's weighted residual and curvature."""
        fitted = self.fitted(theta)
        residual = self.y - fitted
        curvature = 1 - fitted
        curvature *= fitted
        if self.weight is not None:
            residual *= self.weight
            curvature *= self.weight
        return residual, curvature

    def derivatives(self, theta: Array) -> Fields:
        total, scratch = self.groups.sum, np.empty(len(self.y), self._dtype)
        residual, curvature = self._rows(theta)
        score, first_row, other_rows = [total(residual)], [total(curvature)], []
        for i, column in enumerate(self.columns):
            score.append(total(np.multiply(residual, column, out=scratch)))
            last = i == len(self.columns) - 1
            leaning = np.multiply(curvature, column, out=curvature if last else None)
            first_row.append(total(leaning))
            other_rows += [total(np.multiply(leaning, x, out=scratch)) for x in self.columns[i:]]
        return {
            "score": np.array(score, float),
            "information": np.array(first_row + other_rows, float),
        }

    def equation(self, block: Block, theta: Array) -> Equation:
        residual, curvature = self._rows(theta)
        columns: list[Array | None] = [None, *self.columns]
        scores = [times(residual, column) for column in columns]
        if block.censoring is not None:
            scores = [block.censoring.adjust(each) for each in scores]
        leaning = [times(curvature, column) for column in columns]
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
    moving, held_rows = wanted.copy(), sizes.sum()
    step, decrement = np.zeros_like(theta), np.full(len(wanted), np.inf)
    for _ in range(steps):
        if not moving.any():
            break
        if (rows := sizes[moving].sum()) < held_rows / 3 and held_rows > _FEW_ROWS:
            designs, held_rows = _narrowed(designs, moving), rows
        trial = theta + step
        totals = _derivatives(designs, trial)
        score = totals["score"]
        newton = np.array(Solver(list(totals["information"])).solve(list(score)))
        new_decrement = (newton * score).sum(axis=0)
        # The likelihood is concave: if it still climbs at the end of the step, it rose all along.
        accept = moving & (((score * step).sum(axis=0) >= 0) | (new_decrement < decrement))
        theta = np.where(accept, trial, theta)
        decrement = np.where(accept, new_decrement, decrement)
        length = np.abs(newton).max(axis=0)
        radius = np.maximum(np.abs(theta).max(axis=0), _FIRST_RADIUS)
        # Where the likelihood is flat to rounding, a small step is all that can be asked.
        done = accept & ((length < tolerance) | ((length < 1e-2) & (new_decrement < tolerance**3)))
        theta = np.where(done, theta + newton, theta)
        moving = moving & ~done
        proposal = newton * np.minimum(radius / length, 1)
        if (singular := ~np.isfinite(length)).any():
            uphill = score * radius / np.abs(score).max(axis=0)
            proposal = np.where(singular, uphill, proposal)
        step = np.where(accept, proposal, step / 2) * moving
    return theta, wanted & ~moving


def _narrowed(designs: Parts[Design], moving: Array) -> Parts[Design]:
    return designs.map(lambda design: design.only(moving))


def _derivatives(designs: Parts[Design], theta: Array) -> Fields:
    return designs.total(lambda design: design.derivatives(theta))
