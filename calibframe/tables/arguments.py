"""Checks on the arguments that several methods share."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from calibframe.engine.arrays import Array
from calibframe.errors import (
    CalibrationError,
    as_tuple,
    check_between,
    check_choice,
    check_count,
    listing,
)
from calibframe.fits.bins import Binning
from calibframe.fits.curve import Smoother
from calibframe.fits.kernel import KERNELS
from calibframe.fits.smoothers import CURVES
from calibframe.resampling.draws import Draws
from calibframe.terms import TERMS
from calibframe.terms.term import Options, Term

MAX_BINS = 100_000
MAX_DRAWS = 1_000_000


def probabilities(parameter: str, given: Any) -> Array:
    """One or more distinct numbers from 0 to 1, in the order given."""
    if isinstance(given, Sized) and not isinstance(given, str) and getattr(given, "shape", True):
        check_count(f"len({parameter})", len(given), 1, MAX_BINS + 1)
    items = as_tuple(given)
    try:
        values = np.array(items, dtype=float)
    except (TypeError, ValueError):
        values = np.array([np.nan])
    if values.ndim != 1 or not len(values) or not ((values >= 0) & (values <= 1)).all():
        shown = listing(getattr(each, "tolist", lambda each=each: each)() for each in items)
        raise CalibrationError(f"{parameter}= takes probabilities from 0 to 1, not {shown}.")
    # linspace and arange make 0.30000000000000004, which would not match a prediction of 0.3.
    values = np.where(np.abs(values.round(12) - values) < 4e-16 * values, values.round(12), values)
    if len(np.unique(values)) < len(values):
        raise CalibrationError(f"{parameter}= repeats a value: {listing(values.tolist())}.")
    return values


def binning(bins: Any, strategy: str) -> Binning:
    check_choice("strategy", strategy, ("quantile", "uniform", "unique"))
    if np.ndim(bins):
        edges = probabilities("bins", bins)
        if len(edges) < 2 or edges[0] != 0 or edges[-1] != 1 or (np.diff(edges) < 0).any():
            raise CalibrationError(
                f"Bin edges must rise from 0 to 1, so that no row is left out; "
                f"bins= has {listing(edges.tolist())}."
            )
        return Binning("custom", len(edges) - 1, tuple(edges))
    return Binning.of(strategy, check_count("bins", bins, 1, MAX_BINS))


def smoother(parameter: str, method: str, bandwidth: Any, kernel: str) -> Smoother:
    check_choice(parameter, method, CURVES)
    check_choice("kernel", kernel, KERNELS)
    if bandwidth is not None:
        if method not in ("kernel", "lowess"):
            raise CalibrationError(f"bandwidth= is for 'kernel' and 'lowess', not {method!r}.")
        bandwidth = check_between("bandwidth", bandwidth, 0, np.inf)
        if method == "lowess" and bandwidth > 1:
            raise CalibrationError("For lowess, bandwidth= is a share of the rows: at most 1.")
    return Smoother(method, bandwidth, kernel)


def options(smooth: str, bandwidth: Any, kernel: str, bins: Any, strategy: str) -> Options:
    return Options(smoother("smooth", smooth, bandwidth, kernel), binning(bins, strategy))


def terms(given: Any, default: Sequence[str]) -> list[Term]:
    names = tuple(default) if given is None else as_tuple(given)
    if not names:
        raise CalibrationError("terms= is empty; leave it out for the usual terms.")
    for name in names:
        check_choice("terms", name, TERMS)
    return [TERMS[name] for name in dict.fromkeys(names)]


def draws(n: int, seed: int, parameter: str = "n_boot") -> Draws:
    least = 0 if parameter == "n_boot" and n == 0 else 2
    return Draws(check_count(parameter, n, least, MAX_DRAWS), check_count("seed", seed, 0, 2**64))


def refuse_inflated(method: str, given: Sequence[Term]) -> None:
    if names := [term.name for term in given if not term.has_variance]:
        raise CalibrationError(
            f"Noise inflates {listing(names)}, more so in small groups and for finer predictions, "
            f"so {method}() would mislead. Use the term 'debiased_reliability' for calibration "
            "error, and 'auc' or 'brier' for the rest."
        )
