"""Bins of predictions, and their event rates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array, Fields, Index, around, cached, rises
from calibframe.engine.groups import Groups
from calibframe.engine.results import Status, flag
from calibframe.engine.threads import Pieces, in_batches
from calibframe.inference.intracluster import intracluster_correlation
from calibframe.inference.proportions import event_rate, local_rates
from calibframe.study.merging import merged
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

# One bin's share of the effect of estimating the censoring weights is then under 1%.
_MOST_CORRECTED_BINS = 100


@dataclass(frozen=True)
class Binning:
    """A rule: ``"quantile"``, ``"unique"``, or fixed ``edges`` (``"uniform"`` or ``"custom"``)."""

    strategy: str = "quantile"
    n_bins: int = 10
    edges: tuple[float, ...] | None = None
    #: Along a covariate, ``"steps"`` cuts at these values; or else evenly across its range.
    steps: tuple[float, ...] | None = None
    unit: str = "distinct prediction"

    @classmethod
    def of(cls, strategy: str, n_bins: int) -> "Binning":
        edges = tuple(np.arange(n_bins + 1) / n_bins) if strategy == "uniform" else None
        return cls(strategy, n_bins, edges)

    @property
    def label(self) -> str:
        if self.strategy == "unique":
            return f"one bin per {self.unit}"
        kind = {"uniform": "equal-width", "steps": "custom" if self.steps else "equal-width"}.get(
            self.strategy, self.strategy
        )
        return f"{self.n_bins} {kind} bin{'s' * (self.n_bins > 1)}"


@dataclass(frozen=True)
class Bins:
    """Every bin as a group of its own. ``groups`` says which bins make up each real group."""

    sample: Sample
    groups: Groups
    left: Array
    right: Array

    def by_slot(self, values: Array, empty: Any) -> Array:
        """Lay out a value for each bin as ``(slots, groups)``."""
        grid = np.full((max(self.groups.longest, 1), len(self.groups)), empty, values.dtype)
        grid[self.groups.places, self.groups.ids] = values
        return grid

    @cached
    def _ranges(self) -> Array:
        return np.array([self.by_slot(each, np.nan) for each in self.sample.rows.range])

    def members(self, rows: Rows, slots: Index) -> Array:
        """Which rows of the real groups fall in each slot's bin, as 0 or 1."""
        low, high = rows.each(self._ranges[:, slots])
        return np.asarray((rows.x >= low) & (rows.x <= high), dtype=float)


def cut(sample: Sample, binning: Binning) -> Bins:
    if binning.edges is None:
        within, groups, left, right = _following_the_data(sample.rows.ranked, binning)
        pieces: Pieces[Rows] = Pieces([sample.rows.ranked.subdivide(within)])
    else:
        edges, groups = np.array(binning.edges), Groups.equal(len(sample), binning.n_bins)
        pieces = sample.pieces.map(lambda rows: cut_at(rows.ranked, edges[1:-1, None]))
        left, right = np.tile(edges[:-1], len(sample)), np.tile(edges[1:], len(sample))
    return Bins(Sample(pieces, sample.design, np.zeros(len(left), np.int64)), groups, left, right)


def cut_alike(sample: Sample, bins: Bins, groups: Groups) -> Bins:
    """Cut each repeat where ``bins`` cuts all of its group's repeats together."""
    rows, (index, own) = sample.rows.ranked, bins.groups.rows_of(groups.ids)
    ends = rows.groups.search(rows.x, rows.around(bins.right[index])[1], "right", own.ids)
    ends[own.ends - 1] = rows.groups.ends
    within = Groups(np.append(0, ends))
    return Bins(sample.of(rows.subdivide(within)), own, bins.left[index], bins.right[index])


def cut_at(rows: Rows, edges: Array) -> Rows:
    """Subdivide ranked rows into right-closed bins at inner edges ``(edges, groups or 1)``."""
    return rows.subdivide(Groups(np.append(0, np.vstack([rows.up_to(edges), rows.groups.ends]).T)))


def _following_the_data(rows: Rows, binning: Binning) -> tuple[Groups, Groups, Array, Array]:
    """The rows of each bin, the bins of each group, and their edges."""
    groups, x, first = rows.groups, rows.x, rises(rows.x)
    first[groups.starts[groups.sizes > 0]] = True
    known = np.isfinite(x) if rows.along is not None else np.array(True)
    many = groups.sum(first & known) > (
        binning.n_bins if binning.strategy == "quantile" else len(rows)
    )
    if binning.strategy == "steps":
        many = groups.sizes > 0
    if many.any():
        levels = np.arange(1, binning.n_bins) / binning.n_bins
        finite = rows if known.all() else rows.only(known)
        edges, (low, high) = finite.quantiles(levels), finite.range
        if binning.strategy == "steps":
            edges = (
                low + (high - low) * levels[:, None]
                if binning.steps is None
                else np.array(binning.steps)[:, None]
            )
        ends = groups.search(x, around(edges)[1], "right")
        first &= groups.spread(~many) | ~known
        first[ends[many & (ends < groups.ends)]] = True
    within = groups.runs(first)
    filled = groups.nesting(within)
    # A quantile bin after the first starts where the one before it ends.
    shares_edge = filled.spread(many) & (within.starts > filled.spread(groups.starts))
    shares_edge &= np.isfinite(x[within.starts]) & (binning.strategy == "quantile")
    left, right = x[within.starts - shares_edge], x[within.ends - 1]
    # A group with no rows keeps one empty bin, so that it does not vanish.
    if len(empty := np.flatnonzero(filled.sizes == 0)):
        places = filled.starts[empty]
        within = Groups(np.insert(within.bounds, places, groups.starts[empty]))
        left, right = np.insert(left, places, np.nan), np.insert(right, places, np.nan)
        filled = Groups.of_sizes(np.maximum(filled.sizes, 1))
    return within, filled, left, right


def bin_rates(sample: Sample, bins: Bins, interval: str = "wilson") -> Fields:
    """Inference for each bin's event rate."""
    if not sample.design.estimates_weights or bins.groups.longest > _MOST_CORRECTED_BINS:

        def of_group(_: Sample) -> Array:
            return intracluster_correlation(sample).repeat(bins.groups.sizes)

        return event_rate(bins.sample, interval, of_group).fields()
    # Every subject of the group affects the weights, so a bin cannot stand alone.
    whole = merged(sample.ranked, bins.sample.rows.groups.starts)

    def rates(slots: Array) -> Fields:
        return local_rates(whole, bins.members(whole.rows, slots), interval)

    grids = in_batches(rates, np.arange(bins.groups.longest), whole.rows.cost)
    fields = {name: values[bins.groups.places, bins.groups.ids] for name, values in grids.items()}
    return fields | {"status": flag(bins.sample.status, (True, fields["status"]))}


def bin_gaps(bins: Sample) -> tuple[Array, Array]:
    """Each bin's observed minus predicted risk, and its weight; zeros where it is unknown."""
    known = bins.status == Status.OK
    return np.where(known, bins.observed - bins.predicted, 0), bins.totals["pred_weight"] * known
