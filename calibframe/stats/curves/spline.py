"""A logistic restricted cubic spline in logit p, and the straight line as its simplest case."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, expit, logit, times
from calibframe.core.block import Block, clip_predictions
from calibframe.core.sample import Sample
from calibframe.stats import symmetric
from calibframe.stats.curves.base import GRID_POINTS, Curve, Smoother
from calibframe.stats.estimate import LOGIT, Estimate, overwrite, wald_fields
from calibframe.stats.logistic import Fit, Standardized, is_interior, linear_fit
from calibframe.stats.newton import Design
from calibframe.stats.proportion import local_rates
from calibframe.stats.quantiles import quantiles

#: By number of knots: Harrell's quantiles, and the fewest events and non-events to carry them.
KNOTS = {4: ((0.05, 0.35, 0.65, 0.95), 20), 3: ((0.1, 0.5, 0.9), 10)}
# A spline that has not converged by then is separating the classes, and loses a knot.
_MAX_STEPS = 25


def bends(x: Array, knots: Sequence[Array]) -> list[Array]:
    """The non-linear terms of a restricted cubic spline, in Harrell's scaling."""

    def cube(knot: Array) -> Array:
        beyond = np.maximum(inside - knot, 0)
        return np.asarray(beyond * beyond * beyond)

    *early, penultimate, last = knots
    # Write the straight tail as a line: as a difference of cubes it loses all precision.
    inside, tail = np.minimum(x, last), np.maximum(x - last, 0)
    late, scale = cube(penultimate), (last - knots[0]) ** -2.0
    return [
        (
            cube(knot)
            - late * ((last - knot) / (last - penultimate))
            + tail * (3 * (last - knot) * (penultimate - knot))
        )
        * scale
        for knot in early
    ]


def basis(x: Array, knots: Sequence[Array]) -> list[Array]:
    return [np.ones_like(x), x, *(bends(x, knots) if len(knots) > 2 else [])]


@dataclass(frozen=True)
class Piece:
    """The groups that were fitted with one number of knots, on the standardized axis."""

    chosen: Array
    fit: Fit
    knots: Array


class SplineCurve(Curve):
    def __init__(self, sample: Sample, smoother: Smoother) -> None:
        super().__init__(sample, smoother)
        bendy = smoother.method == "spline"
        self.axis = Standardized.of(self.sample, interior_only=bendy)
        self._interior = is_interior(self.block) if self.axis.has_boundary else None
        self.pieces: list[Piece] = []
        self._fit_status = self.axis.status.copy()
        remaining = self.axis.status == status.OK
        for n_knots in KNOTS if bendy else ():
            self._try_knots(n_knots, remaining)
        if len(chosen := np.flatnonzero(remaining)):
            fit = linear_fit(self.sample.select(chosen), self.axis.select(chosen))
            self.pieces.append(Piece(chosen, fit, np.repeat([[-1.0], [1.0]], len(chosen), axis=1)))
            self._fit_status[chosen] = fit.status
            self.parameter[chosen] = 2 if bendy else np.nan
        has_fitted_rows = np.isfinite(self._interior_range()[0]) | (not bendy)
        self.status = status.flag(self.status, (has_fitted_rows, self._fit_status))

    def _interior_quantiles(self, levels: Sequence[float]) -> Array:
        groups, p, weight = self.block.groups, self.block.p, self.block.pred_weight
        if (kept := self._interior) is not None:
            groups, p, weight = (
                groups.masked(kept),
                p[kept],
                weight if weight is None else weight[kept],
            )
        return quantiles(groups, p, weight, np.array(levels))

    def _interior_range(self) -> Array:
        return self._interior_quantiles([-1, 2])

    def _standardized(self, p: Array, ids: Array | slice) -> Array:
        x = logit(clip_predictions(p, self.sample.settings.clip))
        return np.asarray((x - self.axis.centre[ids]) / self.axis.scale[ids])

    def _try_knots(self, n_knots: int, remaining: Array) -> None:
        """Fit the remaining groups that can carry this many knots, and tick them off."""
        if not remaining.any():
            return
        (levels, fewest), totals = KNOTS[n_knots], self.sample.totals
        knots = self._standardized(self._interior_quantiles(levels), slice(None))
        rarer = np.minimum(totals["events"], totals["n"] - totals["lost"] - totals["events"])
        apart = (np.diff(knots, axis=0) > 1e-9).all(axis=0)
        if not len(chosen := np.flatnonzero(remaining & apart & (rarer >= fewest))):
            return
        sample, axis, knots = self.sample.select(chosen), self.axis.select(chosen), knots[:, chosen]

        def design(block: Block) -> tuple[Block, Design]:
            line = axis.design(block)[1]
            columns = line.columns + bends(line.columns[0], list(block.groups.spread(knots)))
            return block, dataclasses.replace(line, columns=columns)

        start = np.vstack([axis.start(sample), np.zeros((n_knots - 2, len(chosen)))])
        fit = Fit.solve(sample, sample.parts.map(design), start, axis.status, _MAX_STEPS)
        self.pieces.append(Piece(chosen, fit, knots))
        fitted = chosen[fit.status == status.OK]
        remaining[fitted], self.parameter[fitted] = False, n_knots

    def _own_points(self, at: Array) -> Array:
        """Whether a point stands for the rows at exactly 0 or 1."""
        own = self.axis.has_boundary and self.smoother.method == "spline"
        return np.asarray(((at == 0) | (at == 1)) & own)

    def covers(self, at: Array) -> Array:
        low, high = self._interior_range()
        given = self.sample.settings.as_given(at)
        return np.asarray(
            super().covers(at) & (self._own_points(at) | (given >= low) & (given <= high))
        )

    def grid(self) -> Array:
        low, high = self._interior_range()
        inner = self._grid_between(low, high, GRID_POINTS - 2)
        return np.sort(np.vstack([self.lowest, inner, self.highest]), axis=0)

    def gap(self, at: Array, ids: Array) -> Array:
        at, ids = np.broadcast_arrays(at, ids)
        fitted = np.full(at.shape, np.nan)
        for piece in self.pieces:
            place = np.full(len(self.sample), -1)
            place[piece.chosen] = np.where(
                piece.fit.status == status.OK, np.arange(len(piece.chosen)), -1
            )
            rows = ... if (place >= 0).all() else place[ids] >= 0
            own = place[ids[rows]] if len(place) > 1 else place
            columns = basis(
                self._standardized(at[rows], piece.chosen[own]), list(piece.knots[:, own])
            )
            fitted[rows] = expit(symmetric.dot(list(piece.fit.theta[:, own]), columns))
        if self.axis.has_boundary:
            total, weight = self.block.groups.sum, self.block.outcome_weight
            for end in (0, 1):
                there = times(1.0 * (self.block.p == end), weight)
                rate = total(there * self.block.y) / total(there)
                known = np.where(np.isnan(rate), end, rate)
                fitted = np.where(at == end, known[ids], fitted)
        return np.asarray(fitted - at)

    def fields(self, at: Array) -> Fields:
        names = ("observed", "se", "lower", "upper", "simultaneous_lower", "simultaneous_upper")
        fields = {name: np.full(at.shape, np.nan) for name in names}
        fields["status"] = np.broadcast_to(self._fit_status, at.shape).copy()
        ends = self._interior_range()
        for piece in self.pieces:
            fitted = piece.fit.status == status.OK
            x, limits = (
                self._standardized(each[:, piece.chosen], piece.chosen) for each in (at, ends)
            )
            band = _band(piece, x, limits)
            for name, values in fields.items():
                values[:, piece.chosen[fitted]] = band[name][:, fitted]
        if self._own_points(at).any():
            rates = local_rates(self.sample, 1.0 * (self.block.p == np.array([[0.0], [1.0]])))
            rates["observed"] = rates["estimate"]
            for end in (0, 1):
                values_at_end = {name: rates[name.split("_")[-1]][end] for name in fields}
                fields = overwrite(fields, at == end, **values_at_end)
        return fields


