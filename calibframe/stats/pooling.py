"""Random-effects pooling: REML, with Hartung and Knapp's interval."""

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields
from calibframe.core.errors import CalibrationError
from calibframe.core.schema import POOLED_FIELDS, dtype_of
from calibframe.core.segments import Segments
from calibframe.stats.estimate import IDENTITY, LOG, LOGIT, Scale, critical_value
from calibframe.stats.terms import TERMS

#: Stands in for a term's name where the estimates are points of a curve, or differences.
CURVE = "(curve)"
DIFFERENCE = "(difference)"
SCALES = {"identity": IDENTITY, "log": LOG, "logit": LOGIT}


def _reml(studies: Segments, y: Array, variance: Array) -> tuple[Array, Array]:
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


def _pool(studies: Segments, y: Array, variance: Array, confidence: float) -> Fields:
    k = studies.sizes
    tau2, typical = (np.where(k > 1, each, np.nan) for each in _reml(studies, y, variance))
    w = 1 / (variance + studies.spread(tau2))
    mean = studies.sum(w * y) / studies.sum(w)
    scatter = studies.sum(w * (y - studies.spread(mean)) ** 2) / (k - 1)
    se = np.sqrt(np.maximum(scatter, 1) / studies.sum(w))
    dofs, place = np.unique(k, return_inverse=True)
    margin = critical_value(confidence, dofs - 1)[place] * se
    reach = critical_value(confidence, dofs - 2)[place] * np.sqrt(tau2 + se**2)
    return {
        "estimate": mean,
        "se": se,
        "lower": mean - margin,
        "upper": mean + margin,
        "pi_lower": mean - reach,
        "pi_upper": mean + reach,
        "tau2": tau2,
        "i2": tau2 / (tau2 + typical),
    }


def _scale_and_bounds(
    term: str, estimates: Array, given: str | None
) -> tuple[Scale, tuple[float, float]]:
    if term in TERMS:
        return TERMS[term].pooling, TERMS[term].bounds
    name = {CURVE: "logit", DIFFERENCE: "identity"}.get(term, given)
    if name is None and len(estimates) and not (estimates < 0).any():
        raise CalibrationError(
            f"The term {term!r} is not one of calibframe's, so its scale is unknown. Rename it, "
            "for example to 'oe_ratio' or 'auc'; or pass scale='log' for a ratio, scale='logit' "
            "for a probability, or scale='identity'."
        )
    return SCALES[name or "identity"], (-np.inf, np.inf)


def pool_estimates(
    studies: Segments,
    terms: Array,
    estimate: Array,
    se: Array,
    ok: Array,
    confidence: float,
    given: str | None,
) -> Fields:
    """Pool each segment of estimates, on the scale that suits its entry in ``terms``."""
    fields = {name: np.empty(len(studies), dtype_of(name)) for name in POOLED_FIELDS}
    for term in set(terms.tolist()):
        chosen = np.flatnonzero(terms == term)
        rows, own = studies.rows_of(chosen)
        for name, values in _pool_term(
            own, term, estimate[rows], se[rows], ok[rows], confidence, given
        ).items():
            fields[name][chosen] = values
    return fields


def _pool_term(
    studies: Segments,
    term: str,
    estimate: Array,
    se: Array,
    ok: Array,
    confidence: float,
    given: str | None,
) -> Fields:
    scale, bounds = _scale_and_bounds(term, estimate[ok], given)
    with np.errstate(all="ignore"):
        y, variance = scale.link(estimate), (se / scale.stretch(estimate)) ** 2
        used = ok & np.isfinite(y) & np.isfinite(variance) & (variance > 0)
        kept = studies.masked(used)
        fields = _pool(kept, y[used], variance[used], confidence)
        for name in ("estimate", "lower", "upper", "pi_lower", "pi_upper"):
            fields[name] = scale.inverse(fields[name])
            if name != "estimate":
                fields[name] = np.clip(fields[name], *bounds)
        fields["se"] = fields["se"] * scale.stretch(fields["estimate"])
    codes = np.where(kept.sizes < 3, status.TOO_FEW_GROUPS, status.OK)
    return fields | {
        "n_groups": kept.sizes.astype(np.int64),
        "n_excluded": (studies.sizes - kept.sizes).astype(np.int64),
        "status": status.flag(codes, (np.isnan(fields["se"]), status.NOT_CONVERGED)),
    }
