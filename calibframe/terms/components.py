"""Reliability and resolution: score = reliability - resolution + uncertainty.

Isotonic: Dimitriadis, Gneiting and Jordan (2021), PNAS 118, e2016191118.
Binned: Murphy (1973); Stephenson, Coelho and Jolliffe (2008); Ferro and Fricker (2012).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from calibframe.engine.arrays import Array, Fields
from calibframe.engine.results import where_ok
from calibframe.fits.bins import Bins, bin_rates, cut
from calibframe.fits.isotonic import Steps, isotonic_fit
from calibframe.inference.intervals import Estimate
from calibframe.study.rows import Rows
from calibframe.terms import scores
from calibframe.terms.term import POSITIVE, Assessment, Term

_Isotonic = partial(Term, needs="ranks", has_variance=False, bias="isotonic")
_Binned = partial(Term, needs="bins", has_variance=False)


def _steps(on: Assessment) -> Steps:
    return isotonic_fit(on.sample.rows.ranked)


def _above_isotonic(on: Assessment, term: Term, best: Callable[[Array], Array]) -> Estimate:
    """A score minus that of the isotonic fit; ``best`` is the score of a rate that is right."""
    steps, score = on.once(_steps), term.of(on)
    fitted = steps.groups.sum(steps.weight * best(steps.rate)) / on.sample.totals["outcome_weight"]
    return Estimate(np.maximum(score.value - where_ok(on.sample.status, fitted), 0), score.status)


@_Isotonic("Reliability", is_error=True)
def reliability(on: Assessment) -> Estimate:
    return _above_isotonic(on, scores.brier, scores.bernoulli_variance)


@_Isotonic("Resolution")
def resolution(on: Assessment) -> Estimate:
    return _above_isotonic(on, scores.uncertainty, scores.bernoulli_variance)


@_Isotonic("Log loss reliability", bounds=POSITIVE, is_error=True)
def log_loss_reliability(on: Assessment) -> Estimate:
    return _above_isotonic(on, scores.log_loss, scores.entropy)


@_Isotonic("Log loss resolution", bounds=POSITIVE)
def log_loss_resolution(on: Assessment) -> Estimate:
    return _above_isotonic(on, scores.log_loss_uncertainty, scores.entropy)


def bins_of(on: Assessment) -> Bins:
    return cut(on.sample, on.options.binning)


def _bin_means(on: Assessment) -> Fields:
    """The means of y, p, p p and p y in each bin; and, if wanted, the variance of y's."""

    def sums(rows: Rows) -> Fields:
        return {
            name: rows.total(rows.p * x) for name, x in (("p", 1), ("pp", rows.p), ("py", rows.y))
        }

    bins = on.once(bins_of)
    weight, noise = bins.sample.totals["outcome_weight"], np.zeros(1)
    if on.options.bias_correct:
        noise = scores.unbiased_variance(bins.sample, bin_rates(on.sample, bins)["se"])
    means = {name: each / weight for name, each in bins.sample.pieces.total(sums).items()}
    return means | {"y": bins.sample.observed, "noise": noise}


def _mean_over_bins(on: Assessment, values: Array) -> Estimate:
    groups, weight = on.once(bins_of).groups, on.once(bins_of).sample.totals["outcome_weight"]
    mean = groups.sum(np.where(weight > 0, weight * values, 0)) / groups.sum(weight)
    return Estimate(where_ok(on.sample.status, mean), on.sample.status)


@_Binned("Binned reliability", bias="binned", is_error=True)
def binned_reliability(on: Assessment) -> Estimate:
    mean = on.once(_bin_means)
    return _mean_over_bins(on, (mean["p"] - mean["y"]) ** 2 - mean["noise"])


@_Binned("Binned resolution", bias="binned")
def binned_resolution(on: Assessment) -> Estimate:
    mean, each = on.once(_bin_means), on.once(bins_of).groups.spread
    overall = each(on.once(scores.rate_variance)) if on.options.bias_correct else 0
    return _mean_over_bins(
        on, (mean["y"] - each(on.sample.observed)) ** 2 - mean["noise"] + overall
    )


@_Binned("Within variance")
def within_variance(on: Assessment) -> Estimate:
    mean = on.once(_bin_means)
    return _mean_over_bins(on, np.maximum(mean["pp"] - mean["p"] ** 2, 0))


@_Binned("Within covariance", bounds=(-1, 1))
def within_covariance(on: Assessment) -> Estimate:
    mean = on.once(_bin_means)
    return _mean_over_bins(on, 2 * (mean["py"] - mean["p"] * mean["y"]))
