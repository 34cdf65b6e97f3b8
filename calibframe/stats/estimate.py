"""An estimate for each group, and its Wald interval on a suitable scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, expit, logit
from calibframe.stats.variance import Influence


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


def logit_between(low: Array, high: float) -> Scale:
    """The logit scale of something that lies between two bounds."""
    width = high - low
    return Scale(
        lambda value: logit(np.clip((value - low) / width, 0, 1)),
        lambda x: low + width * expit(x),
        lambda value: np.maximum((value - low) * (high - value) / width, 0),
    )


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

    def shifted(self, amount: Array) -> "Estimate":
        """The same estimate and interval, moved by a correction."""

        def inference(_: Estimate, confidence: float) -> Fields:
            fields = self.fields(confidence)
            return fields | {name: fields[name] + amount for name in ("estimate", "lower", "upper")}

        return replace(self, value=self.value + amount, inference=inference)


def critical_value(confidence: float, dof: Array | float = np.inf) -> Array:
    """The two-sided t quantile; the normal one for infinite degrees of freedom."""
    dof = np.asarray(dof, dtype=float)
    level = (1 + confidence) / 2
    z = scipy.special.ndtri(level)
    # Fisher's expansion is exact to 1e-9 here, and far cheaper than inverting the CDF.
    terms = [
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (z**3 + z) / 4,
    ]
    quantile = np.array(z + ((terms[0] / dof + terms[1]) / dof + terms[2]) / dof)
    small = dof < 50 * z**2 + 100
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
