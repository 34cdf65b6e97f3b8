"""Merge rows that differ too little to matter, for statistics that cost points times rows."""

import numpy as np

from calibframe.core.arrays import Array, times
from calibframe.core.block import Block
from calibframe.core.segments import Segments
from calibframe.core.units import Clusters
from calibframe.stats.quantiles import pred_quantiles, pred_range

#: Groups up to these sizes lose nothing: without and with weights or censoring.
EXACT_ROWS, EXACT_WEIGHTED_ROWS = 5000, 20_000
CELLS = 128
_FINER_FROM, _MOST_CELLS = 200_000, 1 << 14
#: Enough where the estimates are exact sums, and only their variances rest on the cells.
FEW_CELLS = 48
# Follow-up is merged only while the censoring weight grows by less than 5%.
_STRATA_PER_E_FOLD, _MOST_STRATA = 20, 255
# Weights are merged within a factor of 2, which keeps the degrees of freedom.
_WEIGHT_OCTAVES = 32
_KINDS = 4 * _WEIGHT_OCTAVES
# Rows merge only within a cluster, so smaller ones have little to gain.
_LARGE_CLUSTER = 500


def _is_large(block: Block) -> Array:
    n = block.tally()
    large: Array = n > (EXACT_ROWS if block.settings.plain else EXACT_WEIGHTED_ROWS)
    if block.settings.sums_by_cluster and large.any():
        # Few clusters would not average out the effect of merging follow-up.
        large &= (n > _LARGE_CLUSTER * block.clusters.groups.sizes) & (not block.settings.censored)
    return large


def merged(block: Block, starts: Array) -> Block:
    """Cut a ranked block at ``starts``; each cell becomes a row per outcome, at its mean.

    A cell keeps its sums of weights and of squared weights, by standing for Kish's number of
    subjects. Unless they are plain, small groups and groups of small clusters stay as they are.
    """
    first = np.zeros(len(block) + 1, dtype=bool)
    first[starts] = True
    kept = np.zeros(len(block.groups), dtype=bool) if block.settings.plain else ~_is_large(block)
    if kept.all():
        return block
    cells = block.groups.runs(first[:-1] | block.groups.spread(kept) if kept.any() else first[:-1])
    kind = block.y.astype(np.int32)
    if block.weight is not None:
        kind += 4 * np.clip(-np.frexp(block.weight)[1], 0, _WEIGHT_OCTAVES - 1)
    if block.censoring is not None and block.lost is not None:
        kind += _KINDS * block.censoring.strata(_STRATA_PER_E_FOLD, _MOST_STRATA)
        kind += 2 * block.lost.view(np.int8)
    labels: Array = kind
    if block.settings.sums_by_cluster:
        labels = kind.astype(np.intp) * block.clusters.groups.n_rows + block.clusters.codes
    alike = Clusters(cells, labels)
    weight, cell = block.filled(block.pred_weight), alike.groups.ids
    mass = alike.sum(weight)

    def mean(values: Array) -> Array:
        return np.asarray(alike.sum(times(values, block.pred_weight)) / mass)

    columns = {
        "p": np.clip(mean(block.p), block.p[cells.starts[cell]], block.p[cells.ends[cell] - 1]),
        "count": mass,
    }
    if block.weight is not None:
        typical = mean(block.weight)
        columns |= {"weight": typical, "count": np.maximum(mass / typical, 1)}
        columns["subjects"] = alike.sum(block.filled(block.count))
    groups = Segments(alike.groups.bounds[block.groups.nesting(cells).bounds])
    if block.ipcw is not None and block.time is not None:
        # Only the order of the times matters from here on.
        time = np.where(
            groups.spread(kept), block.time[alike.examples], kind[alike.examples] // _KINDS
        )
        columns |= {"fixed_ipcw": mean(block.ipcw), "time": time}
    return block.take(alike.examples, groups, case=None, is_ranked=False, **columns).ranked


def coarsened(
    block: Block, widest: Array | float = np.inf, also_at: Array | None = None, cells: int = CELLS
) -> Block:
    """A stand-in for a ranked block: no cell holds over 1/``cells`` of a group's rows or range.

    Class means are kept, so a smoother's error is of second order in the width of a cell.
    ``also_at`` lists more rows that must start a cell.
    """
    groups, large = block.groups, _is_large(block)
    if not large.any():
        has_ties = block.settings.plain and 3 * len(block.ties) < len(block)
        return merged(block, block.ties.starts) if has_ties else block
    lowest, highest = pred_range(block)
    # That error must shrink as the standard error does, with the root of the number of subjects.
    fineness = np.maximum(block.tally() / _FINER_FROM, 1) ** 0.25
    n_dense = np.where(large, np.minimum(np.ceil(cells * fineness), _MOST_CELLS), 1)
    n_even = np.ceil((highest - lowest) / widest * fineness)
    n_even = np.where(large, np.clip(n_even, n_dense, _MOST_CELLS), 1)
    even = lowest + (highest - lowest) * np.arange(n_even.max())[:, None] / n_even
    edges = np.vstack([even, pred_quantiles(block, np.arange(1, n_dense.max())[:, None] / n_dense)])
    starts = groups.search(block.p, edges, "right")[:, large].ravel()
    if not large.all():
        ties = block.ties.starts
        starts = np.append(starts, ties[~large[groups.ids[ties]]])
    return merged(block, starts if also_at is None else np.append(starts, also_at))
