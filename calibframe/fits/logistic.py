"""Logistic fits of the outcome on L = logit p: the offset model, and the line a + b L.

Cox (1958), Biometrika 45, 562-565.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields, clipped, logit, times
from calibframe.engine.newton import MAX_STEPS, LogisticModel, maximize
from calibframe.engine.results import Status, flag, where_ok
from calibframe.engine.threads import Pieces
from calibframe.inference.intervals import Estimate
from calibframe.inference.variance import ITSELF, Equation, Influence
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

_SMALLEST = 1e-308


@dataclass(frozen=True)
class Fit:
    """Coefficients ``(k, groups)`` of a logistic model, with the rows that they came from."""

    sample: Sample
    pieces: Pieces[tuple[Rows, LogisticModel]]
    theta: Array
    status: Array

    @classmethod
    def of(
        cls,
        sample: Sample,
        model: Callable[[Rows], LogisticModel],
        start: Array,
        status: Array,
        max_steps: int = MAX_STEPS,
    ) -> "Fit":
        pieces = sample.pieces.map(lambda rows: (rows, model(rows)))
        models, wanted = pieces.map(lambda piece: piece[1], keep=False), status == Status.OK
        theta, converged = maximize(models, start, wanted, sample.totals["rows"], max_steps)
        status = flag(status, (~converged, Status.NOT_CONVERGED))
        return cls(sample, pieces, where_ok(status, theta), status)

    def influence(self, contrasts: Sequence[Array] = (ITSELF,)) -> Influence:
        theta = self.theta

        def equation(piece: tuple[Rows, LogisticModel]) -> Equation:
            rows, (score, information) = piece[0], piece[1].by_row(theta)
            return Equation(rows, [rows.with_censoring(each) for each in score], information)

        return Influence(self.sample, equation, contrasts, "likelihood", pieces=self.pieces)


@dataclass(frozen=True)
class CalibratedFit(Fit):
    """The same model fitted to the predictions, with the variance that outcomes add to them."""

    #: The coefficients of the fit to the outcomes.
    observed: Array

    @classmethod
    def beside(cls, fit: Fit, p: Array) -> "CalibratedFit":
        model = replace(fit.pieces.whole[1], y=p)
        found = Fit.of(fit.sample, lambda _: model, np.nan_to_num(fit.theta), fit.status)
        return cls(found.sample, found.pieces, found.theta, found.status, fit.theta)

    def influence(self, contrasts: Sequence[Array] = (ITSELF,)) -> Influence:
        is_textbook = self.sample.design.is_textbook

        def equation(piece: tuple[Rows, LogisticModel]) -> Equation:
            (rows, model), p = piece, piece[1].y
            gap = model.fitted(self.observed) - model.fitted(self.theta)
            residual = np.sqrt(p * (1 - p)) if is_textbook else rows.y - p - gap
            score = [rows.score(residual * x) for x in (1, *model.columns)]
            return Equation(rows, score, model.by_row(self.theta)[1])

        kind: Any = "scores" if is_textbook else "likelihood"
        return Influence(self.sample, equation, contrasts, kind, pieces=self.pieces)


def _unclipped(sample: Sample, count: str) -> Array:
    """Whether a group has predictions of exactly 0 or 1, or wrong ones, and no clip."""
    return (sample.extremes[count] > 0) & (sample.design.clip is None)


def is_interior(rows: Rows) -> Array:
    return (rows.clipped > 0) & (rows.clipped < 1)


def _rough_shift(sample: Sample) -> Array:
    """The shift in log-odds that would suit predictions which were all alike."""
    risks = np.array([sample.observed, clipped(sample.predicted, sample.design.clip)])
    return np.asarray(np.subtract(*logit(risks.clip(1e-300, 1 - 1e-16))))


def _left_to_explain(rows: Rows) -> Fields:
    """The outcomes that are left for the other rows, once those at 0 or 1 have had theirs."""
    y, p = rows.y, rows.p
    return {
        "events": 1.0 * rows.total(y & (p < 1)) - rows.total(~y & (p == 1)),
        "non_events": 1.0 * rows.total(~y & (p > 0)) - rows.total(y & (p == 0)),
        "interior": 1.0 * rows.total(is_interior(rows)),
    }


def offset_fit(sample: Sample) -> Estimate:
    """The a that solves sum w (y - expit(L + a)) = 0. Rows at exactly 0 or 1 stay in that sum."""
    status = sample.class_status
    if (has_boundary := _unclipped(sample, "n_boundary")).any():
        left = sample.pieces.total(_left_to_explain)
        margin = np.minimum(left["events"], left["non_events"])
        unbounded = (margin <= 1e-12 * left["interior"]) | (left["interior"] == 0)
        cause = np.where(
            _unclipped(sample, "n_contradicted"), Status.CONTRADICTED, Status.SEPARATED
        )
        status = flag(status, (has_boundary & unbounded, cause))
    subnormal = (sample.extremes["min_p"] < _SMALLEST).any()

    def model(rows: Rows) -> LogisticModel:
        p = np.maximum(rows.clipped, _SMALLEST * (rows.clipped > 0)) if subnormal else rows.clipped
        return LogisticModel(rows.groups, rows.y, rows.outcome_weight, [], (1 - p) / p)

    fit = Fit.of(sample, model, _rough_shift(sample)[None], status)
    return Estimate(fit.theta[0], fit.status, fit.influence())


def _class_ranges(rows: Rows, has_boundary: bool) -> Fields:
    """The extremes of each class's predictions, over the rows that bear on the slope."""
    groups, y, p = rows.groups, rows.y, rows.clipped
    if has_boundary or rows.lost is not None:
        used = is_interior(rows) if rows.lost is None else is_interior(rows) & ~rows.lost
        groups, y, p = groups.masked(used), y.compress(used), p.compress(used)
    return dict(zip(("min_p", "max_p"), groups.ranges_by_class(p, y), strict=True))


