"""Signs in the data that the declared design is wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from calibframe.engine.arrays import Array, changes, expit, logit, sum_by, times
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.terms import TERMS
from calibframe.terms.term import Assessment

# A z-value that sound data exceeds about once in a thousand times.
_SURE = 3.1


@dataclass(frozen=True)
class Finding:
    """Where a check applies, where it is serious, and a message to fill from ``values``."""

    found: Array
    serious: Array | bool
    message: str
    values: tuple[Array, ...] = ()


def _residuals(rows: Rows, on: Assessment) -> Array:
    """About the recalibrated risk, lest miscalibration pass for dependence; 0 for the censored."""
    a, b, citl = (TERMS[name].of(on).value for name in ("intercept", "slope", "citl"))
    a, b = np.where(np.isnan(b), np.nan_to_num(citl), a), np.nan_to_num(b, nan=1)
    fitted = expit(rows.each(a) + rows.each(b) * logit(rows.p.clip(1e-12, 1 - 1e-12)))
    return times(rows.y - fitted, None if rows.lost is None else ~rows.lost)


def _serial_correlation(sample: Sample, on: Assessment) -> Finding:
    rows, total = sample.rows, sample.rows.groups.sum
    residual, is_neighbour = _residuals(rows, on), rows.groups.places > 0
    residual = residual - rows.each(total(residual) / rows.groups.sizes)
    # Where rows are sorted by outcome, outcomes change far less often than any dependence explains.
    changing = total(changes(rows.y) & is_neighbour) / (2 * on.sample.rarer)
    if rows.cluster is not None:
        is_neighbour &= changes(rows.cluster)
    products = residual * np.roll(residual, 1) * is_neighbour
    correlation = total(products) / total(residual**2 * is_neighbour)
    z = total(products) / np.sqrt(total(products**2))
    is_sorted_by_risk = (
        np.abs(total((rows.p > np.roll(rows.p, 1)) - 0.5)) > 0.45 * rows.groups.sizes
    )
    applies = not sample.design.serial and rows.count is None
    message = (
        "Neighbouring rows have correlated residuals ({:.2f}), so intervals are too narrow. If the "
        "rows are in time order, name the time in serial=; if they come in batches, use cluster=."
    )
    found = (z > _SURE) & (correlation > 0.02) & (changing > 0.05) & ~is_sorted_by_risk & applies
    return Finding(found, True, message, (correlation,))


def _repeated_rows(_: Sample, on: Assessment) -> Finding:
    rows = on.sample.rows
    ties, of_group, weight = rows.ties, rows.groups.nesting(rows.ties), rows.filled(rows.count)
    if rows.cluster is not None:
        # Copies within one cluster are allowed for.
        weight = np.zeros(len(rows))
        weight[ties.distinct(2 * rows.cluster.astype(np.int64) + rows.y)[1]] = 1
    n, events = ties.sum(weight), ties.sum(weight * rows.y)
    # Independent subjects with the same risk often differ in their outcome; copies never do.
    risk = (rows.y - _residuals(rows.replace(lost=None), on))[ties.starts]
    expected = of_group.sum(1 - risk**n - (1 - risk) ** n)
    mixed = of_group.sum((events > 0) & (events < n))
    is_pure = (mixed < expected / 2) & (expected - mixed > 2 * _SURE + _SURE * np.sqrt(expected))
    # With rounded predictions, a stacked table shows by a common factor in all its counts.
    counts = np.column_stack([events, n - events]).astype(np.int64)
    factor = np.gcd.reduceat(np.append(counts, 0), 2 * of_group.starts)
    is_stacked = (factor > 1) & (of_group.sum((counts > 0).sum(axis=1)) >= 12)
    message = (
        "Rows with the same prediction share their outcome far too often, as copies of one subject "
        "do. Drop the copies, or name the subject in cluster=, or the copy in repeat=."
    )
    return Finding(is_pure | is_stacked, True, message)


def _coarser_key(sample: Sample, on: Assessment) -> Finding:
    rows, ratios = sample.rows, []
    if not (keys := rows.used_for("key")):
        return Finding(np.zeros(len(sample), dtype=bool), True, "")
    residual = times(_residuals(rows, on), rows.pred_weight)
    codes, examples, clusters = rows.clusters()
    U = sum_by(codes, residual, clusters.n_rows)
    for key in keys.values():
        own, _, levels = clusters.distinct(key[examples])
        squares, fourths = (sum_by(own, U**k, levels.n_rows) for k in (2, 4))
        excess = levels.sum(sum_by(own, U, levels.n_rows) ** 2 - squares)
        # Under sign flips the excess is about a centred chi-square with this scale.
        spread = levels.sum(squares**2 - fourths)
        dof = levels.sum(np.sqrt(np.maximum(squares**2 - fourths, 0))) ** 2 / spread
        p_value = scipy.special.chdtrc(dof, dof + excess * np.sqrt(dof / spread))
        ratios.append(np.where(p_value < 0.01, 1 + excess / levels.sum(squares), 1))
    message = (
        "Clusters that share key {} of cluster= are still correlated: the variance of the level is "
        "about {:.1f} times too small. Cluster by that key alone, or name a second one in crossed=."
    )
    ratio = np.max(ratios, axis=0)
    return Finding(ratio > 1.1, True, message, (np.argmax(ratios, axis=0) + 1, ratio))


def _fitted_here(_: Sample, on: Assessment) -> Finding:
    sample, (citl, slope, auc) = on.sample, (TERMS[x].of(on) for x in ("citl", "slope", "auc"))
    z_level, z_slope = np.abs(citl.value / citl.se), np.abs((slope.value - 1) / slope.se)
    # Both sides of a game make the level right by construction.
    is_mirrored = np.abs(sample.observed - 0.5) + np.abs(sample.predicted - 0.5) < 1e-6
    is_exact = np.where(
        is_mirrored, z_slope < 0.005, (z_level < 0.005) | (np.hypot(z_level, z_slope) < 0.1)
    )
    is_memorized = (auc.value > 0.99) & ~(slope.value < 2) & (sample.rarer >= 20)
    message = (
        "The predictions fit these rows far better than chance allows, as they do when the model "
        "was fitted on them. Such results say nothing of new subjects: assess held-out predictions."
    )
    return Finding(is_exact | is_memorized, True, message)


#: Each takes the sample in its rows' own order, and its assessment.
DESIGN_CHECKS: dict[str, Callable[[Sample, Assessment], Finding]] = {
    "serial_correlation": _serial_correlation,
    "repeated_rows": _repeated_rows,
    "correlated_clusters": _coarser_key,
    "fitted_on_these_rows": _fitted_here,
}
