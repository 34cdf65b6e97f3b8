"""An estimate for each group, and its Wald interval on a suitable scale."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, expit, logit, overwrite
from calibframe.engine.results import flag, where_ok
from calibframe.inference.quadratic import Quadratic
from calibframe.inference.variance import Influence, critical_value
from calibframe.study.design import Design


@dataclass(frozen=True)
class Scale:
    """A transformation on which an estimate is close to normal."""

    link: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    #: Of the inverse, as a function of the estimate.
    derivative: Callable[[Array], Array]


IDENTITY = Scale(np.asarray, np.asarray, np.ones_like)
LOG = Scale(np.log, np.exp, np.asarray)
LOGIT = Scale(logit, expit, lambda value: value * (1 - value))
BELOW_ONE = Scale(lambda value: -np.log1p(-value), lambda x: -np.expm1(-x), lambda value: 1 - value)


@dataclass(frozen=True)
class Estimate:
    """A value for each group. Its variance is only computed when asked for."""

    value: Array
    status: Array
    influence: Influence | None = None
    #: Which of the influence's contrasts this is.
    index: int = 0
    scale: Scale = IDENTITY
    ideal: float | None = None
    #: Gives the fields in place of ``wald``, where that would fail.
    interval: Callable[["Estimate"], Fields] | None = None
    #: In place of an influence, for a sum of squares.
    form: Quadratic | None = None

    @property
    def se(self) -> Array:
        assert self.influence is not None
        return np.asarray(self.influence.widest[0][self.index])

    @property
    def dof(self) -> Array:
        assert self.influence is not None
        return np.asarray(self.influence.widest[1][self.index])

    def fields(self) -> Fields:
        """``estimate``, ``se``, ``lower``, ``upper``, ``p_value``, ``dof`` and ``status``."""
        return self.wald() if self.interval is None else self.interval(self)

    def wald(self) -> Fields:
        if self.influence is not None:
            return wald(self, self.se, self.dof, self.influence.sample.design)
        blank = dict.fromkeys(("se", "lower", "upper", "p_value", "dof"), self.value * np.nan)
        return {"estimate": self.value, **blank, "status": self.status}

    def corrected(self, shift: Array, factor: Array | float = 1) -> "Estimate":
        """shift + factor * the estimate, with its interval."""

        def interval(final: Estimate) -> Fields:
            fields = replace(self, scale=final.scale).fields()
            moved = {name: shift + factor * fields[name] for name in ("estimate", "lower", "upper")}
            return fields | moved | {"se": factor * fields["se"]}

        return replace(self, value=shift + factor * self.value, interval=interval)


def two_sided_p(statistic: Array, dof: Any = np.inf) -> Array:
    return np.asarray(2 * scipy.special.stdtr(dof, -np.abs(statistic)))


def monte_carlo_p(draws: Array, value: float, two_sided: bool) -> float:
    """It counts the value among the draws, and so is never 0."""
    # A value that the design fixes at 0 differs from its draws by rounding alone.
    slack = 1e-12 * max(abs(value), 0.01) if np.isfinite(value) else 0
    above = (np.count_nonzero(draws >= value - slack) + 1) / (len(draws) + 1)
    below = (np.count_nonzero(draws <= value + slack) + 1) / (len(draws) + 1)
    return float(min(2 * above, 2 * below, 1) if two_sided else above)


def wald(estimate: Estimate, se: Array, dof: Array, design: Design) -> Fields:
    """link(estimate) +- t se / derivative, and the p-value of the ideal value on that scale."""
    value, scale = estimate.value, estimate.scale
    status = flag(estimate.status, (np.isnan(se), design.one_unit))
    se, dof = where_ok(status, se), where_ok(status, dof)
    centre, derivative = scale.link(value), scale.derivative(value)
    linked_se = np.where((se == 0) | (derivative == 0), 0 * se, se / derivative)
    margin = critical_value(design.confidence, dof) * linked_se
    p_value = np.full(se.shape, np.nan)
    if estimate.ideal is not None:
        distance = centre - scale.link(np.array(estimate.ideal))
        p_value = two_sided_p(np.where(distance == 0, 0, distance / linked_se), dof)
    return {
        "estimate": value,
        "se": se,
        "lower": np.where(margin == 0, value, np.minimum(scale.inverse(centre - margin), value)),
        "upper": np.where(margin == 0, value, np.maximum(scale.inverse(centre + margin), value)),
        "p_value": p_value,
        "dof": dof,
        "status": status,
    }


def extended(
    fields: Fields, where: Array, lower: Array, upper: Array, bounds: tuple[float, float]
) -> Fields:
    """In the marked places, let an interval reach at least to these ends, within the bounds."""
    ends = {
        "lower": np.minimum(fields["lower"], lower),
        "upper": np.maximum(fields["upper"], upper),
    }
    inside = {name: each.clip(*bounds) for name, each in ends.items()}
    return overwrite(fields, where & ~np.isnan(lower + upper), **inside)
