"""Tests of the hypothesis that the predictions are calibrated.

Independent, unweighted rows get the textbook tests. Otherwise each statistic is referred to the
distribution that it has when the signs of the clusters' scores are flipped at random.
"""

import dataclasses
from collections.abc import Iterable
from functools import cache

import numpy as np
import scipy

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, matrix_product, times
from calibframe.core.block import Block, Settings
from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.core.units import Units
from calibframe.stats.bins import Binning, cut
from calibframe.stats.bootstrap import share_beyond
from calibframe.stats.coarse import FEW_CELLS, coarsened
from calibframe.stats.estimate import two_sided_p
from calibframe.stats.logistic import Standardized, linear_fit
from calibframe.stats.means import outcome_mean
from calibframe.stats.quantiles import pred_quantiles
from calibframe.stats.scores import surprise
from calibframe.stats.symmetric import pairs

TESTS = ("spiegelhalter", "hosmer_lemeshow", "recalibration", "cumulative")
_CUMULATIVE_GRID = 32
_CUMULATIVE_DRAWS = 1999
_MOST_FLIPPED = 256
# Siegmund's constant: by how many steps a random walk's maximum falls short of a Brownian one.
_OVERSHOOT = 0.5826
# Normal theory needs 5 expected events (Cochran's rule), and far more for a small p-value.
_FEW_EVENTS, _FAR_TAIL, _FEW_IN_THE_TAIL = 5, 0.01, 50


def _is_textbook(settings: Settings) -> bool:
    return settings.vcov == "model" and not (settings.weighted or settings.censored)


def _units(block: Block, residuals: Iterable[Array]) -> Units:
    """Each unit's score for each kind of residual, of which only one is held at a time."""
    clustered = block.settings.sums_by_cluster
    found = [block.units([block.score(each)], clustered) for each in residuals]
    return dataclasses.replace(found[0], values=[np.array([each.values[0] for each in found])])


def _null_variance(block: Block) -> Array:
    """The variance of each row's weighted residual, were the rows calibrated and independent."""
    return times(times(block.p * (1 - block.p), block.pred_weight), block.weight)


def _result(codes: Array, statistic: Array, dof: Array | float, p_value: Array) -> Fields:
    codes = status.flag(codes, (np.isnan(p_value), status.ONE_CLUSTER))
    fields = {"statistic": statistic, "dof": np.asarray(dof), "p_value": p_value}
    return {name: status.where_ok(codes, each) for name, each in fields.items()} | {"status": codes}


def _certain(sample: Sample, variance: Array) -> Array:
    """The status where predictions leave a statistic no room to vary."""
    wrong = sample.extremes["n_contradicted"] > 0
    reason = np.where(wrong, status.CONTRADICTED, status.CONSTANT_PRED)
    return status.flag(sample.status, (variance == 0, reason))


def _guarded(settings: Settings, p_value: Array, events: Array, sound: Array) -> Array:
    """The larger p-value, where so few ``events`` are expected that the textbook one fails."""
    fails = events < np.where(p_value < _FAR_TAIL, _FEW_IN_THE_TAIL, _FEW_EVENTS)
    return np.where(fails & settings.is_guarded, np.fmax(p_value, sound), p_value)


def _poisson_root(z: Array, events: Array) -> Array:
    """The root of the deviance of a Poisson count z standard deviations above its mean."""
    count = np.maximum(events + z * np.sqrt(events), 0)
    return np.asarray(np.sqrt(2 * scipy.special.kl_div(count, events)))


def spiegelhalter(sample: Sample) -> Fields:
    def excess(block: Block) -> Array:
        return np.asarray((block.y - block.p) * (1 - 2 * block.p))

    block, mean = sample.block, outcome_mean(sample, excess, lambda rows: 1 - 2 * rows.p)
    variance = block.groups.sum(_null_variance(block) * (1 - 2 * block.p) ** 2)
    se, dof = np.sqrt(variance) / sample.totals["outcome_weight"], np.full(len(sample), np.inf)
    if not _is_textbook(sample.settings):
        fields = mean.fields(sample.settings.confidence)
        se, dof = fields["se"], fields["dof"]
    statistic = mean.value / se
    # The sum is as skewed as a Poisson count with this mean.
    third = block.groups.sum(times(_null_variance(block) * (1 - 2 * block.p) ** 4, block.weight))
    events = variance * (variance / third) ** 2
    z = mean.value * sample.totals["outcome_weight"] / np.sqrt(variance)
    sound = two_sided_p(_poisson_root(z, events), np.array(np.inf))
    p_value = _guarded(sample.settings, two_sided_p(statistic, dof), events, sound)
    return _result(_certain(sample, variance), statistic, dof, p_value)