def _band(piece: Piece, x: Array, limits: Array) -> Fields:
    """Pointwise and simultaneous bands, from the variance of the curve's values at the knots."""
    knots, fit = list(piece.knots), piece.fit
    confidence = fit.sample.settings.confidence
    at_knots = np.array(basis(piece.knots, knots))
    variance = fit.influence(list(at_knots)).variance
    inverse = np.linalg.inv(at_knots.transpose(2, 1, 0))
    covariance = inverse @ variance.covariance.transpose(2, 0, 1) @ inverse.swapaxes(1, 2)

    def columns(points: Array) -> Array:
        """The basis, as (groups, points, terms)."""
        return np.stack(basis(points, knots), axis=-1).swapaxes(0, 1)

    design = columns(x)
    value = expit((design * fit.theta.T[:, None]).sum(axis=-1).T)
    logit_se = np.sqrt(((design @ covariance) * design).sum(axis=-1).T)
    dof = variance.dof
    local_dof = np.broadcast_to(dof[0], x.shape)
    if fit.sample.settings.vcov == "jackknife":
        nearness = 1 / ((x - piece.knots[:, None]) ** 2 + 1e-12)
        local_dof = (nearness * dof[:, None]).sum(axis=0) / nearness.sum(axis=0)
    estimate = Estimate(value, fit.status, scale=LOGIT)
    fields = wald_fields(estimate, logit_se * LOGIT.stretch(value), local_dof, confidence)

    inner = np.linspace(piece.knots[0], piece.knots[-1], 40)
    path = np.sort(
        np.clip(np.vstack([inner, np.linspace(limits[0], limits[1], 24)]), *limits), axis=0
    )
    margin = logit_se * _tube_quantile(
        columns(path), covariance, 1 / (1 / dof).mean(axis=0), confidence
    )
    centre = logit(value)
    return fields | {
        "observed": value,
        "simultaneous_lower": np.minimum(expit(centre - margin), fields["lower"]),
        "simultaneous_upper": np.maximum(expit(centre + margin), fields["upper"]),
    }


def _tube_quantile(path: Array, covariance: Array, dof: Array, confidence: float) -> Array:
    """Hotelling and Naiman's bound on the largest standardized error along a curve."""
    leaning = path @ covariance
    sd = np.sqrt((leaning * path).sum(axis=-1))
    correlation = (leaning[:, 1:] * path[:, :-1]).sum(axis=-1) / (sd[:, 1:] * sd[:, :-1])
    length = np.arccos(np.clip(correlation, -1, 1)).sum(axis=-1)
    dof = np.minimum(dof, 1e9)
    low, high = np.zeros(len(dof)), np.full(len(dof), 8.0)
    for _ in range(24):
        middle = (low + high) / 2
        bound = np.expm1(middle)
        tail = length / np.pi * (1 + bound**2 / dof) ** (-dof / 2) + 2 * scipy.special.stdtr(
            dof, -bound
        )
        beyond = tail > 1 - confidence
        low, high = np.where(beyond, middle, low), np.where(beyond, high, middle)
    return np.asarray(np.expm1(high))
