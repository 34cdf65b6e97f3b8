"""How large sums of residuals get by chance: under sign flips, and along a random walk."""

from functools import cache

import numpy as np
import scipy

from calibframe.engine.arrays import Array, matrix_product
from calibframe.engine.linalg import dot, pairs
from calibframe.study.design import Units

_DRAWS = 1999
_MOST_FLIPPED = 256
#: By how many steps a random walk's maximum falls short of a Brownian one. Siegmund (1979).
OVERSHOOT = 0.5826


def flipped_chi_square(units: Units) -> tuple[Array, Array]:
    """|sum U_g|^2 as a chi-square with the mean and variance that it has if signs are flipped.

    Gives the scaled statistic, and dof = (sum |U_g|^2)^2 / sum over g != h of (U_g' U_h)^2.
    """
    U = units["U"]
    lengths = dot(U, U)
    mean = units.total(lengths)
    all_pairs = sum((2 - (i == j)) * units.total(U[i] * U[j]) ** 2 for i, j in pairs(len(U)))
    half_variance = all_pairs - units.total(lengths**2)
    dof = np.where(half_variance > 1e-9 * mean**2, mean**2 / half_variance, np.nan)
    return sum(units.total(each) ** 2 for each in U) * dof / mean, dof


def brownian_tail(level: Array) -> Array:
    """P(max |B(t)| > level) on [0, 1], by repeated reflection."""
    k = np.arange(40)[:, None]
    series = 4 * ((-1.0) ** k * scipy.special.ndtr(-(2 * k + 1) * level)).sum(axis=0)
    return np.where(level < 0.15, 1, np.minimum(series, 1))


def poisson_root(z: Array, mean: Array) -> Array:
    """The root of the deviance of a Poisson count z standard deviations above its mean."""
    return np.asarray(
        np.sqrt(2 * scipy.special.kl_div(np.maximum(mean + z * np.sqrt(mean), 0), mean))
    )


@cache
def _fixed_draws(signs: bool) -> Array:
    """Normal numbers or their signs, as ``(batches, steps, draws)``.

    The batches are so small that BLAS multiplies them without threads of its own.
    """
    normal = np.random.default_rng(0).standard_normal(((_DRAWS + 1) // 16, 16, _MOST_FLIPPED))
    return np.ascontiguousarray((np.sign(normal) if signs else normal).mT)


def maxima(loadings: Array, signs: bool = False) -> Array:
    """The largest size of each simulated path; a row of ``loadings`` makes one of its points."""
    paths = np.abs(loadings @ _fixed_draws(signs)[:, : loadings.shape[1]])
    return np.asarray(paths.swapaxes(0, 1).reshape(len(loadings), -1).max(axis=0)[:_DRAWS])


def flipped_maxima(units: Units, group: int, are_clusters: bool) -> Array:
    """The same under sign flips of few clusters; else for normal paths with that covariance."""
    own = slice(units.groups.starts[group], units.groups.ends[group])
    U = np.array([each[own] for each in units["U"]])
    if are_clusters and units.count is None and U.shape[1] <= _MOST_FLIPPED:
        # Ordered by value, so that the result does not depend on the clusters' names.
        return maxima(U[:, np.argsort(np.sqrt(np.arange(2, len(U) + 2)) @ U)], signs=True)
    covariance = matrix_product(U if units.count is None else U * units.count[own], U.T)
    # Tied cut-offs make it singular.
    ridge = (1e-9 * covariance.diagonal().max() + 1e-300) * np.eye(len(U))
    return maxima(np.linalg.cholesky(covariance + ridge))
