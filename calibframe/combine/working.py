"""For each cohort, an estimate and a variance that do not move together.

A small cohort's own standard error does move with its estimate, which biases inverse-variance
weights. Fits therefore come from one model of all cohorts, and means get a smoothed variance.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from calibframe.combine.one_stage import MixedModel
from calibframe.engine.arrays import Array, Fields, expit, logit, take
from calibframe.engine.groups import Groups
from calibframe.engine.quantiles import quantiles
from calibframe.engine.results import Status
from calibframe.fits.basis import basis
from calibframe.fits.spline import KNOTS
from calibframe.inference.variance import FEW_EVENTS
from calibframe.tables.sketch import CERTAIN, points
from calibframe.terms.term import Term

# A cohort's own design effect counts as much as all cohorts' when it has this many dof.
_PRIOR_DOF = 30
# A ratio or a fit needs this many expected events, or non-events, to be nearly unbiased.
_ENOUGH_EVENTS = 10
_USABLE = (Status.OK, Status.ONE_CLASS, Status.ONE_CLUSTER, Status.TOO_FEW_SUBJECTS)
_POWERS = np.array([1, 1.5, 0.5, 2])


@dataclass(frozen=True)
class Studies:
    """Estimates and variances ``(items, cohorts)`` on the scale of pooling."""

    y: Array
    variance: Array
    #: The variance between cohorts, if a model has estimated it.
    tau2: Array | None = None

    @classmethod
    def none(cls, n_items: int = 1) -> "Studies":
        return cls(np.empty((n_items, 0)), np.empty((n_items, 0)))


def working_estimates(term: Term, cohorts: Fields, confidence: float) -> Studies:
    """From each cohort's row of ``metrics()``; and from its sketch, if there is one."""
    # A sketch can be used even where the cohort's own fit failed.
    is_usable = cohorts["rate"] >= 0 if "rate" in cohorts else np.isin(cohorts["status"], _USABLE)
    cohorts = take(cohorts, np.flatnonzero((cohorts["n"] > 0) & is_usable))
    if len(cohorts["n"]) < 2:
        return Studies(np.zeros((1, len(cohorts["n"]))), np.ones((1, len(cohorts["n"]))))
    if term.name == "oe_ratio":
        return _ratios(cohorts, confidence)
    if term.name == "citl":
        return _levels(cohorts)
    if term.n_parameters == 2 and "rate" in cohorts:
        return _lines(cohorts, term.name == "slope")
    return _means(term, cohorts)


def _rarer(cohorts: Fields) -> Array:
    return np.asarray(np.minimum(cohorts["events"], cohorts["n"] - cohorts["events"]))


def _design_effect(cohorts: Fields, model_variance: Array) -> Array:
    """se^2 over the model's variance, shrunk towards its mean over the cohorts."""
    own = cohorts["se"] ** 2 / model_variance
    dof = np.fmin(
        np.fmin(_rarer(cohorts), cohorts.get("dof", np.inf)), cohorts.get("n_clusters", np.inf) - 1
    )
    dof = np.where(np.isfinite(own) & (own > 0), dof, 0)
    total = dof * np.where(dof > 0, own, 0)
    # A cohort of one or two events says little even about the mean.
    say = np.minimum(dof, _ENOUGH_EVENTS)
    mean = (say @ total + 1e-9) / (say @ dof + 1e-9)
    return np.asarray((total + _PRIOR_DOF * mean) / (dof + _PRIOR_DOF))


def _fitted(model: MixedModel, start: Array, contrasts: Array) -> Studies:
    fit = model.fit(start) if len(model.cohorts) > 1 else None
    unknown = np.full((len(contrasts), len(model.cohorts)), np.nan)
    return Studies(unknown, unknown) if fit is None else Studies(*fit.studies(contrasts))


def _ratios(cohorts: Fields, confidence: float) -> Studies:
    """Poisson counts O / f with the mean ratio * E / f, where f is their dispersion."""
    ratio, n = cohorts["estimate"], cohorts["n"]
    # A table shows E of a cohort without events only through its upper limit.
    bound = -np.log((1 - confidence) / 2) / cohorts.get("upper", np.full(len(n), np.nan))
    E = (
        n * cohorts["risk"]
        if "risk" in cohorts
        else np.where(ratio > 0, cohorts["events"] / ratio, bound)
    )
    if "risk" not in cohorts and (has_events := ratio > 0).any():
        # With clusters that limit holds a design effect. So the others' mean risk stands in,
        # weighted by their odds of having had no events.
        overall = np.average(ratio[has_events], weights=E[has_events])
        odds = 1 / np.expm1(np.minimum(overall * E[has_events], 50))
        risk = np.average((E / n)[has_events], weights=odds)
        E = np.where(~has_events & (cohorts.get("n_clusters", n) < n), n * risk, E)
    used = np.flatnonzero(np.isfinite(ratio * E) & (E > 0))
    weight = (E / _design_effect(cohorts, ratio / E))[used]
    model = MixedModel(
        Groups.equal(len(used), 1),
        ratio[used],
        weight,
        0 * weight,
        np.ones((1, len(used))),
        1,
        True,
    )
    return _fitted(model, np.log([weight @ ratio[used] / weight.sum()]), np.ones((1, 1)))


