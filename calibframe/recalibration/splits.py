"""Outer and inner cross-validation splits that keep clusters whole."""

import copy
import dataclasses
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import columns_of
from calibframe.data.labels import distinct_rows
from calibframe.engine.arrays import Array
from calibframe.errors import CalibrationError, check_count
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


@dataclass(frozen=True)
class Examples:
    """What a splitter may look at. ``unit`` numbers the clusters, or else the rows."""

    x: pd.DataFrame
    y: Array
    unit: Array
    #: The clusters' labels, if there are clusters.
    groups: Array | None

    def take(self, rows: Array) -> "Examples":
        groups = None if self.groups is None else self.groups[rows]
        return Examples(self.x.iloc[rows], self.y[rows], self.unit[rows], groups)

    def units(self) -> tuple[Array, "Examples"]:
        """Each row's unit, and a row for each unit in order of first appearance, with any event."""
        unit = pd.factorize(self.unit)[0]
        first = self.take(np.unique(unit, return_index=True)[1])
        return unit, dataclasses.replace(first, y=(np.bincount(unit, self.y) > 0).astype(int))

    def leak(self, splits: list[Split]) -> bool:
        return any(np.isin(self.unit[train], self.unit[test]).any() for train, test in splits)


def ignores_groups(splitter: Any) -> bool:
    """Known only of scikit-learn's own splitters."""
    is_own = type(splitter).__module__.startswith("sklearn.")
    return is_own and not splitter.get_metadata_routing().consumes("split", ["groups"])


def _of_units(splitter: Any, rows: Examples) -> list[Split]:
    unit, each = rows.units()
    groups = [] if ignores_groups(splitter) else [each.groups]
    return [
        (np.flatnonzero(np.isin(unit, train)), np.flatnonzero(np.isin(unit, test)))
        for train, test in splitter.split(each.x, each.y, *groups)
    ]


def _positions(pairs: Iterable[Any], rows: Examples) -> list[Split]:
    every = np.arange(len(rows.y))
    return [(every[train], every[test]) for train, test in pairs]


def splits_by(splitter: Any, rows: Examples, seed: int) -> list[Split]:
    """A splitter's splits of the rows; or of whole clusters, if it knows nothing of them."""
    from sklearn.model_selection import PredefinedSplit

    if getattr(splitter, "random_state", 0) is None and getattr(splitter, "shuffle", True):
        splitter = copy.copy(splitter)
        splitter.random_state = seed
    try:
        if isinstance(splitter, PredefinedSplit):
            return _positions(splitter.split(), rows)
        if ignores_groups(splitter):
            return _of_units(splitter, rows)
        splits = _positions(splitter.split(rows.x, rows.y, rows.groups), rows)
        return _of_units(splitter, rows) if rows.leak(splits) else splits
    except (ValueError, IndexError, TypeError) as error:
        mend = " If it splits by group, name that column in cluster=." * (rows.groups is None)
        raise CalibrationError(
            f"cv= cannot split these rows or clusters with {type(splitter).__name__}: "
            f"{str(error).rstrip('.')}.{mend}"
        ) from error


def inner_splits(n_folds: int, rows: Examples, seed: int) -> list[Split]:
    """As many folds as the units allow, stratified if there are enough of each kind."""
    from sklearn.model_selection import KFold, StratifiedKFold

    has_event = rows.units()[1].y
    if (n_folds := min(n_folds, len(has_event))) < 2:
        raise CalibrationError(
            "A training set has under two rows or clusters, so it cannot be split again."
        )
    kind = StratifiedKFold if np.bincount(has_event, minlength=2).min() >= n_folds else KFold
    return _of_units(kind(n_folds, shuffle=True, random_state=seed), rows)


def outer_splits(cv: Any, rows: Examples, seed: int) -> list[Split]:
    from sklearn.model_selection import KFold

    if isinstance(cv, int | np.integer):
        # These folds ignore the outcomes, so that no outcome moves a row to another fold.
        n_folds = check_count("cv", cv, 2, max(len(np.unique(rows.unit)), 2))
        cv = KFold(n_folds, shuffle=True, random_state=seed)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise CalibrationError(
            f"cv={cv!r} is not a number of folds, a splitter or a list of splits."
        )
    try:
        splits = splits_by(cv, rows, seed) if hasattr(cv, "split") else _positions(cv, rows)
    except IndexError as error:
        raise CalibrationError(f"cv= cannot split these rows: {error}") from error
    if rows.leak(splits):
        raise CalibrationError(
            "cv= puts a row or cluster on both sides of a split, so its outcomes would leak."
        )
    return splits


def fitted(estimator: Any, rows: Examples, seed: int) -> Any:
    """A seeded clone, fitted. Any splitter of its own that uses groups gets the clusters."""
    from sklearn.base import clone

    model = clone(estimator)
    given = model.get_params()
    searches = [name[:-2] for name in given if name.rpartition("__")[2] == "cv"]
    changed: dict[str, Any] = {
        name: seed
        for name, value in given.items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    for prefix in searches:
        splitter = given[f"{prefix}cv"]
        # A search within another sees only some of these rows.
        is_outermost = sum(prefix.startswith(each) for each in searches) == 1
        if is_outermost and hasattr(splitter, "split"):
            changed[f"{prefix}cv"] = splits_by(splitter, rows, seed)
    return model.set_params(**changed).fit(rows.x, rows.y)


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
