"""The one type for rows: clean columns in memory, ordered by group."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, around, cached, changes, clipped, constant, take, times
from calibframe.engine.groups import Groups
from calibframe.engine.quantiles import quantiles
from calibframe.engine.sorting import argsort, sort
from calibframe.study.censoring import Censoring

_OPTIONAL = ("weight", "count", "cluster", "time", "lost", "identity", "fixed_ipcw", "subjects")


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of one or more groups. An absent optional column means ones, or no such role."""

    groups: Groups
    y: Array
    p: Array
    weight: Array | None = None
    #: How many identical subjects the row stands for.
    count: Array | None = None
    cluster: Array | None = None
    #: Follow-up, infinite if it reached the horizon; and whether it was censored before then.
    time: Array | None = None
    lost: Array | None = None
    #: Numbers that pair the rows of two models.
    identity: Array | None = None
    #: Censoring weights inherited from larger groups, or from the rows that were merged.
    fixed_ipcw: Array | None = None
    #: How many subjects were merged into the row, where ``count`` is an effective number.
    subjects: Array | None = None
    clip: float | None = None
    #: The float type that the predictions arrived in.
    precision: Any = np.float64
    is_ranked: bool = False

    def __len__(self) -> int:
        return len(self.p)

    def replace(self, **changed: Any) -> "Rows":
        return dataclasses.replace(self, **changed)

    def _columns(self) -> dict[str, Array]:
        columns = {name: getattr(self, name) for name in ("y", "p", *_OPTIONAL)}
        return {name: values for name, values in columns.items() if values is not None}

    def take(self, index: Array, groups: Groups, **changed: Any) -> "Rows":
        kept = {name: values for name, values in self._columns().items() if name not in changed}
        return self.replace(groups=groups, **take(kept, index), **changed)

    def subdivide(self, groups: Groups) -> "Rows":
        """The same rows in smaller groups, with the censoring weights that they have now."""
        return self.replace(groups=groups, fixed_ipcw=self.ipcw, time=None)

    # Weights. In docs/methods.md, ``pred_weight`` is w and ``outcome_weight`` is v.

    @cached
    def censoring(self) -> Censoring | None:
        if self.time is None or self.lost is None:
            return None
        return Censoring(self.groups, self.time, self.lost, self.filled(self.pred_weight))

    @property
    def ipcw(self) -> Array | None:
        if self.fixed_ipcw is not None or self.censoring is None:
            return self.fixed_ipcw
        return self.censoring.weights

    @cached
    def pred_weight(self) -> Array | None:
        """A row's weight in whatever depends on predictions alone."""
        return self.count if self.weight is None else times(self.weight, self.count)

    @cached
    def subject_weight(self) -> Array | None:
        """One subject's weight in whatever involves the outcome."""
        return self.ipcw if self.weight is None else times(self.weight, self.ipcw)

    @cached
    def outcome_weight(self) -> Array | None:
        """A row's weight in whatever involves the outcome."""
        return self.count if self.subject_weight is None else times(self.subject_weight, self.count)

    def filled(self, weight: Array | None) -> Array:
        """An optional weight as an array."""
        return constant(1.0, len(self)) if weight is None else weight

    # Sums and scores.

    def each(self, values: Array) -> Array:
        """Give each row its group's value."""
        return self.groups.spread(values)

    def total(self, values: Array) -> Array:
        """Each group's weighted sum of something that involves the outcome."""
        return self.groups.sum(times(values, self.outcome_weight))

    def tally(self, marked: Array | None = None) -> Array:
        """The number of subjects in each group, or of the marked ones."""
        values = self.filled(self.count) if marked is None else times(marked, self.count)
        return self.groups.sum(values).astype(np.int64, copy=False)

    def score(self, residual: Array) -> Array:
        """Each row's effect on the weighted total of a residual."""
        return self.with_censoring(times(residual, self.outcome_weight))

    def with_censoring(self, weighted: Array) -> Array:
        """Allow for the censoring weights in a score being estimated."""
        return weighted if self.censoring is None else weighted + self.censoring.effect(weighted)

    @cached
    def clusters(self) -> tuple[Array, Array, Groups]:
        """Each row's cluster, a row of each cluster, and the clusters of each group."""
        assert self.cluster is not None
        return self.groups.distinct(self.cluster)

    # Predictions and their order.

    @cached
    def clipped(self) -> Array:
        """Predictions for statistics on the log or logit scale."""
        return clipped(self.p, self.clip)

    def around(self, cut_offs: Array) -> tuple[Array, Array]:
        """The least and greatest predictions that count as lying on each cut-off."""
        return around(cut_offs, self.precision)

    @property
    def ranked(self) -> "Rows":
        """Each group in order of prediction, events first among ties. What follows needs that."""
        return self if self.is_ranked else self._ranked

    @cached
    def _ranked(self) -> "Rows":
        if len(self._columns()) > 2:
            return self.take(argsort(self.groups, self.p, ~self.y), self.groups, is_ranked=True)
        p, is_non_event = sort(self.groups, self.p, ~self.y)
        return self.replace(y=~is_non_event, p=p, is_ranked=True)

    @cached
    def ties(self) -> Groups:
        """Runs of equal predictions."""
        return self.groups.runs(changes(self.p))

    @property
    def range(self) -> tuple[Array, Array]:
        """The lowest and highest prediction in each group."""
        groups = self.groups
        return groups.pick(self.p, groups.starts), groups.pick(self.p, groups.ends)

    def quantiles(self, levels: Array) -> Array:
        return quantiles(self.groups, self.p, self.pred_weight, levels)

    def up_to(self, cut_offs: Array) -> Array:
        """The position after the last row at or below each cut-off."""
        return self.groups.search(self.p, self.around(cut_offs)[1], "right")