def _like_rows(cohorts: Fields) -> tuple[Array, Array, Array]:
    """Points as from a sketch, for a table: all subjects have the risk that gives its ``citl``."""
    n, events = cohorts["n"], cohorts["events"]
    L = logit(events / n) - cohorts["estimate"]
    known = np.isfinite(L)
    L = np.where(_rarer(cohorts) == 0, logit(n[known] @ expit(L[known]) / n[known].sum()), L)
    weight = np.column_stack([events, n - events]) * np.isfinite(L)[:, None]
    return np.tile([True, False], (len(n), 1)), np.nan_to_num(np.column_stack([L, L])), weight


def _model(y: Array, L: Array, weight: Array, columns: list[Array], n_random: int) -> MixedModel:
    """With L as the offset."""
    used, sizes = weight > 0, np.count_nonzero(weight > 0, axis=1)
    X = np.array([each[used] for each in columns])
    return MixedModel(
        Groups.of_sizes(sizes[sizes > 0]), y[used], weight[used], L[used], X, n_random
    )


def _level_effect(cohorts: Fields, L: Array, weight: Array) -> Array:
    """The design effect on ``citl``, which these rows estimate unless they hold it apart."""
    citl, se = cohorts.get("citl", cohorts["estimate"]), cohorts.get("citl se", cohorts["se"])
    risk = expit(L + citl[:, None])
    return _design_effect(cohorts | {"se": se}, 1 / (weight * risk * (1 - risk)).sum(axis=1))


def _levels(cohorts: Fields) -> Studies:
    y, L, weight = points(cohorts) if "rate" in cohorts else _like_rows(cohorts)
    model = _model(y, L, weight / _level_effect(cohorts, L, weight)[:, None], [np.ones(L.shape)], 1)
    return _fitted(model, np.zeros(1), np.ones((1, 1)))


def _for_slopes(cohorts: Fields) -> tuple[Array, Array, Array, float]:
    """Points without the certain ones, and without cohorts where those were wrong; the centre."""
    y, L, weight = points(cohorts)
    is_certain = np.abs(L) > CERTAIN - 1
    is_wrong = (is_certain & (weight > 0) & (y != (L > 0))).any(axis=1, keepdims=True)
    weight = weight / _level_effect(cohorts, L, weight)[:, None]
    weight *= ~is_certain & ~is_wrong
    information = weight * expit(L) * expit(-L)
    return y, L, weight, float(np.sum(information * L) / information.sum())


def _lines(cohorts: Fields, is_slope: bool) -> Studies:
    """Level and slope both vary. With L as the offset, the second coefficient is slope - 1."""
    y, L, weight, centre = _for_slopes(cohorts)
    contrast = np.array([[0, 1] if is_slope else [1, -centre]])
    found = _fitted(_model(y, L, weight, [np.ones(L.shape), L - centre], 2), np.zeros(2), contrast)
    return Studies(found.y + is_slope, found.variance, found.tau2)


def working_curve(cohorts: Fields, at: Array) -> Studies:
    """One spline for all cohorts, about which each has its own level and slope."""
    y, L, weight, centre = _for_slopes(cohorts)
    x, used, target = L - centre, weight > 0, logit(at.clip(1e-15, 1 - 1e-15))
    order, found = np.argsort(x[used]), Studies.none(len(at))
    rarer = min(cohorts["events"].sum(), (cohorts["n"] - cohorts["events"]).sum())
    for levels, fewest in (*KNOTS.values(), ((), 0)):
        whole = Groups.equal(1, len(order))
        knots = list(quantiles(whole, x[used][order], weight[used][order], np.array(levels)))
        if (
            rarer >= fewest
            and (np.diff(knots, axis=0) > 1e-6).all()
            and not np.isfinite(found.y).any()
        ):
            contrasts = np.array(basis(target - centre, knots)).T
            model = _model(y, L, weight, basis(x, knots), 2)
            found = _fitted(model, np.zeros(contrasts.shape[1]), contrasts)
    return Studies(found.y + target[:, None], found.variance, found.tau2)


