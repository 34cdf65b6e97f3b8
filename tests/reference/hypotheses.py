"""The four tests of perfect calibration."""

import numpy as np
from scipy import stats
from scipy.special import expit, logit

from . import bins, fits
from .design import quantile
from .terms import surprise
from .variance import binomial_working_variance, mean, variance

N_PATHS = 10_000


def is_textbook(d):
    return d.vcov == "model" and d.weights is None and d.follow_up is None


def _null_variance(d):
    """Of each row's weighted residual. It only sets a scale, and ignores censoring."""
    return d.w**2 * d.p * (1 - d.p)


def _chi_square(statistic, dof):
    return {"statistic": statistic, "dof": dof, "p_value": stats.chi2.sf(statistic, dof)}


def against_sign_flips(d, residuals):
    """Refer |Σ U_g|² to the scaled χ² with its mean and variance when the U_g flip signs."""
    U_g = d.unit_totals(d.scores(residuals))
    products = U_g @ U_g.T
    # |Σ ±U_g|² is the fixed diagonal of the products, plus each pair twice with a random sign.
    expected, spread = np.trace(products), 4 * (np.triu(products, 1) ** 2).sum()
    dof = 2 * expected**2 / spread
    return _chi_square(products.sum() * dof / expected, dof)


def spiegelhalter(d):
    jump = 1 - 2 * d.p
    excess = (d.y - d.p) * jump
    if is_textbook(d):
        statistic, dof = excess.sum() / np.sqrt(_null_variance(d) @ jump**2), np.inf
    else:
        estimate, equation = mean(d, excess, working=binomial_working_variance(d, jump))
        se, dof, *_ = variance(d, equation)
        statistic = estimate / se
    return {"statistic": statistic, "dof": dof, "p_value": 2 * stats.t.sf(abs(statistic), dof)}


def hosmer_lemeshow(d, edges):
    columns = []
    for rows in bins.members(d, edges):
        risk = np.average(d.p[rows], weights=d.w[rows])
        if sd := np.sqrt(risk * (1 - risk) * (d.v[rows] ** 2).sum()):
            columns.append(rows * (d.y - d.p) / sd)
    residuals = np.column_stack(columns)
    if is_textbook(d):
        return _chi_square((residuals.sum(axis=0) ** 2).sum(), len(columns))
    return against_sign_flips(d, residuals)


def recalibration(d):
    X = np.column_stack([np.ones(d.n), logit(d.p)])
    if is_textbook(d):
        theta, _ = fits.logistic(d, X)
        return _chi_square(2 * (surprise(d.y, d.p) - surprise(d.y, expit(X @ theta))).sum(), 2)
    # Under the null, the two scores are then uncorrelated and of unit variance.
    whitened = X @ np.linalg.inv(np.linalg.cholesky(X.T * _null_variance(d) @ X)).T
    return against_sign_flips(d, whitened * (d.y - d.p)[:, None])


def brownian_tail(x):
    """P(max |B(t)| > x) for t from 0 to 1, by Feller's series."""
    odd = 2 * np.arange(200) + 1
    terms = (-1) ** (odd // 2) / odd * np.exp(-((odd * np.pi / x) ** 2) / 8)
    return 1 - 4 / np.pi * terms.sum()


def cumulative_is_simulated(d):
    return not is_textbook(d) or len(np.unique(d.p)) <= 32


def cumulative(d, seed=1):
    """Where the p-value is simulated, it matches the library's only to Monte Carlo error."""
    rng, sd = np.random.default_rng(seed), np.sqrt(_null_variance(d).sum())
    at = np.unique(d.p) if is_textbook(d) else quantile(d.p, d.w, np.arange(1, 33) / 32)
    counted = d.p[:, None] <= at
    U_g = d.unit_totals(d.scores(counted * (d.y - d.p)[:, None])) / sd
    statistic = np.abs(U_g.sum(axis=0)).max()
    steps = np.sqrt(_null_variance(d) @ (d.p[:, None] == at)) / sd

    if not cumulative_is_simulated(d):
        # Siegmund's correction: 0.5826 of a step's deviation, averaged over the path's variance.
        p_value = brownian_tail(statistic + 0.5826 * np.average(steps, weights=steps**2))
        return {"statistic": statistic, "dof": np.nan, "p_value": p_value}
    if is_textbook(d):
        paths = np.cumsum(steps * rng.standard_normal((N_PATHS, len(at))), axis=1)
    elif d.by_cluster and len(U_g) <= 256:
        paths = rng.choice([-1.0, 1.0], (N_PATHS, len(U_g))) @ U_g
    else:
        paths = rng.multivariate_normal(np.zeros(len(at)), U_g.T @ U_g, N_PATHS)
    p_value = np.mean(np.abs(paths).max(axis=1) >= statistic * (1 - 1e-9))
    return {"statistic": statistic, "dof": np.nan, "p_value": p_value}
