"""Weighted quantiles and interpolation within groups."""

import numpy as np

from calibframe.engine.arrays import Array
from calibframe.engine.groups import Groups
from calibframe.engine.sorting import argsort

# A share that reaches a level but for rounding has reached it.
ROUNDING = 1e-10


def cumulative_share(groups: Groups, weight: Array) -> Array:
    total = groups.sum(weight)
    return groups.cumsum(weight / groups.spread(np.where(total > 0, total, 1)))


def quantiles(groups: Groups, ordered: Array, weight: Array | None, levels: Array) -> Array:
    """Inverted-CDF quantiles ``(levels, groups)`` of values that are sorted within groups."""
    reached = (levels[:, None] if levels.ndim == 1 else levels) - np.full(len(groups), ROUNDING)
    if weight is None:
        positions = np.ceil(reached * groups.sizes).astype(np.intp) + (groups.starts - 1)
    else:
        positions = groups.search(cumulative_share(groups, weight), reached)
    return groups.pick(ordered, positions)


def interpolate(nodes: Groups, x: Array, y: Array, at: Array, ids: Array) -> Array:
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


def quantile_classes(
    groups: Groups, values: Array, count: Array | None, n_classes: Array, is_sorted: bool = False
) -> Array:
    """Each row's class from 0, when a group is cut into so many. Ties stay whole.

    The shares (1 - cos(pi k / n)) / 2 make classes small in the tails, where values lie far apart.
    """
    order = slice(None) if is_sorted else argsort(groups, values - values.min(initial=0))
    ordered, n_inner = values[order], max(int(n_classes.max(initial=0)) - 1, 0)
    steps = np.minimum(np.arange(1, n_inner + 1)[:, None] / n_classes, 1)
    levels = (1 - np.cos(np.pi * steps)) / 2
    edges = quantiles(groups, ordered, None if count is None else count[order], levels)
    ends = np.vstack([groups.search(ordered, edges, "right"), groups.ends]).clip(
        groups.starts, groups.ends
    )
    sizes, classes = np.diff(np.append(0, ends.T)), np.empty(len(values), dtype=np.int32)
    classes[order] = np.tile(np.arange(n_inner + 1, dtype=np.int32), len(groups)).repeat(sizes)
    return classes
