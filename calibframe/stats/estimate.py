"""An estimate for each group, and its Wald interval on a suitable scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any

import numpy as np
import scipy

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, expit, logit
from calibframe.stats.variance import Influence

# Abramowitz and Stegun 26.7.5, with one more term: polynomials in z^2, and their divisors.
_FISHER = (
    ((27, 339, 930, -1782, -765, 17955), 368640),
    ((79, 776, 1482, -1920, -945), 92160),
    ((3, 19, 17, -15), 384),
    ((5, 16, 3), 96),
    ((1, 1), 4),
)


@dataclass(frozen=True)
class Scale:
    """A transformation on which an estimate is close to normal."""

    link: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    #: The derivative of the estimate with respect to the link.
    stretch: Callable[[Array], Array]


IDENTITY = Scale(np.asarray, np.asarray, np.ones_like)
LOG = Scale(np.log, np.exp, np.asarray)
LOGIT = Scale(logit, expit, lambda value: value * (1 - value))
BELOW_ONE = Scale(lambda value: -np.log1p(-value), lambda x: -np.expm1(-x), lambda value: 1 - value)


@dataclass(frozen=True)
class Estimate:
    """A value for each group. Its variance is only computed when asked for."""

    value: Array
    status: Array
    influence: Influence[Any] | None = None
    #: Which of the influence's contrasts this is.
    index: int = 0
    scale: Scale = IDENTITY
    ideal: float | None = None
    #: Replaces ``wald`` where that would fail.
    inference: Callable[["Estimate", float], Fields] | None = None

    def fields(self, confidence: float) -> Fields:
        return (self.inference or wald)(self, confidence)

    def corrected(self, shift: Array, factor: Array | float = 1) -> "Estimate":
        """shift + factor * the estimate, with its interval."""

        def inference(_: Estimate, confidence: float) -> Fields:
            fields = self.fields(confidence)
            moved = {name: shift + factor * fields[name] for name in ("estimate", "lower", "upper")}
            return fields | moved | {"se": factor * fields["se"]}

        return replace(self, value=shift + factor * self.value, inference=inference)


@cache
def normal_quantile(confidence: float) -> float:
    """The two-sided quantile."""
    return float(scipy.special.ndtri((1 + confidence) / 2))


@cache
def _expansion(confidence: float) -> list[float]:
    """The t quantile's factors for the powers of 1 / dof, highest first."""
    z = normal_quantile(confidence)
    return [z * float(np.polyval(numerator, z * z)) / divisor for numerator, divisor in _FISHER]


def critical_value(confidence: float, dof: Array) -> Array:
    """The two-sided t quantile; the normal one for infinite degrees of freedom."""
    level, z = (1 + confidence) / 2, normal_quantile(confidence)
    quantile = np.full(dof.shape, z)
    if np.count_nonzero(dof != np.inf):
        # Fisher's expansion is exact to 2e-10 here, and far cheaper than inverting the CDF.
        quantile += reduce(
            lambda total, term: (total + term) / dof, _expansion(confidence), 0 * quantile
        )
        if np.count_nonzero(small := dof < 5.5 * z * z + 20):
            quantile[small] = scipy.special.stdtrit(dof[small], level)
    return quantile


def two_sided_p(statistic: Array, dof: Array) -> Array:
    return np.asarray(2 * scipy.special.stdtr(dof, -np.abs(statistic)))


def wald_fields(estimate: Estimate, se: Array, dof: Array, confidence: float) -> Fields:
    """The interval and p-value that a standard error implies."""
    value, scale = estimate.value, estimate.scale
    codes = status.flag(estimate.status, (np.isnan(se), status.ONE_CLUSTER))
    se, dof = status.where_ok(codes, se), status.where_ok(codes, dof)
    centre, stretch = scale.link(value), scale.stretch(value)
    spread = np.where((se == 0) | (stretch == 0), 0 * se, se / stretch)
    margin = critical_value(confidence, dof) * spread
    p_value = np.full(se.shape, np.nan)
    if estimate.ideal is not None:
        distance = centre - scale.link(np.array(estimate.ideal))
        p_value = two_sided_p(np.where(distance == 0, 0, distance / spread), dof)
    return {
        "estimate": value,
        "se": se,
        "lower": np.where(margin == 0, value, np.minimum(scale.inverse(centre - margin), value)),
        "upper": np.where(margin == 0, value, np.maximum(scale.inverse(centre + margin), value)),
        "p_value": p_value,
        "dof": dof,
        "status": codes,
    }


def wald(estimate: Estimate, confidence: float) -> Fields:
    if estimate.influence is None:
        blank = np.full(estimate.value.shape, np.nan)
        names = ("se", "lower", "upper", "p_value", "dof")
        return {
            "estimate": estimate.value,
            **dict.fromkeys(names, blank),
            "status": estimate.status,
        }
    variance = estimate.influence.variance
    se, dof = variance.se(estimate.index), variance.dof[estimate.index]
    return wald_fields(estimate, se, dof, confidence)


def overwrite(fields: Fields, where: Array, **values: Any) -> Fields:
    """Replace some fields in the marked groups."""
    return fields | {name: np.where(where, value, fields[name]) for name, value in values.items()}
