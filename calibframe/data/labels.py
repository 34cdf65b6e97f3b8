"""Group and cluster labels as integer codes and as hashes."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import MISSING_TEXT, Column, as_text, factorized, native
from calibframe.engine.arrays import Array, constant, scramble
from calibframe.errors import listing, warn

_LABEL_BITS = np.uint64((1 << 62) - 1)


@dataclass(frozen=True)
class Codes:
    """Integers in ``[0, size)``, not all of which need occur."""

    values: Array
    size: int
    is_missing: Array | None = None


def _as_text(distinct: "pd.Index[Any]") -> "pd.Index[Any] | None":
    """Labels trimmed and in lower case, if any are text."""
    if distinct.inferred_type not in ("string", "bytes", "mixed", "mixed-integer"):
        return None
    distinct = distinct.map(as_text) if distinct.inferred_type == "bytes" else distinct
    text: pd.Index[Any] = distinct.astype(str).str.strip().str.lower()
    return text


def _warn_if_alike(name: Hashable, distinct: "pd.Index[Any]", text: "pd.Index[Any]") -> None:
    text = text.str.normalize("NFKC").str.rstrip(".")
    if not text.is_unique:
        alike = text.duplicated(keep=False)
        names = listing(distinct[alike][text[alike].argsort()])
        warn(
            f"Column {name!r} has labels that differ only in case, spaces or form: {names}. They "
            "are kept apart; if they are the same, apply .str.strip().str.lower() first."
        )


def _sort_order(distinct: "pd.Index[Any]") -> Array:
    try:
        return np.asarray(distinct.argsort())
    except TypeError:
        keys = [(type(each).__name__, str(each)) for each in distinct]
        return np.array(sorted(range(len(keys)), key=keys.__getitem__), dtype=np.intp)


def encode(column: Column, name: Hashable = None, is_cluster: bool = False) -> Codes:
    """Code labels so that group keys sort, with missing ones last. A ``name`` enables warnings."""
    if (values := native(column)) is not None and values.dtype.kind in "iu" and len(values):
        most = 1 << 31 if is_cluster else max(len(values) // 4, 256)
        # One pass settles the usual case, since negative numbers have the largest bits.
        if values.dtype == np.intp and (high := int(values.view(np.uintp).max())) < most:
            return Codes(values, high + 1)
        low, high = int(values.min()), int(values.max())
        if high - low < most and high < 1 << 63:
            return Codes(values.astype(np.int64, copy=False) - low, high - low + 1)
    codes, distinct = factorized(column)
    size, is_categorical = len(distinct), isinstance(column.dtype, pd.CategoricalDtype)
    recode = None
    if not (is_cluster or is_categorical):
        recode = np.full(size + 1, size, dtype=np.int32)
        recode[_sort_order(distinct)] = np.arange(size)
    if (text := _as_text(distinct)) is not None:
        # As a group, "NA" may be a region; as a cluster it would silently join strangers.
        blank = text.isin(MISSING_TEXT) if is_cluster else text == ""
        if name is not None:
            named = ~blank
            if is_categorical and not text.is_unique:
                named &= np.isin(np.arange(size), codes)
            _warn_if_alike(name, distinct[named], text[named])
        if blank.any():
            codes = np.where(np.append(blank, True)[codes], -1, codes)
    is_missing = codes < 0 if codes.min(initial=0) < 0 else None
    if recode is not None:
        codes = recode[codes]
    elif is_missing is not None:
        codes = np.where(is_missing, np.int64(size), codes)
    return Codes(codes, size + 1, is_missing)


def combine(parts: Sequence[Codes], n_rows: int) -> Codes:
    """One code for each combination, in the parts' order, with not many more codes than rows."""
    if not parts:
        return Codes(constant(np.uint8(0), n_rows), 1)
    combined = parts[0]
    for part in parts[1:]:
        values = combined.values.astype(np.int64) * part.size + part.values
        combined = Codes(values, combined.size * part.size)
        if combined.size > max(n_rows, 1024):
            values, distinct = pd.factorize(values, sort=True)
            combined = Codes(values, max(len(distinct), 1))
    return combined


def label_hashes(column: Column) -> Array:
    """Non-negative integers that identify labels whatever their dtype; 7 and 7.0 give 7."""
    values = native(column)
    if values is not None and values.dtype.kind != "f":
        return (values.astype(np.uint64) & _LABEL_BITS).view(np.int64)
    if values is not None:
        whole = (values == np.round(values)) & (np.abs(values) < 2.0**62)
        hashed = scramble(np.where(np.isnan(values), np.nan, values).astype(float))
        integers = np.where(whole, values, 0).astype(np.int64).view(np.uint64)
        return (np.where(whole, integers, hashed) & _LABEL_BITS).view(np.int64)
    codes, distinct = factorized(column)
    missing = label_hashes(np.array([np.nan]))
    if distinct.dtype.kind in "biuf":
        return np.asarray(np.append(label_hashes(np.array(distinct.tolist())), missing)[codes])
    text = np.array([str(each) for each in distinct.tolist()], dtype=object)
    hashes = (pd.util.hash_array(text, categorize=False) & _LABEL_BITS).view(np.int64)
    hashes[[not each.strip() for each in text]] = missing[0]
    if distinct.inferred_type != "string":
        for index, label in enumerate(distinct):
            if isinstance(label, numbers.Real | np.bool_):
                hashes[index] = label_hashes(np.array([label]))[0]
    return np.asarray(np.append(hashes, missing)[codes])


def key_hashes(columns: Mapping[Hashable, Column]) -> Array:
    """A hash of each combination of keys, whatever their order. Arrays broadcast together."""
    total = np.zeros(1, dtype=np.uint64)
    for name, column in columns.items():
        labels = label_hashes(column if column.ndim == 1 else np.ravel(column)).reshape(
            column.shape
        )
        total = total + scramble(
            np.atleast_1d(labels) ^ label_hashes(np.array([str(name)], dtype=object))
        )
    return total


def distinct_rows(
    frame: pd.DataFrame, names: Sequence[Hashable], warn: bool = False
) -> tuple[Array, Array]:
    """Number a frame's combinations of labels in sorted order; also give a row for each."""
    codes = combine([encode(frame[name], name if warn else None) for name in names], len(frame))
    example = np.full(codes.size, -1)
    example[codes.values] = np.arange(len(frame))
    used = example >= 0
    return (np.cumsum(used) - 1)[codes.values], example[used]
