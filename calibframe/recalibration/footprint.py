"""Hashes by which a recalibration recognizes the rows that it was fitted on."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from calibframe.containers.labels import key_hashes, label_hashes
from calibframe.containers.outcomes import canonical
from calibframe.containers.rowwise import Chunk, column_names, flattened, shape_of, summarize
from calibframe.containers.values import Column, factorized, numbers
from calibframe.core.arrays import Array, scramble

SKETCH_SIZE = 1024
_TELLING_GROUP = 20
_TELLING_MATCHES = 10


@dataclass(frozen=True)
class Footprint:
    #: A row for each group and model: its hash, its size, and sums of the hashes of its
    #: predictions without and with their outcomes (0 if the data had no outcome column).
    groups: Array
    #: The smallest hashes of single predictions, which are a fair sample; and their counts.
    sketch: Array
    repeats: Array

    @classmethod
    def merge(cls, *pieces: "Footprint") -> "Footprint":
        groups = np.concatenate([each.groups for each in pieces])
        sketch, place = np.unique(
            np.concatenate([each.sketch for each in pieces]), return_inverse=True
        )
        repeats = np.bincount(place, np.concatenate([each.repeats for each in pieces])).astype(
            np.int64
        )
        return cls(
            _sums(groups[:, 0], list(groups[:, 1:].T)), sketch[:SKETCH_SIZE], repeats[:SKETCH_SIZE]
        )

    def overlaps(self, other: "Footprint") -> bool:
        return self._has_same_group(other) or self._has_same_predictions(other)

    def _has_same_group(self, other: "Footprint") -> bool:
        _, here, there = np.intersect1d(self.groups[:, 0], other.groups[:, 0], return_indices=True)
        ours, theirs = self.groups[here], other.groups[there]
        # The same predictions with other outcomes are new data, as in a repeated design.
        unknown = (ours[:, 3] == 0) | (theirs[:, 3] == 0)
        same = (ours[:, :3] == theirs[:, :3]).all(axis=1) & (unknown | (ours[:, 3] == theirs[:, 3]))
        return bool(same.any() and (same.all() or (same & (ours[:, 1] >= _TELLING_GROUP)).any()))

    def _has_same_predictions(self, other: "Footprint") -> bool:
        """Where predictions hardly ever repeat, shared ones mean shared subjects."""
        both = (self, other)
        if any(np.count_nonzero(each.repeats == 1) < 0.95 * len(each.repeats) for each in both):
            return False
        full = [each.sketch[-1] for each in both if len(each.sketch) == SKETCH_SIZE]
        ours, theirs = (
            each.sketch[each.sketch <= min(full)] if full else each.sketch for each in both
        )
        return len(np.intersect1d(ours, theirs)) >= max(
            _TELLING_MATCHES, min(len(ours), len(theirs)) / 3
        )


def _sums(keys: Array, columns: list[Array]) -> Array:
    codes, distinct = pd.factorize(keys, sort=True)
    sums = np.zeros((1 + len(columns), len(distinct)), dtype=np.uint64)
    sums[0] = distinct
    for total, values in zip(sums[1:], columns, strict=True):
        np.add.at(total, codes, values)
    return sums.T


def _outcome_hashes(column: Column) -> Array:
    codes, distinct = factorized(column)
    labels = np.array([str(canonical(each)) for each in distinct] + ["None"], dtype=object)
    return np.asarray(label_hashes(labels).view(np.uint64)[codes])


def _measure(
    chunk: Chunk, by: Sequence[Hashable], preds: Sequence[Hashable], outcome: Hashable
) -> Footprint:
    shape, pieces = shape_of(chunk), []
    keys = np.broadcast_to(key_hashes({name: chunk[name] for name in by}), shape or 1).ravel()
    outcomes = None if outcome is None else _outcome_hashes(flattened(chunk[outcome], shape))
    for model, name in enumerate(preds):
        p = numbers(flattened(chunk[name], shape)).values.astype(float) + 0.0
        known = ~np.isnan(p)
        group = keys[known] + np.uint64(model)
        # The last 16 bits are rounded away, since a trip through CSV can change them.
        hashes = scramble(
            ((p[known].view(np.uint64) + np.uint64(1 << 15)) >> np.uint64(16)) ^ group
        )
        paired = np.zeros_like(hashes) if outcomes is None else scramble(hashes ^ outcomes[known])
        sketch, repeats = np.unique(hashes, return_counts=True)
        sums = _sums(group, [np.ones_like(hashes), hashes, paired])
        pieces.append(Footprint(sums, sketch[:SKETCH_SIZE], repeats[:SKETCH_SIZE]))
    return Footprint.merge(*pieces)


def footprint_of(
    data: Any, by: Sequence[Hashable], preds: Sequence[Hashable], outcome: Hashable
) -> Any:
    """The data's footprint; a delayed one if the data is lazy."""
    outcome = outcome if outcome in column_names(data) else None
    names = [*preds, *by] + ([] if outcome is None else [outcome])
    return summarize(
        data, names, partial(_measure, by=by, preds=preds, outcome=outcome), Footprint.merge
    )
