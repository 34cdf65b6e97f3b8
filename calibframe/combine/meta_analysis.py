"""Random-effects pooling: REML, with Hartung and Knapp's interval.

Knapp and Hartung (2003), Statistics in Medicine 22, 2693-2710.
Riley, Higgins and Deeks (2011), BMJ 342, d549, for the prediction interval.
"""

import numpy as np

from calibframe.engine.arrays import Array, Fields, take
from calibframe.engine.groups import Groups
from calibframe.engine.results import POOLED, Status, dtype_of, flag
from calibframe.errors import CalibrationError
from calibframe.inference.intervals import IDENTITY, LOG, LOGIT, Scale, critical_value
from calibframe.terms import TERMS
from calibframe.terms.term import ANY

#: Stands in for a term's name where the estimates are points of a curve, or differences.
POINT = "(curve)"
DIFFERENCE = "(difference)"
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


def _pool(studies: Groups, y: Array, variance: Array, confidence: float) -> Fields:
    k = studies.sizes
    tau2, typical = (np.where(k > 1, each, np.nan) for each in _reml(studies, y, variance))
    w = 1 / (variance + studies.spread(tau2))
    mean = studies.sum(w * y) / studies.sum(w)
    scatter = studies.sum(w * (y - studies.spread(mean)) ** 2) / (k - 1)
    se = np.sqrt(np.maximum(scatter, 1) / studies.sum(w))
    margin = critical_value(confidence, k - 1) * se
    prediction = critical_value(confidence, k - 2) * np.sqrt(tau2 + se**2)
    return {
        "estimate": mean,
        "se": se,
        "lower": mean - margin,
        "upper": mean + margin,
        "pi_lower": mean - prediction,
        "pi_upper": mean + prediction,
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


def pool_estimates(
    studies: Groups, terms: Array, columns: Fields, confidence: float, given: str | None
) -> Fields:
    """Pool each group of estimates, on the scale that suits its entry in ``terms``."""
    result = {name: np.empty(len(studies), dtype_of(name)) for name in POOLED}
    for term in set(terms.tolist()):
        chosen = np.flatnonzero(terms == term)
        index, own = studies.rows_of(chosen)
        estimate, se, ok = take(columns, index).values()
        scale = scale_of(term, estimate[ok], given)
        y, variance = scale.link(estimate), (se / scale.derivative(estimate)) ** 2
        used = ok & np.isfinite(y) & np.isfinite(variance) & (variance > 0)
        kept = own.masked(used)
        fields = _pool(kept, y[used], variance[used], confidence)
        fields["estimate"] = scale.inverse(fields["estimate"])
        for name in ("lower", "upper", "pi_lower", "pi_upper"):
            fields[name] = np.clip(
                scale.inverse(fields[name]), *(TERMS[term].bounds if term in TERMS else ANY)
            )
        fields["se"] *= scale.derivative(fields["estimate"])
        status = np.where(kept.sizes < 3, Status.TOO_FEW_GROUPS, Status.OK)
        fields["status"] = flag(status, (np.isnan(fields["se"]), Status.NOT_CONVERGED))
        for name, values in (
            fields | {"n_groups": kept.sizes, "n_excluded": own.sizes - kept.sizes}
        ).items():
            result[name][chosen] = values
    return result
