"""Pieces that live in dask partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd

from calibframe.data.dask.workers import Scheduler, later, to_delayed
from calibframe.engine.arrays import Fields
from calibframe.engine.threads import Pieces, add_up
from calibframe.study.units import Units

T = TypeVar("T")
U = TypeVar("U")

_FAN_IN = 16
#: More sums of clusters than this are shuffled between workers, not merged on one.
MOST_MERGED = 500_000


@dataclass(frozen=True)
class Extent:
    """How much data the partitions hold."""

    n_rows: int
    #: The number of clusters that have rows in each partition.
    n_clusters: list[int]


class RemotePieces(Pieces[T]):
    """Each total is one pass over the partitions, which are read again unless they are small."""

    divides_clusters = True

    def __init__(
        self,
        items: Sequence[Any],
        pending: Callable[[Any], T],
        template: T,
        scheduler: Scheduler,
        extent: Extent,
    ) -> None:
        super().__init__(items, pending)
        #: What a partition without rows gives.
        self._template, self._scheduler, self._extent = template, scheduler, extent

    def _tasks(self, function: Callable[[T], Any]) -> list[Any]:
        pending = self._pending
        return [later(lambda item: function(pending(item)), item) for item in self.items]

    def _derived(
        self, items: Sequence[Any], pending: Callable[[Any], U], template: U
    ) -> "RemotePieces[U]":
        return RemotePieces(items, pending, template, self._scheduler, self._extent)

    def map(self, function: Callable[[T], U], keep: bool = True) -> "RemotePieces[U]":
        pending, template = self._pending, function(self._template)
        if keep and 1000 * self._extent.n_rows < self._scheduler.memory:
            return self._derived(
                self._scheduler.persist(self._tasks(function)), lambda item: item, template
            )
        return self._derived(self.items, lambda item: function(pending(item)), template)

    def total(self, function: Callable[[T], Fields]) -> Fields:
        tasks = self._tasks(function)
        while len(tasks) > 1:
            tasks = [later(add_up, tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        totals: Fields = self._scheduler.compute(tasks)[0]
        return totals

    def whole_clusters(self: "RemotePieces[Any]") -> "RemotePieces[Any]":
        if sum(self._extent.n_clusters) > MOST_MERGED:
            # A shuffle makes several copies of what it is handed, so it gets small pieces.
            n_pieces = -(-2 * max(self._extent.n_clusters) // MOST_MERGED)
            tasks = self._tasks(partial(_as_frames, n_pieces=n_pieces))
            pieces = [each[i] for each in tasks for i in range(n_pieces)]
            frames = to_delayed(partial(self._shuffled, pieces))
        else:
            frames = [later(pd.concat, self._tasks(_as_frame))]
        return self._derived(frames, partial(_merged, self._template), self._template)

    def _shuffled(self: "RemotePieces[Any]", frames: list[Any]) -> Any:
        sums = dd.from_delayed(frames, meta=_as_frame(self._template), verify_meta=False)
        return sums.shuffle(
            "label",
            npartitions=-(-sum(self._extent.n_clusters) // MOST_MERGED),
            ignore_index=True,
            shuffle_method="disk" if "num_workers" in self._scheduler.options else "p2p",
        )


def _as_frame(units: Units) -> pd.DataFrame:
    assert units.labels is not None
    rows = [row for each in units.sums.values() for values in each for row in np.atleast_2d(values)]
    sums = {f"sum{i}": row for i, row in enumerate(rows)}
    return pd.DataFrame({"group": units.groups.ids, "label": units.labels, **sums}, copy=False)


def _as_frames(units: Units, n_pieces: int) -> list[pd.DataFrame]:
    frame = _as_frame(units)
    edges = np.linspace(0, len(frame), n_pieces + 1).astype(int)
    return [frame.iloc[start:end] for start, end in pairwise(edges)]


def _merged(template: Units, frame: pd.DataFrame) -> Units:
    columns = (frame[name].to_numpy() for name in frame.columns[2:])
    sums = {
        name: [next(columns) if x.ndim == 1 else np.array([next(columns) for _ in x]) for x in each]
        for name, each in template.sums.items()
    }
    labels = pd.factorize(frame["label"].to_numpy())[0]
    return Units.gathered(frame["group"].to_numpy(), len(template.groups), labels, sums)
