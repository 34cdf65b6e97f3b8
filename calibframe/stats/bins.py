"""Bins of predictions, and the table of their event rates."""

from dataclasses import dataclass

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, Rows, around, rises
from calibframe.core.block import Block
from calibframe.core.cached import cached
from calibframe.core.parts import Parts
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.core.segments import Segments
from calibframe.stats.coarse import merged
from calibframe.stats.curves.base import in_batches
from calibframe.stats.proportion import local_rates, observed_rate
from calibframe.stats.quantiles import pred_quantiles, pred_range

BIN_FIELDS = (
    *("left", "right", "n", "events", "predicted", "observed", "difference"),
    *("se", "lower", "upper", "status"),
)
# One bin's share of the effect of estimating the censoring weights is then under 1%.
_MOST_CORRECTED_BINS = 100


@dataclass(frozen=True)
class Binning:
    """A rule: ``"quantile"``, ``"unique"``, or fixed ``edges`` (``"uniform"`` or ``"custom"``)."""

    strategy: str = "quantile"
    n_bins: int = 10
    edges: tuple[float, ...] | None = None

    @property
    def label(self) -> str:
        if self.strategy == "unique":
            return "one bin per distinct prediction"
        kind = {"uniform": "equal-width"}.get(self.strategy, self.strategy)
        return f"{self.n_bins} {kind} bin{'s' * (self.n_bins > 1)}"


@dataclass(frozen=True)
class Bins:
    """Every bin as a group of its own. ``groups`` says which bins make up each real group."""

    sample: Sample
    groups: Segments
    left: Array
    right: Array

    @property
    def slot(self) -> Array:
        return np.asarray(np.arange(self.groups.n_rows) - self.groups.spread(self.groups.starts))

    def by_slot(self, values: Array, empty: float) -> Array:
        """Lay out a value for each bin as ``(slots, groups)``."""
        grid = np.full((max(self.groups.longest, 1), len(self.groups)), empty)
        grid[self.slot, self.groups.ids] = values
        return grid

    @cached
    def _ends(self) -> Array:
        """The lowest and highest prediction in each bin."""
        return np.array([self.by_slot(each, np.nan) for each in pred_range(self.sample.block)])

    def members(self, block: Block, slots: Rows) -> Array:
        """Which rows of a block of the real groups fall in each slot's bin, as 0 or 1."""
        low, high = block.groups.spread(self._ends[:, slots])
        return np.asarray(((block.p >= low) & (block.p <= high)).astype(float))


def cut(sample: Sample, binning: Binning) -> Bins:
    if binning.edges is None:
        block = sample.block.ranked
        rows, groups, left, right = _data_bins(block, binning)
        parts: Parts[Block] = Parts([block.subdivide(rows)])
    else:
        edges, n_groups = np.array(binning.edges), len(sample)
        inner = edges[1:-1, None]
        parts = sample.parts.map(lambda block: cut_at(block.ranked, inner))
        groups = Segments(np.arange(n_groups + 1) * binning.n_bins)
        left, right = np.tile(edges[:-1], n_groups), np.tile(edges[1:], n_groups)
    binned = Sample(parts, sample.settings, np.zeros(len(left), dtype=np.int64))
    return Bins(binned, groups, left, right)


def cut_at(block: Block, edges: Array) -> Block:
    """Subdivide a ranked block into right-closed bins at inner edges ``(edges, groups)``."""
    groups, edges = block.groups, block.settings.around(edges)[1]
    ends = groups.search(block.p, np.broadcast_to(edges, (len(edges), len(groups))), "right")
    return block.subdivide(Segments(np.append(0, np.vstack([ends, groups.ends]).T)))


def _data_bins(block: Block, binning: Binning) -> tuple[Segments, Segments, Array, Array]:
    """Bins that follow the data: the rows of each, the bins of each group, and their edges."""
    groups, first = block.groups, rises(block.p)
    first[groups.starts[groups.sizes > 0]] = True
    many = groups.sum(first) > (binning.n_bins if binning.strategy == "quantile" else len(block))
    if n_many := np.count_nonzero(many):
        levels = np.arange(1, binning.n_bins) / binning.n_bins
        ends = groups.search(block.p, around(pred_quantiles(block, levels))[1], "right")
        first = np.zeros(len(block), bool) if n_many == len(many) else first & groups.spread(~many)
        first[ends[many & (ends < groups.ends)]] = True
    rows = groups.runs(first)
    filled = groups.nesting(rows)
    # A quantile bin after the first starts where the one before it ends.
    shares_edge = filled.spread(many) & (rows.starts > filled.spread(groups.starts))
    left, right = block.p[rows.starts - shares_edge], block.p[rows.ends - 1]
    # A group with no rows keeps one empty bin, so that it does not vanish.
    if len(empty := (filled.sizes == 0).nonzero()[0]):
        places = filled.starts[empty]
        rows = Segments(np.insert(rows.bounds, places, groups.starts[empty]))
        left, right = np.insert(left, places, np.nan), np.insert(right, places, np.nan)
        filled = Segments.of_sizes(np.maximum(filled.sizes, 1))
    return rows, filled, left, right


def bin_rates(sample: Sample, bins: Bins, interval: str = "wilson") -> Fields:
    """Inference for each bin's event rate."""
    n_slots = bins.groups.longest
    if not sample.settings.censored or n_slots > _MOST_CORRECTED_BINS:
        return observed_rate(bins.sample, interval).fields(sample.settings.confidence)
    # Every subject of the group affects the censoring weights, so a bin cannot stand alone.
    rows = Sample.of(merged(sample.block.ranked, bins.sample.block.groups.starts))

    def rates(slots: Array) -> Fields:
        return local_rates(rows, bins.members(rows.block, slots), interval)

    grids, places = (
        in_batches(rates, np.arange(n_slots), len(rows.block)),
        (bins.slot, bins.groups.ids),
    )
    fields = {name: values[places] for name, values in grids.items()}
    return fields | {"status": status.flag(bins.sample.status, (True, fields["status"]))}


def bin_table(sample: Sample, binning: Binning, interval: str) -> Table:
    bins = cut(sample, binning)
    rates, totals = bin_rates(sample, bins, interval), bins.sample.totals
    predicted = bins.sample.predicted
    if binning.edges is None:
        predicted = predicted.clip(bins.left, bins.right)
    fields = {
        "left": bins.left,
        "right": bins.right,
        "n": totals["n"],
        "events": totals["events"],
        "predicted": predicted,
        "observed": rates["estimate"],
        "difference": rates["estimate"] - predicted,
    }
    return Table(bins.groups.ids, bins.slot, rates | fields)
