"""Random-effects pooling: REML, with Hartung and Knapp's interval.

Knapp and Hartung (2003), Statistics in Medicine 22, 2693-2710.
Riley, Higgins and Deeks (2011), BMJ 342, d549, for the prediction interval.
"""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import scipy

from calibframe.combine.working import Studies, working_curve, working_estimates
from calibframe.engine.arrays import Array, Fields, around, take
from calibframe.engine.groups import Groups
from calibframe.engine.results import POOLED, Status, dtype_of, flag
from calibframe.errors import CalibrationError
from calibframe.inference.intervals import IDENTITY, LOG, LOGIT, Scale
from calibframe.inference.rubin import Repeats
from calibframe.inference.variance import critical_value
from calibframe.terms import TERMS
from calibframe.terms.term import ANY

#: Stands in for a term's name where the estimates are points of a curve, or differences.
POINT = "(curve)"
DIFFERENCE = "(difference)"
_QUANTILES = 40
# The variances are estimates too. If they are a little too large, they hide that much of tau2.
_TRUSTED = 0.93
#: Families of studies; their estimates and variances; and any known tau2.
_Stacked: TypeAlias = tuple[Groups, Array, Array, Array | None]
SCALES = {"identity": IDENTITY, "log": LOG, "logit": LOGIT}


def _reml(studies: Groups, y: Array, variance: Array) -> tuple[Array, Array]:
    """The variance between studies, and the typical variance within one."""
    total, spread, k = studies.sum, studies.spread, studies.sizes

    def moments(tau2: Array) -> tuple[Array, Array, Array, Array]:
        """Twice the restricted score and information, tr(P), and Cochran's Q."""
        w = 1 / (variance + spread(tau2))
        squared = w * w
        sum1, sum2 = total(w), total(squared)
        residual = y - spread(total(w * y) / sum1)
        weighted = w * residual
        # In this form it stays positive even where one study has nearly all the weight.
        trace, twice = total(w * (spread(sum1) - w)) / sum1, w * weighted
        expected = sum2 - 2 * total(squared * w) / sum1 + (sum2 / sum1) ** 2
        information = 2 * (total(twice * weighted) - total(twice) ** 2 / sum1) - expected
        information = np.where(information > 0, information, expected)
        return total(weighted * weighted) - trace, information, trace, total(weighted * residual)

    low, high = np.zeros(len(k)), np.full(len(k), np.inf)
    score_at_zero, _, trace, q = moments(low)
    typical = (k - 1) / trace
    tau2 = np.maximum(q - (k - 1), 0) / trace
    for _ in range(100):
        score, information, _, _ = moments(tau2)
        low, high = np.where(score > 0, tau2, low), np.where(score > 0, high, tau2)
        newton = tau2 + score / information
        fallback = np.where((low == 0) & (score_at_zero <= 0), 0, (low + high) / 2)
        step = np.where((newton >= low) & (newton <= high), newton, fallback) - tau2
        tau2 = tau2 + step
        if not (np.abs(step) > 1e-7 * (tau2 + typical)).any():
            break
    return tau2, typical


def _mixed_limits(studies: Groups, y: Array, variance: Array, confidence: float) -> Array:
    """Limits for the mean and for a new group, from normals mixed over plausible values of tau2.

    Those solve Q(tau2) = a chi-square quantile. Nagashima, Noma and Furukawa (2019), SMMR 28.
    """
    total, spread, k = studies.sum, studies.spread, studies.sizes
    target = scipy.special.chdtri(k - 1, (np.arange(_QUANTILES)[:, None] + 0.5) / _QUANTILES)
    tau2 = np.zeros(target.shape)
    for _ in range(50):
        w = 1 / (variance + spread(tau2))
        mean = total(w * y) / total(w)
        squares = w * (y - spread(mean)) ** 2
        Q = total(squares)
        # Newton's method on 1 / Q, which is nearly straight.
        step = np.where(target < Q, Q * (Q / target - 1) / total(w * squares), 0)
        tau2 += step
        if not (step > 1e-3 * tau2).any():
            break
    sd = np.sqrt([1 / total(w), tau2 + 1 / total(w)])[:, None]
    tails = np.array([[1 - confidence], [1 + confidence]]) / 2
    ends = mean + sd * scipy.special.ndtri(tails)[:, None]
    low, high = ends.min(axis=2), ends.max(axis=2)
    for _ in range(30):
        middle = (low + high) / 2
        is_below = scipy.special.ndtr((middle[:, :, None] - mean) / sd).mean(axis=2) < tails
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return np.where(k > 2, low, np.nan)


