"""Hashes by which a recalibration recognizes the rows that it was fitted on.

Subjects can be recovered from them, so they stay in memory: they are never saved or pickled.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from calibframe.containers.labels import label_hashes
from calibframe.containers.outcomes import canonical
from calibframe.containers.rowwise import Chunk, column_names, flattened, shape_of, summarize
from calibframe.containers.values import Column, factorized, numbers
from calibframe.core.arrays import Array, changes, scramble
from calibframe.recalibration.maps import Maps

SKETCH_SIZE = 1024
_TELLING_GROUP = 20
_TELLING_MATCHES = 10


@dataclass(frozen=True)
class Footprint:
    #: A row for each group and model: its hash, its size, and sums of the hashes of its
    #: predictions without and with their outcomes (0 if the data had no outcome column).
    groups: Array
    #: The smallest hashes of single predictions, which are a fair sample. For each, how often it
    #: occurs, and the sum of small codes for its outcomes (0 if unknown).
    sketch: Array
    repeats: Array
    outcomes: Array

    @classmethod
    def merge(cls, *pieces: "Footprint") -> "Footprint":
        def joined(name: str) -> Array:
            return np.concatenate([getattr(each, name) for each in pieces])

        groups, (sketch, place) = joined("groups"), np.unique(joined("sketch"), return_inverse=True)
        sums = [
            np.bincount(place, joined(name)).astype(np.int64) for name in ("repeats", "outcomes")
        ]
        return cls(
            _sums(groups[:, 0], list(groups[:, 1:].T)),
            *(each[:SKETCH_SIZE] for each in (sketch, *sums)),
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
        _, here, there = np.intersect1d(self.sketch, other.sketch, return_indices=True)
        ours, theirs = self.outcomes[here], other.outcomes[there]
        if np.count_nonzero((ours != theirs) & (ours * theirs > 0)) > 0.02 * len(here):
            return False
        full = [each.sketch[-1] for each in both if len(each.sketch) == SKETCH_SIZE]
        fewer = min(
            each.sketch.searchsorted(min(full), "right") if full else len(each.sketch)
            for each in both
        )
        return bool(len(here) >= max(_TELLING_MATCHES, fewer / 3))


def _sums(keys: Array, columns: list[Array]) -> Array:
    codes, distinct = pd.factorize(keys, sort=True)
    sums = np.zeros((1 + len(columns), len(distinct)), dtype=np.uint64)
    sums[0] = distinct
    for total, values in zip(sums[1:], columns, strict=True):
        np.add.at(total, codes, values)
    return sums.T


def _sums_at(rows: Array, group: Array, *hashes: Array) -> Array:
    return _sums(
        group.take(rows), [np.ones(len(rows), np.uint64), *(each.take(rows) for each in hashes)]
    )


def _outcome_hashes(column: Column) -> Array:
    """0 where the outcome is missing."""
    codes, distinct = factorized(column)
    labels = [*map(canonical, distinct), None]
    hashes = label_hashes(np.array([str(each) for each in labels], dtype=object)).view(np.uint64)
    return np.asarray((hashes * np.array([each is not None for each in labels]))[codes])


def _measure(
    chunk: Chunk, maps: Maps, preds: Sequence[Hashable], needs: Sequence[Hashable]
) -> Footprint:
    shape, pieces = shape_of(chunk), []

    def values(name: Hashable) -> Array:
        return numbers(flattened(chunk[name], shape)).values

    # Single precision is what survives a trip through CSV, or a cast to save memory.
    risks = [values(name).astype(np.float32) + np.float32(0) for name in preds]
    predicted = ~np.isnan(risks).any(axis=0)
    outcomes, used = np.zeros(len(risks[0]), dtype=np.uint64), predicted.copy()
    if needs[0] in chunk:
        outcomes = _outcome_hashes(flattened(chunk[needs[0]], shape))
        used &= outcomes > 0
    for name in set(needs[1:]).intersection(chunk):
        used &= values(name) > 0
    used_rows, predicted_rows = np.flatnonzero(used), np.flatnonzero(predicted)
    for model, p in enumerate(risks):
        group = scramble(np.arange(len(maps.segments) + 1))[maps.locate(chunk, model)]
        hashes = scramble(p.view(np.uint32) ^ group)
        paired = scramble(hashes ^ outcomes) * (outcomes > 0)
        kept = used_rows
        fitted = shown = _sums_at(used_rows, group, hashes, paired)
        if len(predicted_rows) > len(used_rows):
            # Without its outcome column, the same table shows all the rows that have predictions.
            shown = _sums_at(predicted_rows, group, hashes, paired)
        sums = [fitted, shown ^ np.array([1 << 63, 0, 0, 0], dtype=np.uint64)]
        if len(kept) > SKETCH_SIZE:
            ordered = np.sort(own := hashes.take(kept))
            kept = kept.compress(own <= ordered[np.flatnonzero(changes(ordered))[:SKETCH_SIZE][-1]])
        codes = (outcomes[kept] % np.uint64(251) + (outcomes[kept] > 0)).astype(np.int64)
        pieces.append(Footprint(np.vstack(sums), hashes[kept], np.ones_like(codes), codes))
    return Footprint.merge(*pieces)


def footprint_of(
    data: Any, maps: Maps, preds: Sequence[Hashable], needs: Sequence[Hashable]
) -> Any:
    """The footprint of the rows that a fit would use; a delayed one if the data is lazy.

    ``needs`` names the outcome, then any weights and trials. The data may lack them.
    """
    names = [*preds, *maps.by, *(name for name in needs if name in column_names(data))]
    return summarize(
        data, names, partial(_measure, maps=maps, preds=preds, needs=needs), Footprint.merge
    )
