"""The strata within which censoring is taken to be independent of the outcome."""

import numpy as np

from calibframe.engine.arrays import Array, Fields, Index, changes, sum_by, times
from calibframe.engine.groups import Groups
from calibframe.engine.quantiles import quantile_classes
from calibframe.engine.sorting import argsort

# A stratum needs this many subjects who were followed to the horizon.
_FOLLOWED = 3
# Within a cell of the covariates, a class of risk should still hold so many subjects.
_LEAST = 40
# A region in which nobody was followed is real if that has a chance under exp(-this), and matters
# if it lost this share of the group.
_UNLIKELY, _MATERIAL = 12, 0.05


def strata_of(
    groups: Groups,
    risk: Array,
    covariates: Fields,
    is_followed: Array,
    lost: Array,
    count: Array | None,
    is_ranked: bool,
) -> tuple[Array, Array]:
    """Each row's stratum; and for each group, whether a region of it has nobody followed.

    Each cell of the covariates is cut into about n^(1/3) classes of risk. Neighbours are then
    merged until each has enough subjects followed to the horizon.
    """

    def tally(parts: Groups, order: Index) -> Array:
        return parts.sizes if count is None else parts.sum(count[order])

    order: Index = slice(None)
    cells, of_group = groups, Groups.equal(len(groups), 1)
    if covariates:
        labels = _cells(groups, covariates, count, tally(groups, order))
        order = argsort(groups, 1.0 * labels)
        cells = groups.runs(changes(labels[order]))
        of_group = groups.nesting(cells)
    n_classes = np.maximum(np.round(np.cbrt(tally(cells, order))), 1).astype(np.intp)
    if covariates:
        # Cells must not make the classes of risk any coarser than their size forces.
        whole = of_group.spread(np.round(np.cbrt(tally(groups, slice(None)))))
        n_classes = np.maximum(
            n_classes, np.minimum(whole, tally(cells, order) // _LEAST).astype(np.intp)
        )
    own = None if count is None else count[order]
    of_cell, first = Groups.of_sizes(n_classes), np.empty(len(risk), dtype=np.int32)
    classes = quantile_classes(cells, risk[order], own, n_classes, is_ranked and not covariates)
    first[order] = np.minimum(classes, cells.spread(n_classes - 1)) + cells.spread(of_cell.starts)
    followed, n_lost = (sum_by(first, times(x, count), of_cell.n_rows) for x in (is_followed, lost))
    within_group = Groups(of_cell.bounds[of_group.bounds])

    begins = _merged(of_cell, followed)
    begins[of_cell.starts] = _merged(of_group, of_cell.sum(followed))
    stratum = (np.cumsum(begins, dtype=np.int32) - 1).take(first)
    return stratum, _has_gap(within_group, followed, n_lost, tally(groups, slice(None)))


def _cells(groups: Groups, covariates: Fields, count: Array | None, n: Array) -> Array:
    """Labels, and numbers with few values, are cells as they are; others are cut at quantiles."""
    n_numeric = sum(each.dtype.kind == "f" for each in covariates.values())
    most = np.maximum(np.round((np.cbrt(n) / 2) ** (1 / max(n_numeric, 1))), 4).astype(np.intp)
    cells = np.zeros(groups.n_rows, dtype=np.intp)
    for values in covariates.values():
        distinct, codes = np.unique(values, return_inverse=True)
        if values.dtype.kind == "f":
            is_fine = groups.spread(groups.distinct(codes)[2].sizes > most)
            classes = quantile_classes(groups, 1.0 * codes, count, most)
            codes = np.where(is_fine & ~np.isnan(values), classes - most.max() - 1, codes)
        span = len(distinct) + most.max(initial=0) + 1
        cells = np.unique(cells * span + codes, return_inverse=True)[1]
    return cells


def _merged(parts: Groups, sizes: Array) -> Array:
    """Mark the parts that begin a run with enough followed; a short last run is not begun."""
    begins, held = np.zeros(parts.n_rows, dtype=bool), np.full(len(parts), np.inf)
    left = parts.sum(sizes)
    for place in range(parts.longest):
        here = np.flatnonzero(parts.sizes > place)
        index = parts.starts[here] + place
        begins[index] = (place == 0) | (np.minimum(held[here], left[here]) >= _FOLLOWED)
        held[here] = np.where(begins[index], 0, held[here]) + sizes[index]
        left[here] -= sizes[index]
    return begins


def _has_gap(parts: Groups, followed: Array, lost: Array, n: Array) -> Array:
    """Whether too many subjects in a row of strata were lost, and none followed, to be chance."""
    runs = parts.runs((followed > 0) | changes(followed > 0))
    longest = parts.nesting(runs).max(runs.sum(lost * (followed == 0)), 0)
    elsewhere = parts.sum(lost) - longest
    surprisal = longest * np.log1p(parts.sum(followed) / np.maximum(elsewhere, 1))
    return np.asarray((surprisal > _UNLIKELY) & (longest > _MATERIAL * n))
