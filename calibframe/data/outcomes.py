"""Outcome labels: which one is the event, decided once for all the data."""

import contextlib
import numbers
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibframe.data.columns import MISSING_TEXT, Column, as_text, factorized, native
from calibframe.data.roles import Roles
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError, suggestion

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Past this many labels the column is no outcome, and reading the rest would only take time.
_MOST_LABELS = 200


def _code(number: float) -> float:
    """Without rounding error, and with the 5.4e-79 that SAS transport files give for 0."""
    return round(number, 9) + 0.0


def canonical(value: object) -> float | str | None:
    """One spelling for each label: a number if possible, and ``None`` if it means missing."""
    if isinstance(value, numbers.Real | np.bool_):
        return None if np.isnan(float(value)) else _code(float(value))
    text = as_text(value).strip().casefold()
    if text in MISSING_TEXT:
        return None
    with contextlib.suppress(ValueError):
        return _code(float(text))
    return _TRUTH.get(text, text)


@dataclass(frozen=True)
class Outcomes:
    is_event: Array
    #: ``None`` where no row is missing, or competing.
    is_missing: Array | None
    is_competing: Array | None
    labels: Counter[float | str]


def is_labelled(column: Column, roles: Roles) -> bool:
    """Whether an outcome holds labels, and so cannot be a count of events."""
    if roles.event is not None or column.dtype.kind in "biuf":
        return roles.event is not None or column.dtype.kind == "b"
    words = [as_text(each).strip().casefold() for each in factorized(column)[1][:_MOST_LABELS]]
    known = [each for each in words if each not in MISSING_TEXT]
    return bool(known) and all(each in _TRUTH or isinstance(canonical(each), str) for each in known)


def read_outcomes(column: Column, roles: Roles) -> Outcomes:
    values = native(column)
    if values is not None and roles.event is None and not roles.competing:
        is_event = values if values.dtype == bool else values == 1
        events = int(np.count_nonzero(is_event))
        rest = 0 if values.dtype == bool else np.count_nonzero(values != 0) - events
        is_missing = np.isnan(values) if rest else None
        if is_missing is None or np.count_nonzero(is_missing) == rest:
            counted = Counter[float | str]({1.0: events, 0.0: len(values) - events - int(rest)})
            return Outcomes(is_event, is_missing, None, +counted)
    codes, distinct = factorized(column)
    rows = np.bincount(codes.astype(np.intp) + 1, minlength=len(distinct) + 1)[1:]
    names = np.full(len(distinct) + 1, None)
    labels = Counter[float | str]()
    for code in np.flatnonzero(rows)[:_MOST_LABELS]:
        names[code] = canonical(distinct[code])
        if names[code] is not None:
            labels[names[code]] += int(rows[code])

    def among(*wanted: object) -> Array:
        found: Array = np.array([name in wanted for name in names])[codes]
        return found

    is_competing = among(*map(canonical, roles.competing)) if roles.competing else None
    return Outcomes(among(_event(roles)), among(None), is_competing, labels)


def _event(roles: Roles) -> float | str | None:
    return 1.0 if roles.event is None else canonical(roles.event)


def ending_labels(roles: Roles) -> set[Any]:
    return {_event(roles), *map(canonical, roles.competing)}


def _written(label: float | str) -> str:
    return repr(label).removesuffix(".0")


def _found(labels: Counter[float | str], roles: Roles) -> str:
    ordered = sorted(labels, key=lambda label: (isinstance(label, str), label))
    shown = [
        f"{_written(label)} ({labels[label]:,} row{'s' * (labels[label] > 1)})"
        for label in ordered[:8]
    ]
    more = ", ..." * (len(labels) > len(shown))
    return f"Column {roles.outcome!r} (outcome=) has the labels {', '.join(shown)}{more}."


def check_labels(labels: Counter[float | str], roles: Roles) -> None:
    """Require one label for the event, and at most one for its absence."""
    event, competing = _event(roles), set(map(canonical, roles.competing))
    if event is None or event in competing:
        raise CalibrationError(f"event={roles.event!r} must be neither missing nor in competing=.")
    others = set(labels) - competing - {event}
    if others <= {0.0} or (roles.event is not None and len(others) == 1):
        return
    fractions = [label for label in labels if isinstance(label, float) and 0 < label < 1]
    if len(fractions) == 1 and labels[fractions[0]] < labels[0.0] + labels[1.0]:
        mend = (
            f"If {fractions[0]:g} marks a draw or an unknown outcome, count it as 0 or as 1, "
            "whichever the predictions mean, or set it to NaN."
        )
    elif fractions:
        mend = (
            "These look like probabilities: check that outcome= and pred= are not swapped. For "
            "shares of subjects, give the number of events, and trials=."
        )
    elif len(set(labels) - competing) > 2:
        mend = "An outcome has at most two: recode the others, or set them to NaN if unknown. " + (
            "Name competing events in competing=."
            if roles.time is not None
            else "Counts of events need trials=."
        )
    elif roles.event is None:
        choices = " or ".join(
            sorted(f"event={_written(each)}" for each in labels.keys() - competing)
        )
        mend = f"Say which one the predictions are the chance of: {choices}."
    else:
        mend = f"event={roles.event!r} matches neither."
    raise CalibrationError(f"{_found(labels, roles)} {mend}")


def check_absent_labels(labels: Counter[float | str], roles: Roles) -> None:
    """A named label need not occur, but it must be one that could."""
    named = [("competing", each) for each in roles.competing]
    named += [("event", roles.event)] * (roles.event is not None)
    unnamed = labels.keys() - {canonical(given) for _, given in named}
    for role, given in named:
        if not labels or (label := canonical(given)) in labels:
            continue
        alike = suggestion(label, unnamed, 0.8) if isinstance(label, str) else ""
        if given in roles.labels_like_columns:
            alike = (
                f" {role}= takes a label of the outcome, not a column. Put every ending in one "
                f"column first, for example outcome.mask(data[{given!r}] == 1, 2)."
            )
        if alike or not any(isinstance(each, type(label)) for each in labels):
            raise CalibrationError(
                f"{_found(labels, roles)} {role}={given!r} is none of them."
                + (alike or " Give the label as the column has it.")
            )
