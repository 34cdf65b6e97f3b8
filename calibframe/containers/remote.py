"""Parts that live in dask partitions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import dask.dataframe as dd
import numpy as np
import pandas as pd

from calibframe.containers.workers import Scheduler, later, to_delayed
from calibframe.core.arrays import Fields, stable_sort
from calibframe.core.parts import Parts, combine
from calibframe.core.segments import Segments
from calibframe.core.units import Clusters, Units

T = TypeVar("T")
U = TypeVar("U")

_FAN_IN = 16
#: Cluster sums from more rows than this are shuffled between workers, not merged on one.
SHUFFLE_ROWS = 500_000


class RemoteParts(Parts[T]):
    """Each total is one pass over the partitions, which are read again unless they are small."""

    divides_clusters = True

    def __init__(
        self,
        items: Sequence[Any],
        pending: Callable[[Any], T],
        template: T,
        scheduler: Scheduler,
        n_rows: int,
    ) -> None:
        super().__init__(items, pending)
        #: What a partition without rows gives.
        self._template, self._scheduler, self._n_rows = template, scheduler, n_rows

    def _tasks(self, function: Callable[[T], Any]) -> list[Any]:
        pending = self._pending
        return [later(lambda item: function(pending(item)), item) for item in self.items]

    def _derived(
        self, items: Sequence[Any], pending: Callable[[Any], U], template: U
    ) -> "RemoteParts[U]":
        return RemoteParts(items, pending, template, self._scheduler, self._n_rows)

    def map(self, function: Callable[[T], U], keep: bool = True) -> "RemoteParts[U]":
        pending, template = self._pending, function(self._template)
        if keep and 1000 * self._n_rows < self._scheduler.memory:
            return self._derived(
                self._scheduler.persist(self._tasks(function)), lambda item: item, template
            )
        return self._derived(self.items, lambda item: function(pending(item)), template)

    def total(self, function: Callable[[T], Fields]) -> Fields:
        tasks = self._tasks(function)
        while len(tasks) > 1:
            tasks = [later(combine, tasks[i : i + _FAN_IN]) for i in range(0, len(tasks), _FAN_IN)]
        totals: Fields = self._scheduler.compute(tasks)[0]
        return totals

    def whole_clusters(self: "RemoteParts[Units]") -> "RemoteParts[Units]":
        frames = self._tasks(_as_frame)
        if self._n_rows > SHUFFLE_ROWS:
            frames = to_delayed(partial(self._shuffled, frames))
        else:
            frames = [later(pd.concat, frames)]
        return self._derived(frames, partial(_merged, self._template), self._template)

    def _shuffled(self: "RemoteParts[Units]", frames: list[Any]) -> Any:
        sums = dd.from_delayed(frames, meta=_as_frame(self._template), verify_meta=False)
        return sums.shuffle(
            "label",
            npartitions=-(-self._n_rows // SHUFFLE_ROWS),
            ignore_index=True,
            shuffle_method="disk" if "num_workers" in self._scheduler.options else "p2p",
        )


def _as_frame(units: Units) -> pd.DataFrame:
    assert units.labels is not None
    rows = [row for values in units.values for row in np.atleast_2d(values)]
    sums = {f"sum{i}": row for i, row in enumerate(rows)}
    return pd.DataFrame({"group": units.groups.ids, "label": units.labels, **sums})


def _merged(template: Units, frame: pd.DataFrame) -> Units:
    order, codes = stable_sort(frame["group"].to_numpy(), len(template.groups))
    labels = pd.factorize(frame["label"].to_numpy()[order])[0]
    clusters = Clusters(Segments.of_codes(codes, len(template.groups)), labels)
    sums = (clusters.sum(frame[name].to_numpy()[order]) for name in frame.columns[2:])
    values = [
        next(sums) if each.ndim == 1 else np.array([next(sums) for _ in each])
        for each in template.values
    ]
    return Units(clusters.groups, values)
