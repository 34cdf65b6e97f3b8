"""Fitting a recalibration to all the rows, or to all but each fold in turn."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import numbers
from calibframe.data.labels import distinct_rows, encode
from calibframe.data.roles import Names, as_names
from calibframe.data.rowwise import Chunk, flattened, shape_of, summarize, when_ready
from calibframe.data.source import Source
from calibframe.engine.results import Contrast
from calibframe.errors import CalibrationError, listing
from calibframe.recalibration.footprint import footprint_of
from calibframe.recalibration.maps import Maps
from calibframe.recalibration.model import Recalibration, new_names, with_recalibrated
from calibframe.recalibration.nodes import node_table


def _group_keys(source: Source) -> tuple[Hashable, ...]:
    if source.roles.key_values:
        raise CalibrationError(
            "A recalibration finds its groups by name, and by= has values that no column holds. "
            "Assign them to a new column, and name that."
        )
    return source.group_keys


def _maps_builder(source: Source, method: str) -> Callable[..., Maps]:
    roles, by = source.roles, _group_keys(source)
    return lambda nodes, *_: Maps.fitted(method, roles, by, nodes)


def fit(source: Source, method: str) -> Recalibration:
    roles = source.roles
    maps = _maps_builder(source, method)(source.run(node_table(method)))
    needs = [each for each in (roles.outcome, roles.weights, roles.trials) if each is not None]
    footprint = footprint_of(source.data, maps, roles.pred, needs)
    return Recalibration(
        maps, needs, footprint.compute() if hasattr(footprint, "compute") else footprint
    )


def cross_fit(source: Source, fold: Hashable, method: str, name: Names, overwrite: bool) -> Any:
    # Each repeat has its own folds, and holds the other repeats' outcomes.
    roles, data = source.roles, source.data
    roles = roles.updated({"by": [*roles.by, *roles.repeat], "repeat": None})
    if len(folds := as_names("fold", fold)) != 1 or folds[0] in roles.by:
        raise CalibrationError(
            "fold= takes one column, which by= must not name: each fold is recalibrated from the "
            "other folds of its group."
        )
    (fold,), names = folds, new_names(data, roles.pred, name, overwrite)
    by = [key for key in (*_group_keys(source), *source.roles.repeat) if key != fold]
    checked = check_folds(data, fold, roles.cluster, by, roles.pred[0])
    folded = source.with_roles(roles.updated({"by": [*roles.by, fold]}))
    nodes = folded.run(node_table(method, Contrast(fold, leave_out=True)))
    maps = when_ready(_maps_builder(folded, method), nodes, checked)
    return with_recalibrated(data, roles.pred, names, _group_keys(folded), maps)


def check_folds(
    data: Any,
    fold: Hashable,
    cluster: Sequence[Hashable],
    by: Sequence[Hashable] = (),
    pred: Hashable = None,
) -> Any:
    """Refuse a row without a fold, and a cluster that has rows in two folds of a group."""
    unit = list(dict.fromkeys([*by, *cluster])) if cluster else []
    names = list(dict.fromkeys([*unit, fold]))

    def placements(chunk: Chunk) -> pd.DataFrame:
        shape = shape_of(chunk)
        frame = pd.DataFrame(
            {name: pd.Series(flattened(chunk[name], shape)).array for name in names}, copy=False
        )
        if (
            pred is not None
            and (unused := np.isnan(numbers(flattened(chunk[pred], shape)).values)).any()
        ):
            frame = frame[~unused]
        return frame.iloc[distinct_rows(frame, names)[1]]

    def enforce(*frames: pd.DataFrame) -> None:
        frame = pd.concat(frames, ignore_index=True)
        if encode(frame[fold]).is_missing is not None:
            raise CalibrationError(
                f"Column {fold!r} (fold=) is missing in some rows. "
                "Give each row a fold, or drop those rows."
            )
        frame = frame.iloc[distinct_rows(frame, names)[1]]
        codes, examples = distinct_rows(frame, unit)
        if cluster and (spanning := np.bincount(codes) > 1).any():
            labels = (
                frame.iloc[examples[spanning]][list(cluster)]
                .head(9)
                .itertuples(index=False, name=None)
            )
            raise CalibrationError(
                f"Clusters of {listing(cluster)} span several folds ({spanning.sum():,} in all): "
                f"{listing(each if len(each) > 1 else each[0] for each in labels)}. "
                "Their outcomes would leak into their own predictions. Assign folds by cluster; "
                "for repeated cross-validation, name the repeat in repeat=."
            )

    return summarize(data, names + ([] if pred is None else [pred]), placements, enforce)
