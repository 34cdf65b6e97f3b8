"""The study's design: what its independent units are. Nothing else decides that."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from calibframe.engine.arrays import Array, changes, times
from calibframe.engine.groups import Groups
from calibframe.engine.results import Status
from calibframe.engine.sorting import argsort
from calibframe.errors import CalibrationError
from calibframe.study.rows import Rows
from calibframe.study.units import Members, Units, summed

# Blocks of time must be longer than the correlation, and yet not too few.
_FEWEST_BLOCKS, _MOST_BLOCKS = 8, 40


@dataclass(frozen=True)
class Design:
    """How the subjects were sampled and followed, and which variance was asked for."""

    vcov: str = "auto"
    confidence: float = 0.95
    clip: float | None = None
    clustered: bool = False
    #: Whether a second key crosses the clusters.
    crossed: bool = False
    #: Whether blocks of consecutive times serve as one of those keys.
    serial: bool = False
    stratified: bool = False
    weighted: bool = False
    #: Whether the weights are fitted to a known prevalence.
    case_control: bool = False
    repeated: bool = False
    censored: bool = False
    censored_by_risk: bool = False
    #: Which labels make the units: ``"cluster"``, ``"crossed"`` or ``"both"``.
    way: str = "cluster"

    def replace(self, **changed: Any) -> "Design":
        return dataclasses.replace(self, **changed)

    @property
    def estimator(self) -> str:
        """``"model"``, ``"sandwich"`` or ``"jackknife"``."""
        if self.vcov != "auto":
            return self.vcov
        return "jackknife" if self.clustered or self.weighted or self.stratified else "model"

    @property
    def is_guarded(self) -> bool:
        """Whether a textbook result may be replaced where it is known to fail."""
        return self.vcov == "auto"

    @property
    def by_cluster(self) -> bool:
        """Whether variances take clusters as the units; the model's ignores them."""
        return self.clustered and self.estimator != "model"

    @property
    def by_stratum(self) -> bool:
        return self.stratified and self.estimator != "model"

    @property
    def is_balanced(self) -> bool:
        """Whether the sampling fixed some totals, which can make a variance truly small."""
        return self.by_stratum or self.case_control

    @property
    def estimates_weights(self) -> bool:
        """Whether every subject of a group bears on the others' weights."""
        return self.censored or self.case_control

    @property
    def needs_whole_groups(self) -> bool:
        return (
            self.estimates_weights
            or self.stratified
            or self.crossed
            or self.serial
            or self.repeated
        )

    @property
    def is_plain(self) -> bool:
        """Whether rows with the same prediction and outcome are interchangeable."""
        return not (self.weighted or self.clustered or self.censored or self.stratified)

    @property
    def is_binomial(self) -> bool:
        """Whether an event rate has the binomial variance, on Kish's effective size."""
        return self.estimator == "model" and not self.estimates_weights

    @property
    def is_textbook(self) -> bool:
        """Whether the tests for independent, unweighted rows apply."""
        return self.is_binomial and not self.weighted

    @property
    def one_unit(self) -> np.int8:
        """The status of an estimate that rests on a single unit."""
        return Status.ONE_CLUSTER if self.clustered else Status.TOO_FEW_SUBJECTS

    @property
    def ways(self) -> list["Design"]:
        """Designs of one key each: this one; or each of two crossed keys, and their combination.

        The combination's variance is subtracted, so it takes the estimator that is the smaller.
        """
        if not (self.crossed and self.by_cluster):
            return [self]
        one = self.replace(crossed=False)
        return [one, one.replace(way="crossed"), one.replace(way="both", vcov="sandwich")]

    @property
    def resampled(self) -> "Design":
        """The design that random draws follow: it keeps clusters whole under any ``vcov``."""
        return self.replace(vcov="jackknife")

    def drawn_together(self, rows: Rows) -> Array | None:
        """The unit of each row in a random draw; ``None`` if its subjects are drawn one by one."""
        return rows.labels(self.way) if self.clustered else None

    def units(self, rows: Rows, labelled: bool = False, **values: list[Array]) -> Units:
        """Add up the rows' values within the units that variances rest on. ``U`` are scores."""
        if self.by_cluster and rows.members is not None:
            return rows.members[self.way].summed(values)
        stratum, sizes = (rows.stratum, rows.stratum_sizes) if self.by_stratum else (None, None)
        if self.by_cluster:
            codes, examples, groups = rows.clusters(self.way)
            labels = rows.labels(self.way)[examples] if labelled else None
            stratum = None if stratum is None else stratum[examples]
            return Units(groups, summed(values, codes, groups), None, labels, stratum, sizes)
        if rows.count is not None:
            values = {name: [x / rows.count for x in each] for name, each in values.items()}
        return Units(rows.groups, values, rows.count, rows.identity, stratum, sizes)

    def members(self, rows: Rows, merged: Array, share: Array) -> dict[str, Members]:
        """The clusters' shares, once each row has become that ``share`` of the row ``merged``."""
        found = {}
        for way in self.resampled.ways:
            places = rows.clusters(way.way)[0], merged.astype(np.int32)
            shares = scipy.sparse.csc_array((share, places))
            found[way.way] = Members(way.units(rows, labelled=True), shares)
        return found

    def scores(self, rows: Rows, U: list[Array]) -> list[Array]:
        """Allow for weights that were fitted to the prevalence: centre U within each outcome."""
        if rows.prevalence is None or rows.pred_weight is None:
            return U
        classes, n = (rows.y, ~rows.y), rows.tally()
        factors = [np.sqrt((1 - 1 / n) / np.maximum(1 - 1 / rows.tally(x), 1 / 2)) for x in classes]
        masses = [rows.groups.sum(rows.pred_weight * each) for each in classes]
        factor, found = np.where(rows.y, *map(rows.each, factors)), []
        for score in U:
            means = (rows.groups.sum(score * x) / m for x, m in zip(classes, masses, strict=True))
            found.append(
                factor * (score - rows.pred_weight * np.where(rows.y, *map(rows.each, means)))
            )
        return found

    def prepared(self, *sides: Rows) -> list[Rows]:
        """Rows with the weights and clusters that the design implies; sides share their blocks."""
        found = [self.reweighted(rows) for rows in sides]
        if self.serial:
            key = "crossed" if self.crossed else "cluster"
            blocks = _blocks(sides)
            found = [
                rows.replace(**{key: x}, when=None) for rows, x in zip(found, blocks, strict=True)
            ]
        return found

    def reweighted(self, rows: Rows) -> Rows:
        """With a prevalence, the events get that share of each group's weight."""
        if rows.prevalence is None:
            return rows
        prevalence, weight = rows.groups.max(rows.prevalence), rows.filled(rows.pred_weight)
        if (prevalence > rows.groups.min(rows.prevalence)).any():
            raise CalibrationError(
                "The prevalence= column varies within a group. Name in by= the key that it follows."
            )
        events, others = (rows.groups.sum(weight * each) for each in (rows.y, ~rows.y))
        both = events * others > 0
        scales = (np.where(both, x, 1) for x in (prevalence / events, (1 - prevalence) / others))
        weight = times(np.where(rows.y, *map(rows.each, scales)), rows.weight)
        # With one class the prevalence cannot be met, so no outcome counts.
        known = (
            None
            if (both | (rows.groups.sizes == 0)).all()
            else 1.0 * both.repeat(rows.groups.sizes)
        )
        return rows.replace(weight=weight / rows.each(rows.groups.max(weight)), fixed_ipcw=known)


def _blocks(sides: Sequence[Rows]) -> list[Array]:
    """About the root of the number of times, as blocks of consecutive times in each group."""
    groups, when = sides[0].groups, np.concatenate([rows.labels("when") for rows in sides])
    order = np.arange(len(when))
    if len(sides) > 1:
        order, groups = Groups.sorting(np.concatenate([x.groups.ids for x in sides]), len(groups))
    when = when.take(order) - when.min(initial=0)
    if not np.isin(np.flatnonzero(when[1:] < when[:-1])[: len(groups)] + 1, groups.starts).all():
        within = argsort(groups, when)
        order, when = order.take(within), when.take(within)
    moments = groups.runs(changes(when))
    of_group = groups.nesting(moments)
    n_blocks = np.clip(np.round(np.sqrt(of_group.sizes)), _FEWEST_BLOCKS, _MOST_BLOCKS)
    block = of_group.places * of_group.spread(n_blocks) // of_group.spread(of_group.sizes)
    blocks = np.empty(len(when), dtype=np.int32)
    blocks[order] = block.astype(np.int32).repeat(moments.sizes)
    return np.split(blocks, np.cumsum([len(rows) for rows in sides[:-1]], dtype=np.intp))