def _skill(n: Array, rarer: Array, brier: Array, uncertainty: Array) -> tuple[Array, Array, float]:
    """Its tangent at the ratio of the mean scores; also the divisors, and that ratio."""
    mean = np.nansum(n * uncertainty) / n.sum()
    ratio = np.nansum(n * brier) / n.sum() / mean
    # A small cohort's own uncertainty is too noisy to divide by.
    own = np.minimum(n * rarer.sum() / n.sum() / 100, 1)
    divisor = own * uncertainty + (1 - own) * mean
    return 1 - ratio + (ratio * uncertainty - brier) / divisor, divisor, ratio


def _unbiased_from_sketches(cohorts: Fields, is_skill: bool) -> tuple[Array, Array]:
    """The uncertainty or the skill, and its error, which few events take from the sketch."""
    n, rate, (y, L, weight) = cohorts["n"], cohorts["rate"], points(cohorts)
    value, influence = cohorts["uncertainty"], (y - rate[:, None]) ** 2
    if is_skill:
        errors, brier = (y - expit(L)) ** 2, (1 - cohorts["estimate"]) * rate * (1 - rate)
        brier = np.where(np.isfinite(brier), brier, (weight * errors).sum(axis=1) / n)
        value, divisor, ratio = _skill(n, _rarer(cohorts), brier, value)
        influence = (ratio * influence - errors) / divisor[:, None]
    influence -= (weight * influence).sum(axis=1, keepdims=True) / n[:, None]
    variance = (weight * influence**2).sum(axis=1) / (n * (n - 1))
    se = np.sqrt(variance * _level_effect(cohorts, L, weight))
    return value, np.where(_rarer(cohorts) < FEW_EVENTS, se, cohorts["se"])


def _unbiased_from_counts(cohorts: Fields, is_skill: bool) -> tuple[Array, Array]:
    """The same from a table, as far as its counts allow."""
    value, n, rate = cohorts["estimate"], cohorts["n"], cohorts["events"] / cohorts["n"]
    plain = rate * (1 - rate)
    if not is_skill:
        # A weighted rate is not the one that the counts give.
        factor = np.where(np.isclose(value, plain, 0.01), n / (n - 1), 1)
        return value * factor, cohorts["se"] * factor
    brier = (1 - value) * plain
    if (known := np.isfinite(brier)).sum() > 2:
        # A cohort of one class has no skill to show its Brier score, which is linear in the rate.
        X = np.column_stack([np.ones(len(n)), rate])
        fitted = X @ np.linalg.lstsq(X[known], brier[known])[0]
        brier = np.where(known, brier, np.maximum(fitted, 0))
    value, divisor, _ = _skill(n, _rarer(cohorts), brier, plain * n / (n - 1))
    return value, cohorts["se"] * plain / divisor


def _means(term: Term, cohorts: Fields) -> Studies:
    """Variances fall as a power of the cohort's size; a scale is reached by one tangent."""
    value, se, n, events = (cohorts[name] for name in ("estimate", "se", "n", "events"))
    size, used = n, np.isfinite(value)
    if term.name in ("uncertainty", "brier_skill"):
        unbiased = _unbiased_from_sketches if "rate" in cohorts else _unbiased_from_counts
        value, se = unbiased(cohorts, term.name == "brier_skill")
        used = np.isfinite(value)
    elif term.rests_on == "classes":
        size = events * (n - events) / n
        # The jackknife, which has finite degrees of freedom, overstates a small class's variance.
        se = se * np.sqrt(1 - np.isfinite(cohorts.get("dof", np.inf)) / _rarer(cohorts))
    elif term.rests_on == "events" or term.n_parameters == 2:
        enough = n * _rarer(cohorts).sum() / n.sum() >= _ENOUGH_EVENTS
        used &= enough | (np.count_nonzero(enough & used) < 3)
    known = used & np.isfinite(se)
    if not (se[known] > 0).any():
        return Studies.none()
    # The power with the best gamma likelihood; 1 unless another is clearly better.
    levels = np.array([np.mean(se[known] ** 2 * size[known] ** power) for power in _POWERS])
    deviance = known.sum() * np.log(levels) - _POWERS * np.log(size[known]).sum()
    best = np.argmin(deviance + 2 * (_POWERS != 1))
    value, variance = value[used], levels[best] / size[used] ** _POWERS[best]
    mean = np.average(value, weights=1 / (variance + np.median(variance)))
    # Cohorts that agree far better than their errors allow show those errors to be too large.
    Q, dof = np.sum((value - mean) ** 2 / variance), len(value) - 1
    if dof >= _PRIOR_DOF and Q > 0 and scipy.special.chdtr(dof, Q) < 0.05:
        variance *= Q / dof
    slope = term.pooling.derivative(np.array(mean))
    y = term.pooling.link(np.array(mean)) + (value - mean) / slope
    return Studies(y[None], (variance / slope**2)[None]) if np.isfinite(y).all() else Studies.none()
