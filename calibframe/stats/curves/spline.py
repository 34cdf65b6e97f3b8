"""A logistic restricted cubic spline in logit p, and the straight line as its simplest case."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, expit, logit, times
from calibframe.core.block import Block, clip_predictions
from calibframe.core.sample import Sample
from calibframe.stats import symmetric
from calibframe.stats.curves.band import bands
from calibframe.stats.curves.base import GRID_POINTS, Curve, Smoother
from calibframe.stats.curves.basis import basis, bends
from calibframe.stats.estimate import overwrite
from calibframe.stats.logistic import Fit, Standardized, is_interior, linear_fit
from calibframe.stats.newton import Design
from calibframe.stats.proportion import local_rates
from calibframe.stats.quantiles import quantiles

#: By number of knots: Harrell's quantiles, and the fewest events and non-events to carry them.
KNOTS = {4: ((0.05, 0.35, 0.65, 0.95), 20), 3: ((0.1, 0.5, 0.9), 10)}
# A spline that has not converged by then is separating the classes, and loses a knot.
_MAX_STEPS = 25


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
        #: Whether points at exactly 0 or 1 stand for the rows there.
        self._has_own_points = bendy and self.axis.has_boundary
        #: The range of the fitted rows.
        self._ends = np.array([self.lowest, self.highest])
        if self._interior is not None:
            self._ends = self._interior_quantiles([-1, 2])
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
        has_fitted_rows = np.isfinite(self._ends[0]) | (not bendy)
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

    def _standardized(self, p: Array, ids: Array | slice) -> Array:
        x = logit(clip_predictions(p, self.sample.settings.clip))
        return np.asarray((x - self.axis.centre[ids]) / self.axis.scale[ids])

    def _try_knots(self, n_knots: int, remaining: Array) -> None:
        """Fit the remaining groups that can carry this many knots, and tick them off."""
        if not np.count_nonzero(remaining):
            return
        (levels, fewest), totals = KNOTS[n_knots], self.sample.totals
        knots = self._standardized(self._interior_quantiles(levels), slice(None))
        rarer = np.minimum(totals["events"], totals["n"] - totals["lost"] - totals["events"])
        apart = (knots[1:] - knots[:-1] > 1e-9).all(axis=0)
        if not len(chosen := np.flatnonzero(remaining & apart & (rarer >= fewest))):
            return
        sample, axis, knots = self.sample.select(chosen), self.axis.select(chosen), knots[:, chosen]

        def design(block: Block) -> tuple[Block, Design]:
            line = axis.design(block)[1]
            columns = line.columns + bends(line.columns[0], list(block.groups.spread(knots)))
            return block, dataclasses.replace(line, columns=columns)

        start = np.concatenate([axis.start(sample), np.zeros((n_knots - 2, len(chosen)))])
        fit = Fit.solve(sample, sample.parts.map(design), start, axis.status, _MAX_STEPS)
        self.pieces.append(Piece(chosen, fit, knots))
        fitted = chosen[fit.status == status.OK]
        remaining[fitted], self.parameter[fitted] = False, n_knots

    def covers(self, at: Array) -> Array:
        low, high = self.sample.settings.around(at)
        inside: Array = (high >= self._ends[0]) & (low <= self._ends[1]) & ((at > 0) & (at < 1))
        inside |= (at == self._ends[0]) | (at == self._ends[1])
        if self._has_own_points:
            inside |= ((at == 0) | (at == 1)) & super().covers(at)
        return inside

    def grid(self) -> Array:
        inner = self._grid_between(self._ends[0], self._ends[1], GRID_POINTS - 2)
        return np.concatenate([self.lowest[None], inner, self.highest[None]])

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
        values = np.full((len(names), *at.shape), np.nan)
        codes = self._fit_status[None].repeat(len(at), axis=0)
        x = self._standardized(np.concatenate([at, self._ends]), slice(None))
        for piece in self.pieces:
            own, fitted = x[:, piece.chosen], piece.fit.status == status.OK
            band = bands(piece.fit, piece.knots, own[:-2], own[-2:])
            found = np.array([band[name] for name in names])
            values[..., piece.chosen[fitted]] = found[..., fitted]
            codes[:, piece.chosen[fitted]] = band["status"][:, fitted]
        fields = dict(zip(names, values, strict=True), status=codes)
        if self._has_own_points and ((at == 0) | (at == 1)).any():
            rates = local_rates(self.sample, 1.0 * (self.block.p == np.array([[0.0], [1.0]])))
            rates["observed"] = rates["estimate"]
            for end in (0, 1):
                values_at_end = {name: rates[name.split("_")[-1]][end] for name in fields}
                fields = overwrite(fields, at == end, **values_at_end)
        return fields
