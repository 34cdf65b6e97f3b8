"""Calibration-in-the-large, and the intercept and slope. Cox (1958), Biometrika 45, 562-565."""

from calibframe.fits.logistic import line_fit, offset_fit
from calibframe.inference.intervals import Estimate
from calibframe.terms.term import ANY, Assessment, Term


def _line(on: Assessment) -> tuple[Estimate, Estimate]:
    return line_fit(on.sample)


@Term("Calibration-in-the-large", "CITL", ideal=0, bounds=ANY, decimals=2)
def citl(on: Assessment) -> Estimate:
    """The a in expit(a + logit p)."""
    return offset_fit(on.sample)


@Term("Calibration intercept", "intercept", ideal=0, bounds=ANY, decimals=2, n_parameters=2)
def intercept(on: Assessment) -> Estimate:
    """The a in expit(a + b logit p)."""
    return on.once(_line)[0]


@Term("Calibration slope", "slope", ideal=1, bounds=ANY, decimals=2, n_parameters=2)
def slope(on: Assessment) -> Estimate:
    """The b in expit(a + b logit p)."""
    return on.once(_line)[1]