@dataclass(frozen=True)
class Standardized:
    """x = (L - centre) / scale, which keeps a fit well conditioned."""

    centre: Array
    scale: Array
    #: Why the slope does not exist.
    status: Array
    has_boundary: bool

    @classmethod
    def of(cls, sample: Sample, interior_only: bool = False) -> "Standardized":
        has_boundary = bool(_unclipped(sample, "n_boundary").any())
        ranges = sample.pieces.total(lambda rows: _class_ranges(rows, has_boundary))
        # The classes overlap from low to high.
        low, high = ranges["min_p"].max(axis=0), ranges["max_p"].min(axis=0)
        lowest, highest = (clipped(sample.extremes[x], sample.design.clip) for x in ranges)
        status = flag(
            sample.class_status,
            (_unclipped(sample, "n_contradicted") & (not interior_only), Status.CONTRADICTED),
            # Predictions that differ by rounding alone, as 0.1 + 0.2 and 0.3 do, carry no slope.
            (highest - lowest <= 1e-14 * highest, Status.CONSTANT_PRED),
            ((ranges["max_p"] <= ranges["min_p"][::-1]).any(axis=0), Status.SEPARATED),
        )
        # The information sits in that overlap, and mostly near the mean prediction.
        centre = logit(sample.predicted.clip(low, high))
        return cls(centre, np.minimum(logit(highest) - logit(lowest), 1), status, has_boundary)

    def select(self, chosen: Array) -> "Standardized":
        centre, scale, status = (each[chosen] for each in (self.centre, self.scale, self.status))
        return Standardized(centre, scale, status, self.has_boundary)

    def start(self, sample: Sample) -> Array:
        """Slope 1, shifted to about the observed rate."""
        return np.array([(self.centre + _rough_shift(sample)).clip(-10, 10), self.scale])

    def model(self, rows: Rows) -> LogisticModel:
        x, weight = logit(rows.clipped) - rows.each(self.centre), rows.outcome_weight
        if (self.scale < 1).any():
            x /= rows.each(self.scale)
        if self.has_boundary:
            x, weight = np.where(is_interior(rows), x, 0), times(1.0 * is_interior(rows), weight)
        return LogisticModel(rows.groups, rows.y, weight, [x])

    def fit(self, sample: Sample) -> Fit:
        return Fit.of(sample, self.model, self.start(sample), self.status)


def line_fit(sample: Sample) -> tuple[Estimate, Estimate]:
    """The maximum-likelihood intercept and slope."""
    axis = Standardized.of(sample)
    fit = axis.fit(sample)
    slope = fit.theta[1] / axis.scale
    intercept = fit.theta[0] - slope * axis.centre
    # Under a falling line even the rows that were right at 0 or 1 are infinitely surprising.
    status = flag(fit.status, (_unclipped(sample, "n_boundary") & (slope < 0), Status.CONTRADICTED))
    gradients = [np.array([[1.0], [0.0]]), np.array([-axis.centre / axis.scale, 1 / axis.scale])]
    influence = fit.influence(gradients)
    return (
        Estimate(where_ok(status, intercept), status, influence, 0),
        Estimate(where_ok(status, slope), status, influence, 1),
    )
