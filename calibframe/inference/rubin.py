"""Combining repeats of the same subjects by Rubin's rules.

The estimate is the mean over the m repeats, and its variance is T = W + (1 + 1/m) B, where W is
the mean variance within a repeat and B the variance between their estimates.

Rubin (1987), Multiple Imputation for Nonresponse in Surveys. Barnard and Rubin (1999), Biometrika
86, 948-955, for the degrees of freedom. Li, Meng, Raghunathan and Rubin (1991), for the tests.
"""

from typing import Any

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.groups import Groups
from calibframe.engine.results import EXPECTED, Status
from calibframe.inference.intervals import IDENTITY, Scale, two_sided_p
from calibframe.inference.variance import critical_value
from calibframe.study.sample import Sample


class Repeats:
    """Means and variances over the last axis, leaving out the repeats that have no rows there."""

    def __init__(self, groups: Groups, status: Array) -> None:
        self._groups, self._used = groups, status != Status.EMPTY
        self.m = groups.sum(self._used)
        #: The problem of some repeat, if any has one.
        self.status = np.where(self.m > 0, groups.max(status * self._used, 0), Status.EMPTY)

    def mean(self, values: Array) -> Array:
        return np.asarray(self._groups.sum(np.where(self._used, values, 0)) / self.m)

    def between(self, values: Array) -> Array:
        """(1 + 1/m) B."""
        squares = self.mean((values - self._groups.spread(self.mean(values))) ** 2)
        return np.asarray((self.m + 1) * squares / np.maximum(self.m - 1, 1))

    def dof(self, within: Array, between: Array, complete: Array) -> Array:
        share = np.where(between > 0, between / (within + between), 0)
        observed = (complete + 1) / (complete + 3) * complete * (1 - share)
        return np.asarray(np.maximum(1 / (share**2 / np.maximum(self.m - 1, 1) + 1 / observed), 1))


def combined(
    sample: Sample,
    fields: Fields,
    value: str = "estimate",
    scale: Scale = IDENTITY,
    ideal: float | None = None,
    bounds: tuple[float, float] = (0, 1),
    n_parameters: int = 1,
) -> Fields:
    """The fields of each repeat, combined. Each side of an interval is treated as its own W."""
    if sample.repeats is None:
        return fields
    (each, groups), confidence = sample.repeats, sample.design.confidence
    repeats = Repeats(groups, np.broadcast_to(fields["status"], fields[value].shape))
    found = {name: repeats.mean(values) for name, values in fields.items()}
    own_dof = fields.get("dof", np.array(np.inf))
    complete = np.where(
        np.isfinite(own_dof), own_dof, np.maximum(each.totals["n"] - n_parameters, 1)
    )
    within, between = repeats.mean(fields["se"] ** 2), repeats.between(fields[value])
    dof = repeats.dof(within, between, repeats.mean(complete))
    t = critical_value(confidence, dof)
    own_t = critical_value(confidence, np.nan_to_num(own_dof, nan=np.inf, posinf=np.inf))

    def limit(name: str, scale: Scale) -> tuple[Array, Array]:
        """The limit, and the standard error that it implies on the scale."""
        linked = scale.link(fields[value])
        own = repeats.mean(((scale.link(fields[name]) - linked) / own_t) ** 2)
        se = np.sqrt(own + repeats.between(linked))
        return scale.inverse(scale.link(found[value]) + (-t if "lower" in name else t) * se), se

    for name in [
        name for name in fields if name.endswith(("lower", "upper")) and name not in EXPECTED
    ]:
        linked, se = limit(name, scale)
        # An estimate on a bound of its scale has no distance there.
        ends = np.where(np.isfinite(se), linked, limit(name, IDENTITY)[0])
        found[name] = np.clip(
            ends, np.fmin(bounds[0], found[value]), np.fmax(bounds[1], found[value])
        )
    if ideal is not None:
        distance = scale.link(found[value]) - scale.link(np.array(ideal))
        se = np.where(distance > 0, limit("lower", scale)[1], limit("upper", scale)[1])
        p_value = two_sided_p(np.where(distance == 0, 0, distance / se), dof)
        found["p_value"] = np.where(np.isfinite(distance), p_value, found["p_value"])
    se = np.sqrt(within + between)
    return found | {"se": se, "dof": dof + 0 * se, "status": repeats.status}


def combined_test(sample: Sample, fields: Fields, k: Any) -> Fields:
    """The D2 rule, on the chi-square with k degrees of freedom that has each repeat's p-value."""
    if sample.repeats is None:
        return fields
    groups = sample.repeats[1]
    repeats = Repeats(groups, fields["status"])
    found = {name: repeats.mean(values) for name, values in fields.items()}
    k = found["dof"] if k is None else k * np.ones(len(groups))
    chi2 = scipy.special.chdtri(groups.spread(k), np.maximum(fields["p_value"], 1e-300))
    m, r = np.maximum(repeats.m, 2), repeats.between(np.sqrt(chi2))
    statistic = np.maximum(repeats.mean(chi2) / k - (m + 1) / (m - 1) * r, 0) / (1 + r)
    dof = np.minimum(k ** (-3 / m) * (m - 1) * (1 + 1 / r) ** 2, 1e12)
    return found | {"p_value": scipy.special.fdtrc(k, dof, statistic), "status": repeats.status}


def each_repeat(sample: Sample) -> Sample:
    """The sample whose groups a statistic is computed for."""
    return sample if sample.repeats is None else sample.repeats[0]


def for_each_repeat(sample: Sample, points: Array) -> Array:
    """Give each repeat the points of its group."""
    return points if sample.repeats is None else points.repeat(sample.repeats[1].sizes, axis=-1)