def _flipped_chi_square(block: Block, codes: Array, residuals: Iterable[Array]) -> Fields:
    """Refer a sum of squared totals to the chi-square with its mean and variance under flips."""
    units = _units(block, residuals)
    (scores,) = units.values
    lengths = (scores**2).sum(axis=0)
    mean = units.total(lengths)
    squares = sum(
        (2 - (i == j)) * units.total(scores[i] * scores[j]) ** 2 for i, j in pairs(len(scores))
    )
    half_variance = squares - units.total(lengths**2)
    dof = np.where(half_variance > 1e-9 * mean**2, mean**2 / half_variance, np.nan)
    statistic = (units.total(scores) ** 2).sum(axis=0) * dof / mean
    return _result(codes, statistic, dof, scipy.special.chdtrc(dof, statistic))


def hosmer_lemeshow(sample: Sample, binning: Binning) -> Fields:
    sample = sample.ranked
    bins = cut(sample, binning)
    totals, predicted = bins.sample.totals, bins.sample.predicted
    variance = np.nan_to_num(totals["squared_weight"] * predicted * (1 - predicted))
    dof = bins.groups.sum(variance > 0)
    codes = _certain(sample, dof)
    if _is_textbook(sample.settings):
        excess = totals["observed"] - totals["expected"]
        statistic = bins.groups.sum(np.where(excess == 0, 0, excess**2 / variance))
        n, events, expected = totals["n"], totals["observed"], totals["expected"]
        deviance = scipy.special.kl_div([events, n - events], [expected, n - expected]).sum(axis=0)
        p_value = _guarded(
            sample.settings,
            scipy.special.chdtrc(dof, statistic),
            bins.groups.min(np.where(variance > 0, variance, np.inf)),
            scipy.special.chdtrc(dof, 2 * bins.groups.sum(deviance)),
        )
        return _result(codes, statistic, dof, p_value)
    rows = coarsened(sample.block, also_at=bins.sample.block.groups.starts, cells=FEW_CELLS)
    scale = bins.by_slot(np.where(variance > 0, variance**-0.5, 0), 0.0)
    residual = rows.y - rows.p
    standardized = (
        bins.members(rows, slice(slot, slot + 1))[0] * rows.groups.spread(each) * residual
        for slot, each in enumerate(scale)
    )
    return _flipped_chi_square(rows, codes, standardized)


def recalibration(sample: Sample) -> Fields:
    """Intercept 0 and slope 1 together: a likelihood-ratio test, or else a score test."""
    block, axis = sample.block, Standardized.of(sample)
    total, spread = block.groups.sum, block.groups.spread
    if _is_textbook(sample.settings):
        fit = linear_fit(sample, axis)
        design = fit.parts.whole[1]
        chance = np.abs(design.fitted(fit.theta) - ~block.y)
        gain = times(surprise(block), block.count) + times(np.log(chance), design.weight)
        statistic = np.maximum(2 * total(gain), 0)
        return _result(fit.status, statistic, 2.0, scipy.special.chdtrc(2, statistic))
    (x,), variance = axis.design(block)[1].columns, _null_variance(block)
    x = x - spread(total(variance * x) / total(variance))
    columns = np.array([np.ones(len(block)), x])
    columns /= spread(np.sqrt(total(variance * columns**2)))
    return _flipped_chi_square(block, axis.status, columns * (block.y - block.clipped))


def _brownian_tail(level: Array) -> Array:
    """P(max |B(t)| > level) on [0, 1], by repeated reflection."""
    k = np.arange(40)[:, None]
    series = 4 * ((-1.0) ** k * scipy.special.ndtr(-(2 * k + 1) * level)).sum(axis=0)
    return np.where(level < 0.15, 1, np.minimum(series, 1))


