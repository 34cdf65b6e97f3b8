"""Clean rows in memory, ordered by group."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from calibframe.core.arrays import Array, around, changes, constant, gather, product, times
from calibframe.core.cached import cached
from calibframe.core.censoring import Censoring
from calibframe.core.segments import Segments, sort_keys
from calibframe.core.units import Clusters, Units

_OPTIONAL = ("weight", "count", "cluster", "time", "lost", "case", "fixed_ipcw", "subjects")


@dataclass(frozen=True)
class Settings:
    """What the statistics need to know about the design, without seeing a row."""

    vcov: str = "model"
    confidence: float = 0.95
    clip: float | None = None
    horizon: float | None = None
    #: Whether ``vcov="auto"`` may replace a textbook result that is known to fail.
    is_guarded: bool = False
    weighted: bool = False
    clustered: bool = False
    #: The float type that the predictions arrived in.
    precision: Any = np.float64

    @property
    def censored(self) -> bool:
        return self.horizon is not None

    @property
    def sums_by_cluster(self) -> bool:
        """Whether variances take clusters as the units; the model's ignores them."""
        return self.clustered and self.vcov != "model"

    @property
    def plain(self) -> bool:
        """Whether rows with the same prediction and outcome are interchangeable."""
        return not (self.weighted or self.clustered or self.censored)

    def around(self, cut_offs: Array) -> tuple[Array, Array]:
        """The least and greatest predictions that count as lying on each cut-off."""
        return around(cut_offs, self.precision)

    def as_given(self, values: Array) -> Array:
        """Round cut-offs as the predictions were rounded, so that 0.3 equals 0.3."""
        return values.astype(self.precision, copy=False).astype(np.float64, copy=False)


@dataclass(frozen=True, eq=False)
class Block:
    """Rows of one or more groups. An absent optional array means ones, or no such role."""

    settings: Settings
    groups: Segments
    y: Array
    p: Array
    weight: Array | None = None
    #: How many identical subjects the row stands for.
    count: Array | None = None
    cluster: Array | None = None
    #: Follow-up, capped at the horizon, and whether it was censored before then.
    time: Array | None = None
    lost: Array | None = None
    #: Row identities that pair two blocks without clusters.
    case: Array | None = None
    #: Censoring weights inherited from larger groups, or from the rows that were merged.
    fixed_ipcw: Array | None = None
    #: How many subjects were merged into the row, where ``count`` is an effective number.
    subjects: Array | None = None
    is_ranked: bool = False

    def __len__(self) -> int:
        return len(self.p)

    def replace(self, **changed: Any) -> "Block":
        return dataclasses.replace(self, **changed)

    def take(self, rows: Array, groups: Segments, **changed: Any) -> "Block":
        for name in ("y", "p", *_OPTIONAL):
            if name not in changed and (values := getattr(self, name)) is not None:
                changed[name] = gather(values, rows)
        return self.replace(groups=groups, **changed)

    def select(self, chosen: Array) -> "Block":
        """The chosen groups, whole."""
        return self.take(*self.groups.rows_of(chosen))

    def subdivide(self, groups: Segments) -> "Block":
        """The same rows in smaller groups, with the censoring weights that they have now."""
        return self.replace(groups=groups, fixed_ipcw=self.ipcw, time=None)

    @property
    def ranked(self) -> "Block":
        """Each group in order of prediction, events first among ties."""
        return self if self.is_ranked else self._ranked

    @cached
    def _ranked(self) -> "Block":
        keys = sort_keys(self.p, last=~self.y)
        if any(getattr(self, name) is not None for name in _OPTIONAL):
            return self.take(self.groups.argsort(keys), self.groups, is_ranked=True)
        keys = self.groups.sort(keys)
        y = (keys.astype(np.uint8) & 1) == 0
        keys >>= np.uint64(1)
        return self.replace(y=y, p=keys.view(np.float64), is_ranked=True)

    @cached
    def ties(self) -> Segments:
        """Runs of equal predictions in a ranked block."""
        return self.groups.runs(changes(self.p))

    @cached
    def has_ties(self) -> bool:
        """Whether any neighbours in a ranked block have the same prediction."""
        return bool(np.count_nonzero(self.p[1:] == self.p[:-1]))

    @cached
    def clusters(self) -> Clusters:
        assert self.cluster is not None
        return Clusters(self.groups, self.cluster)

    @cached
    def censoring(self) -> Censoring | None:
        if self.time is None or self.lost is None or self.settings.horizon is None:
            return None
        weight = self.filled(self.pred_weight)
        return Censoring(self.groups, self.time, self.lost, weight, self.settings.horizon)

    @property
    def ipcw(self) -> Array | None:
        if self.fixed_ipcw is not None or self.censoring is None:
            return self.fixed_ipcw
        return self.censoring.weights

    @cached
    def pred_weight(self) -> Array | None:
        """A row's weight in whatever depends on predictions alone."""
        return product(self.weight, self.count)

    @cached
    def subject_weight(self) -> Array | None:
        """One subject's weight in whatever involves the outcome."""
        return product(self.weight, self.ipcw)

    @cached
    def outcome_weight(self) -> Array | None:
        """A row's weight in whatever involves the outcome."""
        return product(self.subject_weight, self.count)

    @cached
    def clipped(self) -> Array:
        """Predictions for statistics on the log or logit scale."""
        return clip_predictions(self.p, self.settings.clip)

    def filled(self, weight: Array | None) -> Array:
        """An optional weight as an array."""
        return constant(1.0, len(self)) if weight is None else weight

    def tally(self, marked: Array | None = None) -> Array:
        """The number of subjects in each group, or of the marked ones."""
        if marked is None:
            total = self.groups.sum(self.filled(self.count))
        else:
            total = self.groups.sum(times(marked, self.count))
        return total.astype(np.int64, copy=False)

    def score(self, residual: Array) -> Array:
        """Weight a residual, allowing for the censoring weights being estimated."""
        weighted = times(residual, self.outcome_weight)
        return weighted if self.censoring is None else self.censoring.adjust(weighted)

    def units(self, values: list[Array], clustered: bool, labelled: bool = False) -> Units:
        """Turn row totals into values for each independent unit."""
        if clustered:
            clusters = self.clusters
            sums = [clusters.sum(each) for each in values]
            return Units(clusters.groups, sums, labels=clusters.labels if labelled else None)
        if self.count is not None:
            values = [each / self.count for each in values]
        return Units(self.groups, values, self.count, self.case)


def clip_predictions(p: Array, clip: float | None) -> Array:
    return p if clip is None else np.clip(p, clip, 1 - clip)
