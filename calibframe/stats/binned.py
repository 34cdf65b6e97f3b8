"""Terms that summarize bins: calibration error, and the binned Brier components."""

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields, times
from calibframe.core.block import Block
from calibframe.core.sample import Sample
from calibframe.stats.bins import Binning, Bins, bin_rates, cut
from calibframe.stats.estimate import Estimate
from calibframe.stats.proportion import observed_rate


def bin_gaps(bins: Sample) -> tuple[Array, Array]:
    """Each bin's observed minus predicted risk, and its weight; zeros where it is unknown."""
    known = bins.status == status.OK
    gap = np.where(known, bins.observed - bins.predicted, 0)
    return gap, bins.totals["pred_weight"] * known


def calibration_errors(sample: Sample, binning: Binning) -> dict[str, Estimate]:
    bins = cut(sample, binning)
    gap, mass = bin_gaps(bins.sample)
    values = {
        "ece": bins.groups.sum(mass * np.abs(gap)) / bins.groups.sum(mass),
        "mce": bins.groups.max(np.abs(gap)),
    }
    return _without_variance(sample, values)


def _without_variance(sample: Sample, values: Fields) -> dict[str, Estimate]:
    codes = sample.status
    return {name: Estimate(status.where_ok(codes, each), codes) for name, each in values.items()}


def _moments(block: Block) -> Fields:
    weighted, total = times(block.p, block.outcome_weight), block.groups.sum
    return {"p": total(weighted), "pp": total(weighted * block.p), "py": total(weighted * block.y)}


def _rate_variance(sample: Sample, fields: Fields, rates: Sample) -> Array:
    """The unbiased variance of event rates; 0 where one unit leaves it unknown."""
    variance = fields["se"] ** 2
    if sample.settings.vcov == "model":
        variance = variance / (1 - 1 / rates.effective_n)
    return np.asarray(np.nan_to_num(variance, posinf=0))


def rate_noise(sample: Sample) -> Array:
    """What sampling error takes off the uncertainty term."""
    return _rate_variance(sample, observed_rate(sample).fields(sample.settings.confidence), sample)


def _mean_over(bins: Bins, values: Array) -> Array:
    weight = bins.sample.totals["outcome_weight"]
    return np.asarray(
        bins.groups.sum(np.where(weight > 0, weight * values, 0)) / bins.groups.sum(weight)
    )


def brier_components(sample: Sample, binning: Binning, bias_correct: bool) -> dict[str, Estimate]:
    """Murphy's components with the two within-bin terms that make them add up exactly."""
    bins = cut(sample, binning)
    weight, rate = bins.sample.totals["outcome_weight"], bins.sample.observed
    p, pp, py = (each / weight for each in bins.sample.parts.total(_moments).values())
    reliability = _mean_over(bins, (p - rate) ** 2)
    resolution = _mean_over(bins, (rate - bins.groups.spread(sample.observed)) ** 2)
    if bias_correct:
        noise = _mean_over(bins, _rate_variance(sample, bin_rates(sample, bins), bins.sample))
        reliability, resolution = reliability - noise, resolution - noise + rate_noise(sample)
    values = {
        "binned_reliability": reliability,
        "binned_resolution": resolution,
        "within_variance": _mean_over(bins, np.maximum(pp - p**2, 0)),
        "within_covariance": 2 * _mean_over(bins, py - p * rate),
    }
    return _without_variance(sample, values)
