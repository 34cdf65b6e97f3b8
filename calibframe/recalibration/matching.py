"""Group labels in a form that survives JSON, and finding the group that a new label belongs to."""

import datetime
import decimal
import math
import numbers
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from calibframe.data.columns import Column, factorized
from calibframe.engine.arrays import Array


class Tagged(NamedTuple):
    """A label that JSON has no exact form for."""

    kind: str
    text: str


Label: TypeAlias = bool | int | float | str | Tagged | None


def label_of(value: Any) -> Label:
    """Equal labels for equal values, whatever their type: 7 and 7.0, or a moment in two zones."""
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    value = value.item() if isinstance(value, np.generic) else value
    if pd.isna(value) is True or (isinstance(value, str) and not value.strip()):
        return None
    if isinstance(value, str | bool):
        return value
    if isinstance(value, numbers.Real | decimal.Decimal):
        number: Any = value
        if not math.isfinite(number):
            return Tagged("float", str(float(number)))
        # Other programs that read the file would round a longer integer.
        if abs(number) > 2**53:
            return Tagged("int", str(int(number)))
        return number if isinstance(number, int) else float(number)
    if isinstance(value, datetime.datetime):
        moment = pd.Timestamp(value)
        return Tagged("Timestamp", str(moment if moment.tz is None else moment.tz_convert("UTC")))
    if isinstance(value, datetime.timedelta):
        return Tagged("Timedelta", str(pd.Timedelta(value)))
    return Tagged(type(value).__name__, str(value))


def value_of(label: Label) -> Any:
    """The value that a label stands for; its text, if the type cannot be rebuilt."""
    if not isinstance(label, Tagged):
        return label
    kinds: dict[str, Any] = {
        "float": float,
        "int": int,
        "Timestamp": pd.Timestamp,
        "Timedelta": pd.Timedelta,
    }
    return kinds.get(label.kind, str)(label.text)


def _roughly(value: Any, is_single: bool) -> object:
    """What a value has in common with its copy in a CSV file, or in single precision."""
    if isinstance(value, numbers.Real):
        return np.float32(float(value)) if is_single and abs(float(value)) < 2**24 else value
    return str(value).removesuffix(" 00:00:00")


def _is_single(values: Any) -> bool:
    return str(values.dtype).lower() in ("float32", "float[pyarrow]")


def positions(known: Sequence[Label], fitted: "pd.Series[Any]", column: Column) -> Array:
    """For each row of a column, the place of its label among the ``known``; -1 if it is new."""
    codes, distinct = factorized(column)
    exact = {label: place for place, label in enumerate(known)}
    values = [*distinct.tolist(), None]
    places = np.array([exact.get(label_of(each), -1) for each in values])
    if (places[:-1] < 0).any():
        is_single = _is_single(distinct) or _is_single(factorized(fitted)[1])
        rough = [_roughly(value_of(each), is_single) for each in known]
        counts = Counter(rough)
        alone = {each: place for place, each in enumerate(rough) if counts[each] == 1}
        for index in np.flatnonzero(places[:-1] < 0):
            places[index] = alone.get(_roughly(values[index], is_single), -1)
    return np.asarray(places[codes])
