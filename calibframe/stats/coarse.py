"""Merge rows that differ too little to matter to a statistic."""

import numpy as np

from calibframe.core.arrays import Array, times
from calibframe.core.block import Block
from calibframe.core.segments import Segments
from calibframe.stats.quantiles import pred_range, quantiles

#: Groups up to this size only have exact ties merged.
EXACT_ROWS = 5000
CELLS = 128


def merged(block: Block, starts: Array) -> Block:
    """Cut a plain, ranked block at ``starts``; each cell becomes a row per class, at its mean."""
    first = np.zeros(len(block) + 1, dtype=bool)
    first[starts] = True
    cells = block.groups.runs(first[:-1])
    events = times(block.y, block.count)
    count = np.column_stack([cells.sum(events), cells.sum(block.filled(block.count))])
    total = np.column_stack([cells.sum(block.p * events), cells.sum(times(block.p, block.count))])
    count[:, 1] -= count[:, 0]
    total[:, 1] -= total[:, 0]
    p = np.clip(total / count, block.p[cells.starts, None], block.p[cells.ends - 1, None]).ravel()
    kept = count.ravel() > 0
    groups = Segments(2 * block.groups.nesting(cells).bounds).masked(kept)
    y = np.tile([True, False], len(cells))
    return Block(block.settings, groups, y[kept], p[kept], count=count.ravel()[kept]).ranked


def coarsened(
    block: Block, widest: Array | float = np.inf, also_at: Array | None = None, cells: int = CELLS
) -> Block:
    """A stand-in for a ranked block: no cell holds over 1/``cells`` of a group's rows or range.

    Class means are kept, so a smoother's error is of second order in the width of a cell.
    ``also_at`` lists more rows that must start a cell. Blocks with weights, clusters or
    censoring are returned as they are.
    """
    if not block.settings.plain or not len(block):
        return block
    groups, large = block.groups, block.tally() > EXACT_ROWS
    if not large.any():
        return merged(block, block.ties.starts) if 3 * len(block.ties) < len(block) else block
    lowest, highest = pred_range(block)
    n_even = np.where(large, np.clip(np.ceil((highest - lowest) / widest), cells, 1 << 14), 1)
    even = lowest + (highest - lowest) * np.arange(n_even.max())[:, None] / n_even
    edges = np.vstack([even, quantiles(groups, block.p, block.count, np.arange(1, cells) / cells)])
    starts = groups.search(block.p, edges, "right")[:, large].ravel()
    if not large.all():
        ties = block.ties.starts
        starts = np.append(starts, ties[~large[groups.ids[ties]]])
    return merged(block, starts if also_at is None else np.append(starts, also_at))
