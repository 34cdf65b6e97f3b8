"""Weighted sums of squared means, with what noise adds to them removed.

The means d have the covariance C, and S is the diagonal of their weights. Then d' S d has the bias
tr(S C) and the variance 4 d' S C S d + 2 tr(S C S C). Mathai and Provost (1992), chapter 3.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, cached
from calibframe.engine.linalg import dense, pairs
from calibframe.study.units import Units


@dataclass(frozen=True, eq=False)
class Quadratic:
    #: As ``(means, groups)``.
    means: Array
    weights: Array
    #: For each way of the design, each unit's deviation ``U`` in each mean.
    ways: list[Units]
    #: The least variance to believe for each mean.
    least: Array | float = 0.0

    def minus(self, other: "Quadratic") -> "Quadratic":
        """The difference is such a sum too, with negative weights for the other's means."""

        def padded(units: Units, before: int, after: int) -> Units:
            zeros = [np.zeros(units.groups.n_rows)]
            return replace(units, sums={"U": zeros * before + units["U"] + zeros * after})

        ways = [
            padded(ours, 0, len(other.means)).minus(padded(theirs, len(self.means), 0))
            for ours, theirs in zip(self.ways, other.ways, strict=True)
        ]
        means = np.vstack([self.means, -other.means])
        return Quadratic(means, np.vstack([self.weights, -other.weights]), ways)

    @cached
    def _moments(self) -> tuple[Array, Array, Array]:
        """tr(S C), tr(S C S C) and d' S C S d."""
        C, S = np.zeros(1), self.weights
        for sign, units in zip((1, 1, -1), self.ways, strict=False):
            U = [units.centred(each) for each in units["U"]]
            C = C + sign * dense(np.array([units.total(U[i] * U[j]) for i, j in pairs(len(U))]))
        diagonal = np.einsum("iig->ig", C)
        np.maximum(diagonal, self.least, out=diagonal)
        weighted = S * self.means
        return (
            np.einsum("ig,iig->g", S, C),
            np.einsum("ig,jg,ijg->g", S, S, C * C),
            np.einsum("ig,jg,ijg->g", weighted, weighted, C),
        )

    @property
    def se(self) -> Array:
        """Estimated means put 4 tr(S C S C) into the first term; the second is the least."""
        _, second, first = self._moments
        return np.asarray(np.sqrt(np.maximum(4 * first - 2 * second, 2 * second)))

    @property
    def se_of_difference(self) -> Array:
        """Nothing is taken off here: this error is itself noisy, and its interval is symmetric."""
        _, second, first = self._moments
        return np.asarray(np.sqrt(np.maximum(4 * first, 2 * second)))

    def interval(self, value: Array, t: Array, dof: Array) -> Fields:
        """The true values that a cube-root chi-square test keeps. Wilson and Hilferty (1931)."""
        noise, second, first = self._moments
        squares = np.sum(self.weights * self.means**2, axis=0)
        growth = 4 * np.fmax(first / squares, second / noise)

        def z(truth: Array) -> Array:
            h = (growth * truth + 2 * second) / (3 * (truth + noise)) ** 2
            return np.asarray((np.cbrt((value + noise) / (truth + noise)) - 1 + h) / np.sqrt(h))

        low = np.zeros((2, len(value)))
        high = low + (np.sqrt(np.abs(value) + noise) + t * np.sqrt(growth)) ** 2 * 4
        for _ in range(40):
            middle = (low + high) / 2
            is_below = z(middle) > np.array([t, -t])
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
        return {
            "lower": np.where(
                low[0] > 0, np.minimum(low[0], value), np.minimum(value - t * self.se, 0)
            ),
            "upper": np.maximum(low[1], np.maximum(value + t * self.se, 0)),
            "p_value": scipy.special.stdtr(dof, -np.nan_to_num(z(0 * value))),
        }
