"""Two-stage random-effects pooling of estimates and standard errors."""

import numpy as np
from scipy import optimize

from .intervals import IDENTITY, LOG, LOGIT, critical

SCALES = {"oe_ratio": LOG, "auc": LOGIT, "curve": LOGIT}


def _projection(variances):
    """REML's P, for a model with only a mean."""
    w = 1 / variances
    return np.diag(w) - np.outer(w, w) / w.sum()


def reml(y, variances):
    """The variance between groups at which the restricted score is zero, or else 0."""

    def score(tau2):
        P = _projection(variances + tau2)
        return y @ P @ P @ y - np.trace(P)

    if score(0) <= 0:
        return 0.0
    return optimize.brentq(score, 0, 10 * (np.ptp(y) ** 2 + variances.max()), xtol=1e-16)


def pool(estimates, ses, name, confidence=0.95, bounds=(-np.inf, np.inf)):
    """``name`` is a term or ``"curve"``. Limits are kept within the term's ``bounds``."""
    scale, k = SCALES.get(name, IDENTITY), len(estimates)
    y, variances = scale.link(estimates), (ses * scale.derivative(estimates)) ** 2
    tau2 = reml(y, variances)
    w = 1 / (variances + tau2)
    centre = np.average(y, weights=w)
    hartung_knapp = w @ (y - centre) ** 2 / (k - 1)
    se = np.sqrt(max(hartung_knapp, 1) / w.sum())
    margin = critical(confidence, k - 1) * se
    reach = critical(confidence, k - 2) * np.sqrt(tau2 + se**2)
    # Higgins and Thompson's typical variance within a group.
    typical = (k - 1) / np.trace(_projection(variances))

    estimate = scale.inverse(centre)
    offsets = {"lower": -margin, "upper": margin, "pi_lower": -reach, "pi_upper": reach}
    return {
        "estimate": estimate,
        "se": se / scale.derivative(estimate),
        "tau2": tau2,
        "i2": tau2 / (tau2 + typical),
    } | {end: np.clip(scale.inverse(centre + each), *bounds) for end, each in offsets.items()}
