"""What other tools and papers call the same quantities."""

import re

_ALIASES = {
    "oe_ratio": "oe, o e ratio, o/e, observed/expected, observed to expected, obs/exp, smr, "
    "observed/expected ratio, observed to expected ratio",
    "citl": "calibration in the large, mean calibration",
    "slope": "calibration slope, cal slope",
    "brier": "brier score, brier score loss, bs",
    "brier_skill": "brier skill score, bss, scaled brier, brier scaled, ipa",
    "reliability": "mcb, miscalibration, rel",
    "resolution": "dsc, res",
    "uncertainty": "unc",
    "log_loss": "log score, logarithmic score, cross entropy",
    "auc": "auroc, roc auc, roc auc score, c, c statistic, c stat, c index, concordance, c (roc)",
    "ici": "eavg, integrated calibration index",
    "ece": "expected calibration error",
    "mce": "maximum calibration error",
    "spline": "rcs, restricted cubic spline",
    "logistic": "platt, sigmoid",
    "isotonic": "pav, pava, corp",
    "uniform": "equal width",
    "clopper_pearson": "exact, beta",
}

#: Names that resemble one of ours, but mean something else.
NOT_OFFERED = {
    "eci": " The estimated calibration index, a mean squared gap, is not offered.",
    "loess": " R's loess fits local parabolas, and is not offered. 'lowess' fits local lines, so "
    "its numbers differ.",
}


def plain(name: object) -> str:
    """A name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", str(name).casefold())


_OWN_NAMES = {
    plain(alias): name for name, known in _ALIASES.items() for alias in (name, *known.split(","))
}


def own_name(name: object) -> str:
    """Our name for a quantity; an unknown one is only trimmed and put in lower case."""
    return _OWN_NAMES.get(plain(name), str(name).strip().casefold())
