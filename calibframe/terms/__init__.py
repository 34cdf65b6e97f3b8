"""Every term by name. Each is one record, in the file of its family."""

from typing import Literal, TypeAlias, get_args

from calibframe.terms import (
    coefficients,
    components,
    debiased,
    discrimination,
    errors,
    risks,
    scores,
)
from calibframe.terms.term import Term

#: The terms that ``metrics()`` gives by default, in order.
UsualTerm: TypeAlias = Literal[
    "observed", "predicted", "difference", "oe_ratio", "citl", "intercept", "slope",
    "brier", "reliability", "resolution", "uncertainty", "brier_skill", "log_loss", "auc",
    "ici", "e50", "e90", "emax", "ece", "mce",
]  # fmt: skip
TermName: TypeAlias = Literal[
    UsualTerm,
    "log_loss_reliability", "log_loss_resolution", "log_loss_uncertainty",
    "binned_reliability", "binned_resolution", "within_variance", "within_covariance",
    "discrimination_slope", "debiased_reliability",
]  # fmt: skip

_FAMILIES = (coefficients, components, debiased, discrimination, errors, risks, scores)
TERMS: dict[str, Term] = {
    name: next(getattr(each, name) for each in _FAMILIES if hasattr(each, name))
    for name in get_args(TermName)
}
