"""Every term by name: how it is computed, and what is known about it without data."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from calibframe.core.sample import Sample
from calibframe.stats import binned, isotonic, logistic, means, scores
from calibframe.stats.auc import auc
from calibframe.stats.bins import Binning
from calibframe.stats.curves.base import Smoother
from calibframe.stats.curves.table import curve_errors
from calibframe.stats.estimate import IDENTITY, LOG, LOGIT, Estimate, Scale

Estimates = dict[str, Estimate]


@dataclass(frozen=True)
class Options:
    """The choices that some terms depend on."""

    smoother: Smoother = field(default_factory=Smoother)
    binning: Binning = field(default_factory=Binning)
    bias_correct: bool = False


class Evaluator:
    """Computes terms on demand, and each family of terms only once."""

    def __init__(self, sample: Sample, options: Options) -> None:
        self.sample, self.options = sample, options
        self._estimates: Estimates = {}

    def __getitem__(self, name: str) -> Estimate:
        if name not in self._estimates:
            self._estimates |= TERMS[name].family(self)
        return self._estimates[name]


@dataclass(frozen=True)
class Term:
    family: Callable[[Evaluator], Estimates]
    #: What it needs beyond totals: ``"ranks"`` always, or for ``"bins"`` that follow the data.
    needs: Literal["totals", "bins", "ranks"] = "totals"
    #: The upward bias that its bootstrap interval must allow for: that of a ``"binned"`` or an
    #: ``"isotonic"`` fit to the same rows, or that of the size of a noisy ``"gap"``.
    bias: Literal["none", "binned", "isotonic", "gap"] = "none"
    has_variance: bool = True
    bounds: tuple[float, float] = (0, 1)
    pooling: Scale = IDENTITY
    #: Which draws count as more extreme when it is set beside a calibrated model.
    tail: Literal["both", "upper"] = "both"


def _brier_scores(terms: Evaluator) -> Estimates:
    estimates = scores.brier_scores(terms.sample)
    if terms.options.bias_correct:
        plain, noise = estimates["uncertainty"], binned.rate_noise(terms.sample)
        estimates["uncertainty"] = plain.corrected(noise)
        shrinkage = plain.value / (plain.value + noise)
        estimates["brier_skill"] = estimates["brier_skill"].corrected(1 - shrinkage, shrinkage)
    return estimates


def _brier_components(terms: Evaluator) -> Estimates:
    score, uncertainty = terms["brier"], terms["uncertainty"]
    parts = isotonic.components(terms.sample, score, uncertainty, scores.binomial_variance)
    return dict(zip(("reliability", "resolution"), parts, strict=True))


def _log_loss_components(terms: Evaluator) -> Estimates:
    score, uncertainty = terms["log_loss"], terms["log_loss_uncertainty"]
    parts = isotonic.components(terms.sample, score, uncertainty, scores.entropy)
    return dict(zip(("log_loss_reliability", "log_loss_resolution"), parts, strict=True))


def _binned_components(terms: Evaluator) -> Estimates:
    return binned.brier_components(terms.sample, terms.options.binning, terms.options.bias_correct)


def _curve_errors(terms: Evaluator) -> Estimates:
    return curve_errors(terms.sample, terms.options.smoother)


def _bin_errors(terms: Evaluator) -> Estimates:
    return binned.calibration_errors(terms.sample, terms.options.binning)


def _of_sample(family: Callable[[Sample], Estimates]) -> Callable[[Evaluator], Estimates]:
    return lambda terms: family(terms.sample)


_ANY, _POSITIVE = (-np.inf, np.inf), (0, np.inf)
_risks, _line = _of_sample(means.risks), _of_sample(logistic.intercept_and_slope)
_log_scores = _of_sample(scores.log_scores)
_CURVE_ERROR = Term(_curve_errors, "ranks", "gap", False, tail="upper")
_BIN_ERROR = Term(_bin_errors, "bins", "gap", False, tail="upper")

TERMS: dict[str, Term] = {
    "observed": Term(_risks),
    "predicted": Term(_risks),
    "difference": Term(_risks, bounds=(-1, 1)),
    "oe_ratio": Term(_risks, bounds=_POSITIVE, pooling=LOG),
    "citl": Term(_of_sample(logistic.citl), bounds=_ANY),
    "intercept": Term(_line, bounds=_ANY),
    "slope": Term(_line, bounds=_ANY),
    "brier": Term(_brier_scores),
    "reliability": Term(_brier_components, "ranks", "isotonic", False, tail="upper"),
    "resolution": Term(_brier_components, "ranks", "isotonic", False),
    "uncertainty": Term(_brier_scores),
    "brier_skill": Term(_brier_scores, bounds=(-np.inf, 1)),
    "log_loss": Term(_log_scores, bounds=_POSITIVE),
    "auc": Term(_of_sample(auc), "ranks", pooling=LOGIT),
    **dict.fromkeys(("ici", "e50", "e90", "emax"), _CURVE_ERROR),
    **dict.fromkeys(("ece", "mce"), _BIN_ERROR),
}
DEFAULT_TERMS = tuple(TERMS)
TERMS |= {
    "log_loss_reliability": Term(
        _log_loss_components, "ranks", "isotonic", False, _POSITIVE, tail="upper"
    ),
    "log_loss_resolution": Term(_log_loss_components, "ranks", "isotonic", False, _POSITIVE),
    "log_loss_uncertainty": Term(_log_scores),
    "binned_reliability": Term(_binned_components, "bins", "binned", False, tail="upper"),
    "binned_resolution": Term(_binned_components, "bins", "binned", False),
    "within_variance": Term(_binned_components, "bins", has_variance=False),
    "within_covariance": Term(_binned_components, "bins", has_variance=False, bounds=(-1, 1)),
}


def prepared(sample: Sample, names: Iterable[str], options: Options) -> Sample:
    """The sample, ranked if any term needs that, so that all share its clusters and weights."""
    return sample.ranked if need_whole_groups(names, options) else sample


def need_whole_groups(names: Iterable[str], options: Options) -> bool:
    needs = {TERMS[name].needs for name in names}
    return "ranks" in needs or ("bins" in needs and options.binning.edges is None)
