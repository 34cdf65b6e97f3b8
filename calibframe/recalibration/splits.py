"""Outer and inner cross-validation splits that keep clusters whole."""

from collections.abc import Hashable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from calibframe.containers.keys import distinct_rows
from calibframe.containers.names import columns_of
from calibframe.core.arrays import Array
from calibframe.core.errors import CalibrationError, check_count
from calibframe.recalibration.fitting import check_folds

#: The positions of the rows to train on, and of those held out.
Split = tuple[Array, Array]


def given_folds(data: pd.DataFrame, fold: Hashable, clusters: tuple[Hashable, ...]) -> list[Split]:
    check_folds(data, fold, clusters)
    codes, examples = distinct_rows(columns_of(data, [fold])[fold].to_frame(fold), [fold])
    return [
        (np.flatnonzero(codes != each), np.flatnonzero(codes == each))
        for each in range(len(examples))
    ]


def _units(y: Array, unit: Array) -> tuple[Array, Array]:
    """Each row's unit, numbered in the rows' order as a splitter expects; and which have events."""
    unit = pd.factorize(unit)[0]
    return unit, (np.bincount(unit, y) > 0).astype(int)


def _of_units(splitter: Any, y: Array, unit: Array) -> Iterator[Split]:
    unit, has_event = _units(y, unit)
    for train, test in splitter.split(has_event, has_event):
        yield np.flatnonzero(np.isin(unit, train)), np.flatnonzero(np.isin(unit, test))


def inner_splits(n_folds: int, y: Array, unit: Array, seed: int) -> list[Split]:
    """As many folds as the units allow, stratified if there are enough of each kind."""
    from sklearn.model_selection import KFold, StratifiedKFold

    has_event = _units(y, unit)[1]
    if (n_folds := min(n_folds, len(has_event))) < 2:
        raise CalibrationError(
            "A training set has under two rows or clusters, so it cannot be split again."
        )
    kind = StratifiedKFold if np.bincount(has_event, minlength=2).min() >= n_folds else KFold
    return list(_of_units(kind(n_folds, shuffle=True, random_state=seed), y, unit))


def outer_splits(cv: Any, y: Array, unit: Array, seed: int) -> list[Split]:
    from sklearn import model_selection as selection

    if isinstance(cv, int | np.integer):
        # These folds ignore the outcomes, so that no outcome moves a row to another fold.
        n_folds = check_count("cv", cv, 2, max(len(np.unique(unit)), 2))
        cv = selection.KFold(n_folds, shuffle=True, random_state=seed)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise CalibrationError(
            f"cv={cv!r} is not a number of folds, a splitter or a list of splits."
        )
    by_group = (
        selection.GroupKFold,
        selection.GroupShuffleSplit,
        selection.LeaveOneGroupOut,
        selection.LeavePGroupsOut,
        selection.StratifiedGroupKFold,
    )
    rows, pairs = np.arange(len(y)), cv
    try:
        if isinstance(cv, by_group):
            pairs = cv.split(y, y, unit)
        elif isinstance(cv, selection.PredefinedSplit):
            pairs = cv.split()
        elif hasattr(cv, "split"):
            pairs = _of_units(cv, y, unit)
        splits = [(rows[train], rows[test]) for train, test in pairs]
    except (ValueError, IndexError) as error:
        raise CalibrationError(f"cv= cannot split these rows or clusters: {error}") from error
    if any(np.isin(unit[train], unit[test]).any() for train, test in splits):
        raise CalibrationError(
            "cv= puts a row or cluster on both sides of a split, so its outcomes would leak."
        )
    return splits


def in_repeats(splits: list[Split], n_rows: int) -> list[list[Split]]:
    """A new repeat starts when a row is held out a second time."""
    repeats: list[list[Split]] = []
    seen = np.ones(n_rows, dtype=bool)
    for train, test in splits:
        if seen[test].any():
            repeats.append([])
            seen[:] = False
        seen[test] = True
        repeats[-1].append((train, test))
    if not repeats:
        raise CalibrationError("There are no rows to hold out.")
    return repeats
