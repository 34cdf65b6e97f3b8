"""A logistic restricted cubic spline in logit p, and the straight line as its simplest case."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from calibframe.engine.arrays import Array, Fields, clipped, expit, logit, overwrite
from calibframe.engine.linalg import dot
from calibframe.engine.newton import LogisticModel
from calibframe.engine.results import BAND, INTERVAL, Status, flag
from calibframe.fits.band import bands
from calibframe.fits.basis import basis, nonlinear_terms
from calibframe.fits.curve import GRID_POINTS, PREDICTION, Curve, Smoother
from calibframe.fits.logistic import CalibratedFit, Fit, Standardized, is_interior
from calibframe.inference.proportions import binomial_range, local_rates
from calibframe.inference.variance import critical_value
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

#: By number of knots: Harrell's quantiles, and the fewest events and non-events to carry them.
KNOTS = {4: ((0.05, 0.35, 0.65, 0.95), 20), 3: ((0.1, 0.5, 0.9), 10)}
# A spline that has not converged by then is separating the classes, and loses a knot.
_MAX_STEPS = 25


@dataclass(frozen=True)
class Batch:
    """The groups that were fitted with one number of knots, on the standardized axis."""

    chosen: Array
    fit: Fit
    knots: Array


class SplineCurve(Curve):
    def __init__(self, sample: Sample, smoother: Smoother) -> None:
        super().__init__(sample, smoother)
        is_spline = smoother.method == "spline"
        self.axis = Standardized.of(self.sample, interior_only=is_spline)
        #: Whether points at exactly 0 or 1 stand for the rows there.
        self._has_own_points = is_spline and self.axis.has_boundary
        #: The range of the fitted rows.
        self._ends = (
            self._interior_quantiles([-1, 2])
            if self.axis.has_boundary
            else np.array(self.rows.range)
        )
        self.batches: list[Batch] = []
        self._fit_status = self.axis.status.copy()
        remaining = self.axis.status == Status.OK
        for n_knots in KNOTS if is_spline else ():
            self._try_knots(n_knots, remaining)
        if len(chosen := np.flatnonzero(remaining)):
            fit = self.axis.select(chosen).fit(self.sample.select(chosen))
            self.batches.append(Batch(chosen, fit, np.repeat([[-1.0], [1.0]], len(chosen), axis=1)))
            self._fit_status[chosen] = fit.status
            self.parameter[chosen] = 2 if is_spline else np.nan
        has_fitted_rows = np.isfinite(self._ends[0]) | (not is_spline)
        self.status = flag(self.status, (has_fitted_rows, self._fit_status))

    def _interior_quantiles(self, levels: Sequence[float]) -> Array:
        rows = self.rows
        if self.axis.has_boundary:
            rows = rows.take(
                np.flatnonzero(is_interior(rows)), rows.groups.masked(is_interior(rows))
            )
        return rows.quantiles(np.array(levels))

    def _standardized(self, p: Array, ids: Array | slice) -> Array:
        x = logit(clipped(p, self.rows.clip))
        return np.asarray((x - self.axis.centre[ids]) / self.axis.scale[ids])

    def _try_knots(self, n_knots: int, remaining: Array) -> None:
        """Fit the remaining groups that can carry this many knots, and tick them off."""
        if not np.count_nonzero(remaining):
            return
        levels, fewest = KNOTS[n_knots]
        knots = self._standardized(self._interior_quantiles(levels), slice(None))
        apart = (knots[1:] - knots[:-1] > 1e-9).all(axis=0)
        if not len(chosen := np.flatnonzero(remaining & apart & (self.sample.rarer >= fewest))):
            return
        sample, axis, knots = self.sample.select(chosen), self.axis.select(chosen), knots[:, chosen]

        def model(rows: Rows) -> LogisticModel:
            line = axis.model(rows)
            columns = line.columns + nonlinear_terms(line.columns[0], list(rows.each(knots)))
            return dataclasses.replace(line, columns=columns)

        start = np.concatenate([axis.start(sample), np.zeros((n_knots - 2, len(chosen)))])
        fit = Fit.of(sample, model, start, axis.status, _MAX_STEPS)
        self.batches.append(Batch(chosen, fit, knots))
        fitted = chosen[fit.status == Status.OK]
        remaining[fitted], self.parameter[fitted] = False, n_knots

    def covers(self, at: Array) -> Array:
        low, high = self.rows.around(at)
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
        for batch in self.batches:
            place = np.full(len(self.sample), -1)
            place[batch.chosen] = np.where(
                batch.fit.status == Status.OK, np.arange(len(batch.chosen)), -1
            )
            used = ... if (place >= 0).all() else place[ids] >= 0
            own = place[ids[used]] if len(place) > 1 else place
            columns = basis(
                self._standardized(at[used], batch.chosen[own]), list(batch.knots[:, own])
            )
            fitted[used] = expit(dot(list(batch.fit.theta[:, own]), columns))
        for end in (0, 1) if self.axis.has_boundary else ():
            there = 1.0 * (self.rows.p == end)
            rate = self.rows.total(there * self.rows.y) / self.rows.total(there)
            fitted = np.where(at == end, np.nan_to_num(rate, nan=end)[ids], fitted)
        return np.asarray(fitted - at)

    def calibrated(self, at: Array) -> Fields:
        batches = [
            dataclasses.replace(
                x, fit=CalibratedFit.beside(x.fit, x.fit.sample.rows.more[PREDICTION])
            )
            for x in self.batches
        ]
        found, confidence = self._fields(at, batches), self.sample.design.confidence
        # Its Wald band misses the long tail towards no events, which a binomial range has.
        predicted, z = found["observed"], critical_value(confidence)
        sd = (logit(found["upper"]) - logit(predicted)) / z * predicted * (1 - predicted)
        return binomial_range(predicted, sd**2, confidence)

    def fields(self, at: Array) -> Fields:
        return self._fields(at, self.batches)

    def _fields(self, at: Array, batches: list[Batch]) -> Fields:
        names = ("observed", *INTERVAL, *BAND)
        values = np.full((len(names), *at.shape), np.nan)
        status = self._fit_status[None].repeat(len(at), axis=0)
        x = self._standardized(np.concatenate([at, self._ends]), slice(None))
        for batch in batches:
            own, fitted = x[:, batch.chosen], batch.fit.status == Status.OK
            band = bands(batch.fit, batch.knots, own[:-2], own[-2:])
            found = np.array([band[name] for name in names])
            values[..., batch.chosen[fitted]] = found[..., fitted]
            status[:, batch.chosen[fitted]] = band["status"][:, fitted]
        fields = dict(zip(names, values, strict=True), status=status)
        if self._has_own_points and ((at == 0) | (at == 1)).any():
            rates = local_rates(self.sample, 1.0 * (self.rows.p == np.array([[0.0], [1.0]])))
            rates["observed"] = rates["estimate"]
            for end in (0, 1):
                values_at_end = {name: rates[name.split("_")[-1]][end] for name in fields}
                fields = overwrite(fields, at == end, **values_at_end)
        return fields
