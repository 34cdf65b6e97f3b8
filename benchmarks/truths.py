"""What each statistic is in the simulated population, from the generator's own risks."""

from functools import cache

import numpy as np
from scipy.optimize import brentq, root
from scipy.special import entr, expit, logit, ndtri

#: The intercept and slope of the true risk on the predicted log-odds.
TRUTHS = {"calibrated": (0.0, 1.0), "miscalibrated": (-0.6, 0.75)}
SPREAD, OTHER_MODEL_NOISE = 1.1, 0.5


def true_risk(p, truth):
    intercept, slope = TRUTHS[truth]
    return expit(intercept + slope * logit(p))


def normal_grid(n):
    grid = ndtri((np.arange(n) + 0.5) / n)
    return grid / grid.std()


@cache
def predictions(centre):
    """The population's predictions, in order and equally likely."""
    return expit(centre + SPREAD * normal_grid(200_000))


def terms_of(p, risk):
    """Every term, for ordered predictions whose true risks rise with them."""
    rate, x, gap = risk.mean(), logit(p), np.abs(risk - p)
    X = np.array([np.ones(len(p)), x])
    intercept, slope = root(lambda b: X @ (risk - expit(b @ X)) / len(p), [0, 1], tol=1e-12).x
    best, brier = np.mean(risk * (1 - risk)), np.mean(risk * (1 - risk) + gap**2)
    log_loss = -np.mean(risk * np.log(p) + (1 - risk) * np.log1p(-p))
    below = np.cumsum(1 - risk) - (1 - risk) / 2
    by_decile = np.abs((risk - p).reshape(10, -1).mean(axis=1))
    return {
        "observed": rate,
        "predicted": p.mean(),
        "difference": rate - p.mean(),
        "oe_ratio": rate / p.mean(),
        "citl": brentq(lambda a: np.mean(risk - expit(x + a)), -9, 9),
        "intercept": intercept,
        "slope": slope,
        "brier": brier,
        "reliability": brier - best,
        "debiased_reliability": np.mean(by_decile**2),
        "resolution": rate * (1 - rate) - best,
        "uncertainty": rate * (1 - rate),
        "brier_skill": 1 - brier / (rate * (1 - rate)),
        "log_loss": log_loss,
        "log_loss_reliability": log_loss - np.mean(entr(risk) + entr(1 - risk)),
        "auc": risk @ below / (risk.sum() * (1 - risk).sum()),
        "discrimination_slope": np.average(p, weights=risk) - np.average(p, weights=1 - risk),
        "ici": gap.mean(),
        "e90": np.quantile(gap, 0.9),
        "emax": gap.max(),
        "ece": by_decile.mean(),
        "mce": by_decile.max(),
    }


@cache
def terms(centre, truth):
    return terms_of(predictions(centre), true_risk(predictions(centre), truth))


@cache
def differences(centre, truth):
    """The noisier model's terms minus the first one's."""
    score, noise = np.meshgrid(centre + SPREAD * normal_grid(5000), normal_grid(40))
    q = expit(score + OTHER_MODEL_NOISE * noise).ravel()
    order = np.argsort(q)
    other = terms_of(q[order], true_risk(expit(score.ravel()), truth)[order])
    return {name: value - terms(centre, truth)[name] for name, value in other.items()}


def net_benefit(thresholds, centre, truth):
    p = predictions(centre)
    risk = true_risk(p, truth)
    return [np.mean((p >= t) * (risk - (1 - risk) * t / (1 - t))) for t in thresholds]


def rate_between(low, high, centre, truth):
    """The event rate among predictions in each interval."""
    p = predictions(centre)
    running, share = np.cumsum(true_risk(p, truth)), np.arange(1.0, len(p) + 1)
    events, size = (np.interp(high, p, each) - np.interp(low, p, each) for each in (running, share))
    # Beyond the grid, the nearer edge stands for the interval.
    edge = np.clip(0.5, low, high)
    return np.where(size > 0, events / np.maximum(size, 1e-9), true_risk(edge, truth))


def difference_up_to(at, centre, truth):
    p = predictions(centre)
    return np.interp(at, p, np.cumsum(true_risk(p, truth) - p) / len(p))


def typical_predictions(centre, levels=(0.1, 0.5, 0.9)):
    return expit(centre + SPREAD * ndtri(np.array(levels)))
