"""Wald intervals on several scales, and binomial intervals on an effective size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from .design import kish
from .variance import Equation, variance


class Scale(NamedTuple):
    link: Callable
    inverse: Callable
    derivative: Callable


IDENTITY = Scale(lambda x: x, lambda x: x, lambda x: 1.0)
LOG = Scale(np.log, np.exp, lambda x: 1 / x)
LOGIT = Scale(special.logit, special.expit, lambda x: 1 / (x * (1 - x)))
LOG_COMPLEMENT = Scale(lambda x: -np.log(1 - x), lambda x: 1 - np.exp(-x), lambda x: 1 / (1 - x))


def critical(confidence, dof=np.inf):
    """The two-sided t quantile; by default the normal one."""
    level = (1 + confidence) / 2
    return special.ndtri(level) if dof == np.inf else special.stdtrit(dof, level)


def result(estimate, **known):
    """A row of results, with NaN for whatever is not known."""
    blank = dict.fromkeys(("se", "dof", "lower", "upper", "p_value"), np.nan)
    return {"estimate": estimate} | blank | known


def wald(estimate, se, dof, confidence, scale=IDENTITY, ideal=None):
    centre, sd = scale.link(estimate), se * scale.derivative(estimate)
    margin = critical(confidence, dof) * sd
    lower, upper = scale.inverse(centre - margin), scale.inverse(centre + margin)
    row = result(estimate, se=se, dof=dof, lower=lower, upper=upper)
    if ideal is not None:
        distance = abs(centre - scale.link(ideal))
        row["p_value"] = 2 * stats.t.sf(distance / sd, dof) if distance else 1.0
    return row


def binomial(rate, n, confidence, kind="wilson"):
    """The limits for a rate among n subjects. Neither n nor the count need be whole."""
    z, tail, events, others = critical(confidence), (1 - confidence) / 2, rate * n, (1 - rate) * n
    centre = (events + z**2 / 2) / (n + z**2)
    if kind == "wilson":
        margin = z * np.sqrt(events * others / n + z**2 / 4) / (n + z**2)
        lower, upper = centre - margin, centre + margin
    elif kind == "agresti_coull":
        margin = z * np.sqrt(centre * (1 - centre) / (n + z**2))
        lower, upper = centre - margin, centre + margin
    elif kind == "normal":
        margin = z * np.sqrt(rate * (1 - rate) / n)
        lower, upper = rate - margin, rate + margin
    elif kind == "jeffreys":
        lower, upper = stats.beta.ppf([tail, 1 - tail], events + 0.5, others + 0.5)
    else:
        assert kind == "clopper_pearson"
        lower = stats.beta.ppf(tail, events, others + 1) if events else 0
        upper = stats.beta.ppf(1 - tail, events + 1, others) if others else 1
    return np.clip(lower, 0, rate), np.clip(upper, rate, 1)


def effective_size(subject_variance, se, dof, confidence, most, otherwise):
    """min(n, o(1 - o)/V) (z/t)². Where subjects do not vary, ``otherwise`` replaces the minimum."""
    size = min(most, subject_variance / se**2) if subject_variance > 0 else otherwise
    return size * (critical(confidence) / critical(confidence, dof)) ** 2


def rate_equation(design, kernel):
    """The event rate with each row's weight multiplied by a kernel, and its equation."""
    weight = kernel * design.v
    rate = np.average(design.y, weights=weight)
    scores = design.scores(kernel * (design.y - rate))
    return rate, Equation(scores, weight, working=weight**2, kind="scores")


def event_rate(design, kernel=None, kind="wilson"):
    """An event rate with its binomial interval."""
    kernel = np.ones(design.n) if kernel is None else kernel
    rate, equation = rate_equation(design, kernel)
    size = kish(kernel * design.v)
    if design.vcov == "model" and design.follow_up is None:
        se, dof = np.sqrt(rate * (1 - rate) / size), np.inf
    else:
        se, dof, *_ = variance(design, equation)
        size = effective_size(rate * (1 - rate), se, dof, design.confidence, kish(kernel), size)
    if np.isnan(se):
        return result(rate)
    lower, upper = binomial(rate, size, design.confidence, kind)
    return result(rate, se=se, dof=dof, lower=lower, upper=upper)
