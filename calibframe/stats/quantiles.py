"""Weighted quantiles and interpolation within groups."""

import numpy as np

from calibframe.core.arrays import Array
from calibframe.core.block import Block
from calibframe.core.segments import Segments

# A share that reaches a level but for rounding has reached it.
ROUNDING = 1e-10


def cumulative_share(groups: Segments, weight: Array) -> Array:
    total = groups.sum(weight)
    return groups.cumsum(weight / groups.spread(np.where(total > 0, total, 1)))


def quantiles(groups: Segments, ordered: Array, weight: Array | None, levels: Array) -> Array:
    """Inverted-CDF quantiles ``(levels, groups)`` of values that are sorted within groups."""
    reached = (levels[:, None] if levels.ndim == 1 else levels) - np.full(len(groups), ROUNDING)
    if weight is None:
        positions = np.ceil(reached * groups.sizes).astype(np.intp) + (groups.starts - 1)
    else:
        positions = groups.search(cumulative_share(groups, weight), reached)
    return groups.pick(ordered, positions)


def interpolate(nodes: Segments, x: Array, y: Array, at: Array, ids: Array) -> Array:
    """Read each group's broken line, flat beyond its ends; ``ids`` has each point's group."""
    if not nodes.n_rows:
        return np.full(at.shape, np.nan)
    right = nodes.search(x, at, "left", ids)
    first, last = nodes.starts[ids], nodes.ends[ids] - 1
    left = np.minimum(np.maximum(right - 1, first), last)
    right = np.minimum(right, last)
    width = x[right] - x[left]
    share = np.where(width > 0, (x[right] - at) / width, 0)
    return np.where(
        (last >= first) & ~np.isnan(at), y[right] + share * (y[left] - y[right]), np.nan
    )


def pred_range(block: Block) -> tuple[Array, Array]:
    """The lowest and highest prediction in each group of a ranked block."""
    groups = block.groups
    return groups.pick(block.p, groups.starts), groups.pick(block.p, groups.ends)


def pred_quantiles(block: Block, levels: Array) -> Array:
    return quantiles(block.groups, block.p, block.pred_weight, levels)


def subjects_between(block: Block, low: Array, high: Array) -> Array:
    """How many subjects of a ranked block have a prediction in each closed interval."""
    first, last = block.groups.search(block.p, low), block.groups.search(block.p, high, "right")
    if block.count is not None:
        running = np.append(0, np.cumsum(block.count))
        first, last = running[first], running[last]
    return np.where(low <= high, last - first, 0)