def _pool(
    studies: Groups, y: Array, variance: Array, given: Array | None, confidence: float, method: str
) -> Fields:
    """``given`` is tau2, where it has been estimated already."""
    k = studies.sizes
    tau2, typical = (np.where(k > 1, each, np.nan) for each in _reml(studies, y, variance))
    tau2 = tau2 if given is None else np.where(np.isnan(given), tau2, given + 0 * tau2)
    w = 1 / (variance + studies.spread(tau2))
    mean = studies.sum(w * y) / studies.sum(w)
    scatter = studies.sum(w * (y - studies.spread(mean)) ** 2) / (k - 1)
    se = np.sqrt(np.maximum(scatter, 1) / studies.sum(w)) + 0 * tau2
    margin = critical_value(confidence, k - 1) * se
    if method == "two_stage":
        reach = critical_value(confidence, k - 2) * np.sqrt(tau2 + se**2)
        low, high = mean - reach, mean + reach
    else:
        of_mean, (low, high) = _mixed_limits(studies, y, _TRUSTED * variance, confidence)
        # Groups of very unequal weight leave fewer degrees of freedom.
        even = np.minimum(2 * studies.sum(w) ** 2 / studies.sum(w**2), k)
        margin = np.fmax(
            critical_value(confidence, even - 1) * se, np.abs(of_mean - mean).max(axis=0)
        )
        # Among many small cohorts, Q has little power to see tau2.
        reach = np.sqrt(critical_value(confidence) ** 2 * tau2 + margin**2)
        low, high = np.minimum(low, mean - reach), np.maximum(high, mean + reach)
    return {
        "estimate": mean,
        "se": se,
        "lower": mean - margin,
        "upper": mean + margin,
        "pi_lower": low,
        "pi_upper": high,
        "tau2": tau2,
        "i2": tau2 / (tau2 + typical),
    }


def scale_of(term: str, estimates: Array, given: str | None) -> Scale:
    name = {POINT: "logit", DIFFERENCE: "identity"}.get(term, given)
    if term not in TERMS and name is None and len(estimates) and not (estimates < 0).any():
        raise CalibrationError(
            f"The term {term!r} is not one of calibframe's, so its scale is unknown. Rename it, "
            "for example to 'oe_ratio' or 'auc'; or pass scale='log' for a ratio, scale='logit' "
            "for a probability, or scale='identity'."
        )
    return TERMS[term].pooling if term in TERMS else SCALES[name or "identity"]


def _joined(found: list[Studies]) -> _Stacked:
    """Every item of every entry."""
    sizes = np.concatenate([np.full(len(each.y), each.y.shape[1]) for each in found])
    y, variance = (
        np.concatenate([getattr(x, name).ravel() for x in found]) for name in ("y", "variance")
    )
    tau2 = np.concatenate([np.full(len(x.y), np.nan) if x.tau2 is None else x.tau2 for x in found])
    return Groups.of_sizes(sizes), y, variance, tau2


def _on_own_scale(
    stacked: _Stacked, scale: Scale, bounds: tuple[float, float], confidence: float, method: str
) -> Fields:
    fields, sizes = _pool(*stacked, confidence, method), stacked[0].sizes
    fields["estimate"] = scale.inverse(fields["estimate"])
    for name in ("lower", "upper", "pi_lower", "pi_upper"):
        fields[name] = np.clip(scale.inverse(fields[name]), *bounds)
    fields["se"] *= scale.derivative(fields["estimate"])
    status = np.where(sizes < 3, Status.TOO_FEW_GROUPS, Status.OK)
    status = flag(status, (np.isnan(fields["se"]), Status.NOT_CONVERGED))
    return fields | {"status": status, "n_groups": sizes}


def _skewed(fields: Fields, most: float) -> Fields:
    """Errors cannot be negative, so those that vary have a long upper tail, as on a log scale."""
    ends, mean = {}, fields["estimate"]
    for name in ("upper", "pi_upper"):
        reach = fields[name] - mean
        relative = np.sqrt(fields["i2"]) * reach / np.maximum(mean, reach)
        ends[name] = np.minimum(mean + reach * scipy.special.exprel(relative), most)
    return ends


