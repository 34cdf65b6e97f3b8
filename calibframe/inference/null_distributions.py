"""How large sums of residuals get by chance: under sign flips, and along a random walk."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy

from calibframe.engine.arrays import Array, matrix_product
from calibframe.engine.linalg import dot, pairs
from calibframe.study.design import Design
from calibframe.study.units import Units

_DRAWS = 1999
_MOST_FLIPPED = 256
#: By how many steps a random walk's maximum falls short of a Brownian one. Siegmund (1979).
OVERSHOOT = 0.5826


@dataclass(frozen=True)
class Scores:
    """Totals of several kinds of score, and the units' parts in them."""

    design: Design
    #: As ``(kinds, groups)``.
    totals: Array
    #: For each of the design's ways; centred, if the sampling fixed some totals.
    ways: list[Units]
    #: The degrees of freedom of a covariance from centred scores.
    dof: Array

    @property
    def sums(self) -> list[list[tuple[int, Units]]]:
        """The ways, with their signs, that make each covariance. The largest p-value counts."""
        single = [[(1, each)] for each in self.ways[:2]]
        return single + [list(zip((1, 1, -1), self.ways, strict=False))] * (len(self.ways) > 1)


def chi_square(scores: Scores) -> tuple[Array, Array, Array]:
    """|sum U_g|^2 as a chi-square with the mean and variance that it has if signs are flipped.

    Gives the scaled statistic, dof = (sum |U_g|^2)^2 / sum over g != h of (U_g' U_h)^2, and the
    p-value. Centred scores cannot be flipped, and get Rao and Scott's (1984) F test instead.
    """
    found, k, nu = [], len(scores.totals), scores.dof
    for ways in scores.sums:
        V = {
            (i, j): sum(sign * x.total(x["U"][i] * x["U"][j]) for sign, x in ways)
            for i, j in pairs(k)
        }
        mean = sum(V[i, i] for i in range(k))
        squares = sum((2 - (i == j)) * each**2 for (i, j), each in V.items())
        if scores.design.is_balanced:
            dof = np.clip(mean**2 * (1 + 1 / nu) / np.maximum(squares - mean**2 / nu, 1e-300), 1, k)
        else:
            half = squares - sum(sign * x.total(dot(x["U"], x["U"]) ** 2) for sign, x in ways)
            dof = np.where(half > 1e-9 * mean**2, mean**2 / half, np.nan)
        ratio = (scores.totals**2).sum(axis=0) / mean
        if scores.design.is_balanced:
            found.append([ratio * dof, dof, scipy.special.fdtrc(dof, dof * nu, ratio)])
        else:
            found.append([ratio * dof, dof, scipy.special.chdtrc(dof, ratio * dof)])
    best = np.nan_to_num(np.array(found)[:, 2], nan=-1).argmax(axis=0)
    statistic, dof, p_value = np.choose(best, np.array(found))
    return statistic, dof, p_value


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


def flipped_maxima(scores: Scores, group: int) -> Iterator[Array]:
    """The same under sign flips of few clusters; else for normal paths with that covariance."""
    design = scores.design
    for ways in scores.sums:
        covariance = np.zeros((len(scores.totals),) * 2)
        for sign, units in ways:
            own = slice(units.groups.starts[group], units.groups.ends[group])
            U = np.array([each[own] for each in units["U"]])
            covariance += sign * matrix_product(
                U if units.count is None else U * units.count[own], U.T
            )
        if (
            design.by_cluster
            and not design.is_balanced
            and len(ways) == 1
            and U.shape[1] <= _MOST_FLIPPED
        ):
            # Ordered by value, so that the result does not depend on the clusters' names.
            yield maxima(U[:, np.argsort(np.sqrt(np.arange(2, len(U) + 2)) @ U)], signs=True)
            continue
        # The symmetric root exists also where tied cut-offs make the covariance singular.
        values, vectors = np.linalg.eigh(covariance)
        found = maxima(
            vectors * np.sqrt(np.where(values > 1e-12 * values[-1], values, 0)) @ vectors.T
        )
        if design.is_balanced:
            # The covariance is itself uncertain, as in a t test.
            nu = scores.dof[group]
            found *= np.sqrt(nu / scipy.special.chdtri(nu, (np.arange(_DRAWS) + 0.5) / _DRAWS))
        yield found
