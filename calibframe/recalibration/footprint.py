"""Hashes by which a fitted recalibration recognizes its own rows.

Subjects can be recovered from them, so they stay in memory: they are never saved or pickled.
"""

import zlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import factorized, numbers
from calibframe.data.outcomes import canonical
from calibframe.data.rowwise import Chunk, column_names, flattened, shape_of, summarize
from calibframe.engine.arrays import Array, changes, scramble
from calibframe.recalibration.maps import Maps

_SAMPLE_SIZE = 1024
_TELLING_GROUP = 20
_TELLING_MATCHES = 10


@dataclass(frozen=True)
class Footprint:
    """Each table has a hash as its index, and the sums ``n``, ``p`` and ``y`` of rows' hashes."""

    #: By map: for the rows that a fit would use, and for all that have predictions.
    groups: pd.DataFrame
    #: By prediction: those with the smallest hashes, which are a fair sample.
    sample: pd.DataFrame

    @classmethod
    def merge(cls, *pieces: "Footprint") -> "Footprint":
        groups, sample = (
            pd.concat(getattr(each, name) for each in pieces).groupby(level=0).sum()
            for name in ("groups", "sample")
        )
        return cls(groups, sample.head(_SAMPLE_SIZE))

    def overlaps(self, other: "Footprint") -> bool:
        ours, theirs = self.groups.align(other.groups, "inner", axis=0)
        same = (ours[["n", "p"]] == theirs[["n", "p"]]).all(axis=1) & ~_differ(ours, theirs)
        if same.any() and (same.all() or (ours["n"][same] >= _TELLING_GROUP).any()):
            return True
        # Where predictions hardly ever repeat, shared ones mean shared subjects.
        both = self.sample, other.sample
        ours, theirs = self.sample.align(other.sample, "inner", axis=0)
        if any((x["n"] == 1).mean() < 0.95 for x in both) or _differ(ours, theirs).mean() > 0.02:
            return False
        reach = min((x.index[-1] for x in both if len(x) == _SAMPLE_SIZE), default=np.inf)
        return len(ours) >= max(
            _TELLING_MATCHES, min(int((x.index <= reach).sum()) for x in both) / 3
        )


def _differ(ours: pd.DataFrame, theirs: pd.DataFrame) -> "pd.Series[bool]":
    """The same predictions with other outcomes are new data, as in a repeated design."""
    return (ours["y"] != theirs["y"]) & (ours["y"] > 0) & (theirs["y"] > 0)


def _measure(
    chunk: Chunk, maps: Maps, preds: Sequence[Hashable], needs: Sequence[Hashable]
) -> Footprint:
    def values(name: Hashable) -> Array:
        return numbers(flattened(chunk[name], shape_of(chunk))).values

    # Single precision is what survives a trip through CSV, or a cast to save memory.
    risks = [values(name).astype(np.float32) + np.float32(0) for name in preds]
    used = predicted = np.asarray(~np.isnan(risks).any(axis=0))
    outcome, pieces = np.zeros(len(used), dtype=np.uint64), []
    if needs[0] in chunk:
        codes, distinct = factorized(flattened(chunk[needs[0]], shape_of(chunk)))
        labels = [*map(canonical, distinct), None]
        outcome = np.array(
            [0 if x is None else 1 + zlib.crc32(str(x).encode()) for x in labels], np.uint64
        )[codes]
        used = used & (outcome > 0)
    for name in set(needs[1:]).intersection(chunk):
        used = used & (values(name) > 0)
    for model, p in enumerate(risks):
        ids = maps.locate(chunk, model)
        hashes = scramble(p.view(np.uint32) + (ids << 32))
        rows = pd.DataFrame({"n": 1, "p": hashes, "y": hashes * outcome}, ids, copy=False)
        fitted = shown = (rows if used.all() else rows[used]).groupby(level=0, sort=False).sum()
        if (predicted != used).any():
            # Without its outcome column, the same table shows all the rows that have predictions.
            shown = rows[predicted].groupby(level=0, sort=False).sum()
        ordered = np.sort(hashes[used])
        sample = rows[used & (hashes <= ordered[changes(ordered)][:_SAMPLE_SIZE].max(initial=0))]
        groups = pd.concat([fitted, shown.set_axis(-3 - shown.index)])
        pieces.append(Footprint(groups, sample.set_axis(sample["p"].to_numpy())))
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
