"""The one type for rows: clean columns in memory, ordered by group."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from calibframe.engine.arrays import (
    Array,
    Fields,
    around,
    cached,
    changes,
    clipped,
    constant,
    take,
    times,
)
from calibframe.engine.groups import Groups
from calibframe.engine.quantiles import quantiles
from calibframe.engine.sorting import argsort, sort
from calibframe.study.censoring import Censoring
from calibframe.study.censoring_strata import strata_of
from calibframe.study.units import Members

_OPTIONAL = (
    *("weight", "count", "cluster", "crossed", "when", "stratum", "prevalence", "repeat"),
    *("time", "lost", "risk", "censoring_stratum", "identity", "fixed_ipcw", "subjects"),
)
# More than any cluster's label.
_SPAN = 1 << 31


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
    crossed: Array | None = None
    #: The time order, which the design turns into clusters.
    when: Array | None = None
    stratum: Array | None = None
    prevalence: Array | None = None
    repeat: Array | None = None
    #: Follow-up, infinite if it reached the horizon; and whether it was censored before then.
    time: Array | None = None
    lost: Array | None = None
    #: The risk that censoring may depend on, if several models must share one.
    risk: Array | None = None
    #: Given only where it can no longer be worked out, as for merged rows.
    censoring_stratum: Array | None = None
    #: Numbers that pair the rows of two models.
    identity: Array | None = None
    #: Censoring weights inherited from larger groups, or from the rows that were merged.
    fixed_ipcw: Array | None = None
    #: How many subjects were merged into the row, where ``count`` is an effective number.
    subjects: Array | None = None
    #: In place of cluster labels, for rows that were merged: by ``Design.way``.
    members: dict[str, Members] | None = None
    #: Further columns, by ``"<use>:<number>"``.
    more: Fields = field(default_factory=dict)
    #: The number of units in each stratum of the whole design.
    stratum_sizes: Array | None = None
    is_censored_by_risk: bool = False
    clip: float | None = None
    #: The float type that the predictions arrived in.
    precision: Any = np.float64
    is_ranked: bool = False

    def __len__(self) -> int:
        return len(self.p)

    @property
    def cost(self) -> int:
        """The number of values that one variance takes."""
        return max([len(self), *(x.units.groups.n_rows for x in (self.members or {}).values())])

    def replace(self, **changed: Any) -> "Rows":
        return dataclasses.replace(self, **changed)

    def _columns(self) -> dict[str, Array]:
        columns = {name: getattr(self, name) for name in ("y", "p", *_OPTIONAL)}
        return {name: values for name, values in columns.items() if values is not None}

    def take(self, index: Array, groups: Groups, **changed: Any) -> "Rows":
        assert self.members is None
        kept = {name: values for name, values in self._columns().items() if name not in changed}
        return self.replace(
            groups=groups, more=take(self.more, index), **take(kept, index), **changed
        )

    def used_for(self, use: str) -> Fields:
        return {name: each for name, each in self.more.items() if name.startswith(use)}

    def subdivide(self, groups: Groups) -> "Rows":
        """The same rows in smaller groups, with the weights that they have now."""
        return self.replace(groups=groups, fixed_ipcw=self.ipcw, time=None, prevalence=None)

    # Weights. In docs/methods.md, ``pred_weight`` is w and ``outcome_weight`` is v.

    @cached
    def censoring_strata(self) -> tuple[Array, Array]:
        """Each row's stratum, numbered through all groups; and the groups that lack follow-up."""
        assert self.time is not None
        assert self.lost is not None
        followed, stratum, has_gap = np.isinf(self.time), self.censoring_stratum, np.zeros(1, bool)
        if stratum is None and self.is_censored_by_risk:
            risk = self.p if self.risk is None else self.risk
            is_ranked = self.is_ranked and risk is self.x
            given = self.used_for("censoring"), followed, self.lost, self.count
            stratum, has_gap = strata_of(self.groups, risk, *given, is_ranked)
        nobody = (self.groups.sum(followed) == 0) & (self.groups.sum(self.lost) > 0)
        return self.groups.ids if stratum is None else stratum, nobody | has_gap

    @cached
    def censoring(self) -> Censoring | None:
        if self.time is None or self.lost is None:
            return None
        stratum = self.censoring_strata[0]
        return Censoring(stratum, self.time, self.lost, self.filled(self.pred_weight))

    @cached
    def ipcw(self) -> Array | None:
        """Zero for the lost, and for all of a group whose follow-up cannot show the outcome."""
        if self.fixed_ipcw is not None or self.censoring is None:
            return self.fixed_ipcw
        lacks = self.censoring_strata[1]
        return times(self.censoring.weights, self.each(~lacks) if lacks.any() else None)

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

    def labels(self, way: str) -> Array:
        """Of ``"cluster"``, of ``"crossed"``, or of ``"both"`` together."""
        if way == "both":
            first, second = self.labels("cluster"), self.labels("crossed")
            return np.asarray(first.astype(np.int64) * _SPAN + second)
        labels: Array = getattr(self, way)
        return labels

    def clusters(self, way: str = "cluster") -> tuple[Array, Array, Groups]:
        """Each row's cluster, a row of each cluster, and the clusters of each group."""
        if way not in self._clusters:
            if way == "both":
                # Small numbers sort faster than labels do.
                (first, *_), (second, examples, _) = map(self.clusters, ("cluster", "crossed"))
                labels = first.astype(np.int64) * len(examples) + second
            else:
                labels = self.labels(way)
            self._clusters[way] = self.groups.distinct(labels)
        return self._clusters[way]

    @cached
    def _clusters(self) -> dict[str, tuple[Array, Array, Groups]]:
        return {}

    # Predictions and their order.

    @cached
    def clipped(self) -> Array:
        """Predictions for statistics on the log or logit scale."""
        return clipped(self.p, self.clip)

    @property
    def along(self) -> Array | None:
        """A covariate that orders the rows in place of the prediction; infinite if missing."""
        return next(iter(self.used_for("along").values()), None)

    @property
    def x(self) -> Array:
        """What the rows are ranked by."""
        return self.p if self.along is None else self.along

    def around(self, cut_offs: Array) -> tuple[Array, Array]:
        """The least and greatest predictions that count as lying on each cut-off."""
        return around(cut_offs, self.precision if self.along is None else float)

    @property
    def ranked(self) -> "Rows":
        """Each group in order of ``x``, events first among ties. What follows needs that."""
        return self if self.is_ranked else self._ranked

    @cached
    def _ranked(self) -> "Rows":
        if len(self._columns()) > 2 or self.more:
            keys = self.p if self.along is None else self.along - self.along.min(initial=0)
            return self.take(argsort(self.groups, keys, ~self.y), self.groups, is_ranked=True)
        p, is_non_event = sort(self.groups, self.p, ~self.y)
        return self.replace(y=~is_non_event, p=p, is_ranked=True)

    @cached
    def ties(self) -> Groups:
        """Runs of equal ``x``."""
        return self.groups.runs(changes(self.x))

    @property
    def range(self) -> tuple[Array, Array]:
        """The lowest and highest ``x`` in each group."""
        groups = self.groups
        return groups.pick(self.x, groups.starts), groups.pick(self.x, groups.ends)

    def quantiles(self, levels: Array) -> Array:
        return quantiles(self.groups, self.x, self.pred_weight, levels)

    def up_to(self, cut_offs: Array) -> Array:
        """The position after the last row at or below each cut-off."""
        return self.groups.search(self.x, self.around(cut_offs)[1], "right")

    def only(self, kept: Array) -> "Rows":
        """Some of the rows, with the weights that they have now."""
        return self.subdivide(self.groups).take(np.flatnonzero(kept), self.groups.masked(kept))