def _as_they_are(families: Groups, columns: Fields, scale: Scale) -> _Stacked:
    y = scale.link(columns["estimate"])
    variance = (columns["se"] / scale.derivative(columns["estimate"])) ** 2
    used = (columns["status"] == Status.OK) & (columns["se"] > 0) & np.isfinite(y + variance)
    return families.masked(used), y[used], variance[used], None


def _has_counts(columns: Fields) -> bool:
    known = np.isfinite(columns.get("n", np.nan) + columns.get("events", np.nan))
    return bool(np.any(known) and np.all(known | np.isnan(columns["estimate"])))


def _each(families: Groups, chosen: Array, columns: Fields) -> Iterator[Fields]:
    return (take(columns, slice(families.starts[i], families.ends[i])) for i in chosen)


def pool_estimates(
    families: Groups,
    names: Array,
    columns: Fields,
    confidence: float,
    given: str | None,
    method: str,
) -> Fields:
    """Pool each family of estimates, in the way that suits its entry in ``names``."""
    result = {name: np.empty(len(families), dtype_of(name)) for name in POOLED}
    for name in set(names.tolist()):
        chosen, term = np.flatnonzero(names == name), TERMS.get(name)
        index, groups = families.rows_of(chosen)
        own, is_inflated = take(columns, index), term is not None and not term.has_variance
        scale = scale_of(name, own["estimate"][own["se"] > 0], given)
        if term and method == "auto" and not is_inflated and _has_counts(own):
            each = _each(families, chosen, columns)
            stacked = _joined([working_estimates(term, cohorts, confidence) for cohorts in each])
        else:
            stacked = _as_they_are(groups, own | {"se": own["se"] * (not is_inflated)}, scale)
        fields = _on_own_scale(stacked, scale, term.bounds if term else ANY, confidence, method)
        if term and term.is_error and method == "auto":
            fields |= _skewed(fields, term.bounds[1])
        fields["n_excluded"] = families.sizes[chosen] - fields["n_groups"]
        fields["status"] = np.where(is_inflated, Status.INFLATED_BY_NOISE, fields["status"])
        for field, values in fields.items():
            result[field][chosen] = values
    return result


def pool_sketches(families: Groups, columns: Fields, at: Array, confidence: float) -> Fields:
    """The pooled curve, as ``(families, points)``; not where under two cohorts' risks reach."""
    chosen, shape = np.arange(len(families)), (len(families), len(at))
    found = [working_curve(cohorts, at) for cohorts in _each(families, chosen, columns)]
    fields = _on_own_scale(_joined(found or [Studies.none(0)]), LOGIT, (0, 1), confidence, "auto")
    fields = {name: values.reshape(shape) for name, values in fields.items()}
    low, high = around(at[:, None])
    reaches = (high >= columns["min_p"]) & (low <= columns["max_p"]) & (at % 1 > 0)[:, None]
    n = np.minimum(families.sum(reaches).T, fields.pop("n_groups"))
    status = np.where(n < 3, Status.TOO_FEW_GROUPS, fields.pop("status"))
    fields = {
        name: np.where(n < 2 + name.startswith("pi_"), np.nan, x) for name, x in fields.items()
    }
    return fields | {"n_groups": n, "n_excluded": families.sizes[:, None] - n, "status": status}


def across_repeats(repeats: Groups, items: Array, columns: Fields, confidence: float) -> Fields:
    """Rubin's rules for results that were pooled within each repeat."""
    status = repeats.max(columns["status"], Status.EMPTY)
    rule, estimate = Repeats(repeats, columns["status"]), columns["estimate"]
    found = {name: rule.mean(columns[name]) for name in POOLED}
    within, between = rule.mean(columns["se"] ** 2), rule.between(estimate)
    bounds = np.reshape([TERMS[x].bounds if x in TERMS else (0, 1) for x in items], (-1, 2)).T
    dof = rule.dof(within, between, np.full(len(repeats), 1e9))
    added = (
        critical_value(confidence, dof) ** 2 * (within + between)
        - critical_value(confidence) ** 2 * within
    )
    for name in ("lower", "upper", "pi_lower", "pi_upper"):
        reach = np.sqrt(rule.mean((columns[name] - estimate) ** 2) + added)
        found[name] = (found["estimate"] + (-reach if "lower" in name else reach)).clip(*bounds)
    counts = {
        name: np.nan_to_num(found[name]).round().astype(np.int64)
        for name in ("n_groups", "n_excluded")
    }
    return found | counts | {"se": np.sqrt(within + between), "status": status.astype(np.int8)}
