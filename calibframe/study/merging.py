"""Merge rows that differ too little to matter, for statistics that cost points times rows."""

import numpy as np

from calibframe.engine.arrays import Array, sum_by, times
from calibframe.engine.groups import Groups
from calibframe.study.design import Design
from calibframe.study.sample import Sample

#: Groups up to these sizes lose nothing: without and with weights or censoring.
EXACT_ROWS, EXACT_WEIGHTED_ROWS = 5000, 20_000
CELLS = 128
_FINER_FROM, _MOST_CELLS = 200_000, 1 << 14
#: Enough where the estimates are exact sums, and only their variances rest on the cells.
FEW_CELLS = 48
# Follow-up is merged only while the censoring weight grows by less than 5%.
_STEPS_PER_E_FOLD, _MOST_STEPS = 20, 255
# Weights are merged within a factor of 2, which keeps the degrees of freedom.
_WEIGHT_OCTAVES = 32
_KINDS = 4 * _WEIGHT_OCTAVES
# Single subjects merge only within a stratum, so smaller ones have little to gain.
_LARGE_STRATUM = 500


def _within_strata(design: Design) -> bool:
    return design.stratified and not design.clustered


def _is_large(sample: Sample) -> Array:
    n, design = sample.rows.tally(), sample.design
    large: Array = n > (EXACT_ROWS if design.is_plain else EXACT_WEIGHTED_ROWS)
    if large.any() and _within_strata(design):
        large &= n > _LARGE_STRATUM * sample.rows.clusters("stratum")[2].sizes
    # Few clusters or strata would not average out the effect of merging follow-up.
    return large & (not (design.censored and (design.clustered or design.stratified)))


def merged(sample: Sample, starts: Array) -> Sample:
    """Cut a ranked sample at ``starts``; each cell becomes a row per outcome, at its mean.

    A cell keeps its sums of weights and of squared weights, by standing for Kish's number of
    subjects. Unless they are plain, small groups stay as they are.
    """
    rows, design = sample.rows, sample.design
    kept = np.zeros(len(sample), dtype=bool) if design.is_plain else ~_is_large(sample)
    if kept.all() or rows.along is not None:
        return sample
    first = np.zeros(len(rows) + 1, dtype=bool)
    first[starts] = True
    cells = rows.groups.runs(first[:-1] | rows.each(kept) if kept.any() else first[:-1])
    kind = rows.y.astype(np.int32)
    if rows.weight is not None:
        kind += 4 * np.clip(-np.frexp(rows.weight)[1], 0, _WEIGHT_OCTAVES - 1)
    if rows.censoring is not None and rows.lost is not None:
        kind += _KINDS * rows.censoring.steps(_STEPS_PER_E_FOLD, _MOST_STEPS) + 2 * rows.lost
    labels: Array = kind
    if rows.censoring is not None:
        stratum = rows.censoring_strata[0]
        own = stratum - rows.each(rows.groups.min(stratum, 0))
        labels = kind.astype(np.intp) * (own.max(initial=0) + 1) + own
    elif _within_strata(design):
        stratum, _, strata = rows.clusters("stratum")
        labels = kind.astype(np.intp) * strata.n_rows + stratum
    codes, examples, alike = cells.distinct(labels)
    mass = sum_by(codes, rows.filled(rows.pred_weight), alike.n_rows)

    def mean(values: Array) -> Array:
        return sum_by(codes, times(values, rows.pred_weight), alike.n_rows) / mass

    ends = rows.p[cells.starts[alike.ids]], rows.p[cells.ends[alike.ids] - 1]
    columns = {"p": np.clip(mean(rows.p), *ends), "count": mass}
    if rows.weight is not None:
        typical = mean(rows.weight)
        columns |= {"weight": typical, "count": np.maximum(mass / typical, 1)}
        columns["subjects"] = sum_by(codes, rows.filled(rows.count), alike.n_rows)
    groups = Groups(alike.bounds[rows.groups.nesting(cells).bounds])
    if rows.ipcw is not None and rows.time is not None:
        # Only the order of the times matters from here on.
        time = np.where(groups.spread(kept), rows.time[examples], kind[examples] // _KINDS)
        columns |= {
            "fixed_ipcw": mean(rows.ipcw),
            "time": time,
            "censoring_stratum": stratum[examples],
        }
    found = rows.take(examples, groups, identity=None, is_ranked=False, **columns)
    if not design.clustered:
        return sample.of(found.ranked)
    found = found.replace(identity=np.arange(len(found)), cluster=None, crossed=None).ranked
    place, share = np.argsort(found.labels("identity")), rows.filled(rows.pred_weight) / mass[codes]
    members = design.members(rows, place[codes], share)
    return sample.of(found.replace(identity=None, members=members))


def coarsened(
    sample: Sample, widest: Array | float = np.inf, also_at: Array | None = None, cells: int = CELLS
) -> Sample:
    """A stand-in for a ranked sample: no cell holds over 1/``cells`` of a group's rows or range.

    Class means are kept, so a smoother's error is of second order in the width of a cell.
    ``also_at`` lists more rows that must start a cell.
    """
    rows, large = sample.rows, _is_large(sample)
    if rows.along is not None:
        # Neighbours in a covariate differ in their predictions.
        return sample
    if not large.any():
        has_ties = sample.design.is_plain and 3 * len(rows.ties) < len(rows)
        return merged(sample, rows.ties.starts) if has_ties else sample
    lowest, highest = rows.range
    # That error must shrink as the standard error does, with the root of the number of subjects.
    fineness = np.maximum(rows.tally() / _FINER_FROM, 1) ** 0.25
    n_dense = np.where(large, np.minimum(np.ceil(cells * fineness), _MOST_CELLS), 1)
    n_even = np.ceil((highest - lowest) / widest * fineness)
    n_even = np.where(large, np.clip(n_even, n_dense, _MOST_CELLS), 1)
    even = lowest + (highest - lowest) * np.arange(n_even.max())[:, None] / n_even
    edges = np.vstack([even, rows.quantiles(np.arange(1, n_dense.max())[:, None] / n_dense)])
    starts = rows.groups.search(rows.p, edges, "right")[:, large].ravel()
    if not large.all():
        starts = np.append(starts, rows.ties.starts[~large[rows.groups.ids[rows.ties.starts]]])
    return merged(sample, starts if also_at is None else np.append(starts, also_at))
