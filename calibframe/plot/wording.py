"""Names of terms and statuses, and numbers, as a reader should see them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from calibframe.terms import TERMS

MISSING = "(missing)"
REASONS = {
    "empty": "no usable rows",
    "one_class": "only one outcome",
    "constant_pred": "constant predictions",
    "separated": "outcomes separated",
    "contradicted": "a wrong 0 or 1",
    "one_cluster": "one cluster",
    "not_converged": "no convergence",
    "no_follow_up": "no follow-up to horizon",
    "too_few_groups": "too few groups",
    "too_few_subjects": "too few subjects",
    "inflated_by_noise": "inflated by noise",
}


def term_name(term: object) -> str:
    return TERMS[str(term)].label if term in TERMS else str(term).replace("_", " ").capitalize()


def short_name(term: str) -> str:
    return (term in TERMS and TERMS[term].short) or term_name(term)


def ideal_of(term: str) -> float:
    ideal = TERMS[term].ideal if term in TERMS else None
    return math.nan if ideal is None else ideal


def decimals(term: str, value: float) -> int:
    """Enough for two figures of a risk or a score, however rare the event."""
    if term in TERMS and (fixed := TERMS[term].decimals) is not None:
        return fixed
    return min(max(3, 1 - math.floor(math.log10(abs(value)))), 8) if 0 < abs(value) < 1 else 3


def reason(status: object) -> str:
    return REASONS.get(str(status), "not estimated")


def label(value: Any) -> str:
    """A key's value as text."""
    if pd.isna(value) is True:
        return MISSING
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    if isinstance(value, pd.Interval):
        return f"{label(value.left)} to {label(value.right)}"
    is_time = isinstance(value, pd.Timestamp | pd.Timedelta)
    return str(value).removesuffix(" 00:00:00") if is_time else str(value)


def labeller(values: Sequence[Any]) -> Callable[[Any], str]:
    """``label``, with text in quotes where it would pass for another of these values."""
    others = {label(each) for each in values if not isinstance(each, str)}
    return lambda value: repr(value) if isinstance(value, str) and value in others else label(value)


def number(value: float, decimals: int = 2) -> str:
    if math.isnan(value):
        return "\N{EN DASH}"
    text = f"{value:.2g}" if abs(value) >= 1e4 else f"{round(value, decimals) + 0.0:.{decimals}f}"
    return text.replace("-", "\N{MINUS SIGN}").replace("inf", "\N{INFINITY}")


def with_interval(value: float, lower: float, upper: float, decimals: int = 2) -> str:
    if math.isnan(lower) or math.isnan(upper):
        return number(value, decimals)
    return f"{number(value, decimals)} ({number(lower, decimals)} to {number(upper, decimals)})"


def level(confidence: float | None) -> str:
    """The confidence level as a prefix. Tables do not record it, so it may be unknown."""
    return "" if confidence is None else f"{100 * confidence:g}% "
