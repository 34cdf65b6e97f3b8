"""Outcome labels: which one is the event, decided once for all the data."""

import contextlib
import numbers
from collections import Counter
from dataclasses import dataclass

import numpy as np

from calibframe.containers.values import MISSING_TEXT, Column, factorized, native
from calibframe.core.arrays import Array
from calibframe.core.errors import CalibrationError
from calibframe.core.roles import Roles

_TRUTH = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
# Past this many labels the column is no outcome, and reading the rest would only take time.
_MOST_LABELS = 200


def canonical(value: object) -> float | str | None:
    """One spelling for each label: a number if possible, and ``None`` if it means missing."""
    if isinstance(value, numbers.Real | np.bool_):
        return None if np.isnan(float(value)) else float(value)
    text = (value.decode() if isinstance(value, bytes) else str(value)).strip().casefold()
    if text in MISSING_TEXT:
        return None
    with contextlib.suppress(ValueError):
        return float(text)
    return _TRUTH.get(text, text)


@dataclass(frozen=True)
class Outcomes:
    is_event: Array
    #: ``None`` where no row is missing, or competing.
    is_missing: Array | None
    is_competing: Array | None
    labels: Counter[float | str]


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


def check_labels(labels: Counter[float | str], roles: Roles) -> None:
    event, competing = _event(roles), set(map(canonical, roles.competing))
    if event is None or event in competing:
        raise CalibrationError(f"event={roles.event!r} must be neither missing nor in competing=.")
    others = set(labels) - competing - {event}
    if others <= {0.0} or (roles.event is not None and len(others) == 1):
        return
    ordered = sorted(labels, key=lambda label: (isinstance(label, str), label))
    shown = [
        f"{label!r}".removesuffix(".0") + f" ({labels[label]:,} row{'s' * (labels[label] > 1)})"
        for label in ordered[:8]
    ]
    found = f"Column {roles.outcome!r} (outcome=) has the labels {', '.join(shown)}"
    found += ", ..." * (len(labels) > len(shown))
    numeric = [label for label in ordered if isinstance(label, float)]
    if any(0 < label < 1 for label in numeric):
        mend = "These look like probabilities: check that outcome= and pred= are not swapped."
    elif len(set(labels) - competing) > 2:
        mend = "An outcome has at most two: recode the others, or set them to NaN if unknown. " + (
            "Name competing events in competing=."
            if roles.time is not None
            else "Counts of events need trials=."
        )
    elif roles.event is None:
        example = f"{max(others, key=ordered.index)!r}".removesuffix(".0")
        mend = f"Say which one is the event with event=, for example event={example}."
    else:
        mend = f"event={roles.event!r} matches neither."
    raise CalibrationError(f"{found}. {mend}")