def cumulative(sample: Sample) -> Fields:
    """The largest cumulative sum of y - p, in order of p, over the sum's standard deviation."""
    sample = sample.ranked
    block, ties = sample.block, sample.block.ties
    by_group, steps = block.groups.nesting(ties), ties.sum(_null_variance(block))
    variance = by_group.sum(steps)
    codes = _certain(sample, variance)
    path = by_group.cumsum(ties.sum(times(block.y - block.p, block.outcome_weight)))
    statistic = by_group.max(np.abs(path)) / np.sqrt(variance)
    p_value = _brownian_tail(statistic + _OVERSHOOT * by_group.sum(steps**1.5) / variance**1.5)
    third = block.groups.sum(times(_null_variance(block) * np.abs(1 - 2 * block.p), block.weight))
    events = variance * (variance / third) ** 2
    sound = _brownian_tail(_poisson_root(statistic, events))
    textbook = _is_textbook(sample.settings)
    coarse = (by_group.sizes <= _CUMULATIVE_GRID) | (not textbook)
    if not len(simulated := np.flatnonzero(coarse & (codes == status.OK))):
        return _result(codes, statistic, np.nan, _guarded(sample.settings, p_value, events, sound))

    # Few distinct predictions, or dependent rows, do not make a Brownian path: simulate one.
    if not textbook:
        cut_offs = pred_quantiles(block, np.arange(1, _CUMULATIVE_GRID + 1) / _CUMULATIVE_GRID)
        rows = coarsened(
            block, also_at=block.groups.search(block.p, cut_offs, "right"), cells=FEW_CELLS
        )
        residual = rows.y - rows.p
        units = _units(rows, ((rows.p <= rows.groups.spread(each)) * residual for each in cut_offs))
        totals = units.total(units.values[0])
    for group in simulated.tolist():
        if textbook:
            own = steps[by_group.starts[group] : by_group.ends[group]]
            peaks = _peaks(np.tri(len(own)) * np.sqrt(own), _fixed_draws(signs=False))
        else:
            statistic[group] = np.abs(totals[:, group]).max() / np.sqrt(variance[group])
            peaks = _flipped_peaks(units, group, sample.settings.clustered)
        peaks /= np.sqrt(variance[group])
        p_value[group] = share_beyond(peaks, statistic[group] * (1 - 1e-9), both=False)
    if not textbook:
        codes = status.flag(codes, (units.number < 2, status.ONE_CLUSTER))
    return _result(codes, statistic, np.nan, _guarded(sample.settings, p_value, events, sound))


@cache
def _fixed_draws(signs: bool) -> Array:
    """Normal numbers or their signs, as ``(batches, steps, draws)``.

    The batches are so small that BLAS multiplies them without threads of its own.
    """
    normal = np.random.default_rng(0).standard_normal(
        ((_CUMULATIVE_DRAWS + 1) // 16, 16, _MOST_FLIPPED)
    )
    return np.ascontiguousarray((np.sign(normal) if signs else normal).mT)


def _peaks(loadings: Array, draws: Array) -> Array:
    """The largest size of each simulated path; a row of ``loadings`` makes one of its points."""
    paths = np.abs(loadings @ draws[:, : loadings.shape[1]])
    return np.asarray(
        paths.swapaxes(0, 1).reshape(len(loadings), -1).max(axis=0)[:_CUMULATIVE_DRAWS]
    )


def _flipped_peaks(units: Units, group: int, clustered: bool) -> Array:
    own = slice(units.groups.starts[group], units.groups.ends[group])
    scores = units.values[0][:, own]
    if clustered and units.count is None and scores.shape[1] <= _MOST_FLIPPED:
        # Ordered by value, so that the result does not depend on the clusters' names.
        ordered = scores[:, np.argsort(np.sqrt(np.arange(2, len(scores) + 2)) @ scores)]
        return _peaks(ordered, _fixed_draws(signs=True))
    counted = scores if units.count is None else scores * units.count[own]
    covariance = matrix_product(counted, scores.T)
    # Tied cut-offs make it singular.
    ridge = (1e-9 * covariance.diagonal().max() + 1e-300) * np.eye(len(scores))
    return _peaks(np.linalg.cholesky(covariance + ridge), _fixed_draws(signs=False))


def hypothesis_table(sample: Sample, binning: Binning) -> Table:
    sample = sample.ranked
    found = (
        spiegelhalter(sample),
        hosmer_lemeshow(sample, binning),
        recalibration(sample),
        cumulative(sample),
    )
    return Table.from_slots(found)


def adjustments() -> list[str]:
    from statsmodels.stats.multitest import multitest_methods_names

    return [
        *multitest_methods_names,
        "bonferroni",
        "sidak",
        "holm",
        "holm-sidak",
        "simes-hochberg",
        "hommel",
    ]


def adjusted(p_values: Array, method: str) -> Array:
    """Adjust one family of p-values, leaving out the missing ones."""
    from statsmodels.stats.multitest import multipletests

    result, known = p_values.astype(float), np.isfinite(p_values)
    if known.any():
        with np.errstate(divide="ignore"):
            result[known] = multipletests(result[known], method=method)[1]
    return result
