"""From the rows' scores and information to a standard error and its degrees of freedom."""

from typing import NamedTuple

import numpy as np


class Equation(NamedTuple):
    """An estimating equation in k parameters. With one parameter, plain vectors will do."""

    #: U for each row, as (n, k).
    scores: np.ndarray
    #: H for each row, as (n, k, k).
    information: np.ndarray
    #: M, the working variance of each row's score. Default: H with squared weights.
    working: np.ndarray | None = None
    #: The derivative of the estimate with respect to the parameters.
    gradient: np.ndarray | float = 1.0
    #: The variance under "model": s²/n for a "mean", H⁻¹ M H⁻¹ for a "likelihood", and the
    #: squared scores with no small-sample factor for "scores".
    kind: str = "mean"
    #: Whether M sets the degrees of freedom even under "model".
    uneven: bool = False


class Variance(NamedTuple):
    se: float
    dof: float
    #: Of all the parameters.
    covariance: np.ndarray
    #: Each unit's influence on the estimate, with the small-sample factor.
    influence: np.ndarray


def variance(design, equation):
    """The one place where the design decides a standard error."""
    n, gradient = design.n, np.atleast_1d(equation.gradient)
    k = len(gradient)
    information = equation.information.reshape(n, k, k)
    working = equation.working
    if working is None:
        working = information * design.v[:, None, None]
    U_g = design.unit_totals(equation.scores.reshape(n, k))
    H_g = design.unit_totals(information)
    M_g = design.unit_totals(working.reshape(n, k, k))
    G, H, M = len(U_g), H_g.sum(axis=0), M_g.sum(axis=0)
    bread = np.linalg.inv(H)

    if G == 1 or (design.vcov == "jackknife" and _rests_on_one_unit(H_g)):
        return Variance(np.nan, np.nan, np.full((k, k), np.nan), np.full(G, np.nan))
    if design.vcov == "jackknife":
        without = np.linalg.inv(H - H_g)
        d_g = np.sqrt((G - 1) / G) * np.einsum("gij,gj->gi", without, U_g)
        dof = np.clip(_satterthwaite(without @ gradient, H_g, M_g), 1, G - 1)
    elif design.vcov == "sandwich":
        d_g, dof = np.sqrt(G / (G - 1)) * U_g @ bread, G - 1
    else:
        d_g = np.sqrt(n / (n - 1) if equation.kind == "mean" else 1) * U_g @ bread
        dof = M.item() ** 2 / (M_g**2).sum() if equation.uneven else np.inf
    covariance = d_g.T @ d_g

    # Only the scores know that the censoring weights were estimated.
    any_lost = design.follow_up is not None and design.follow_up.lost.any()
    if design.vcov == "model" and equation.kind == "likelihood" and not any_lost:
        covariance = bread @ M @ bread
    return Variance(np.sqrt(gradient @ covariance @ gradient), dof, covariance, d_g @ gradient)


def _rests_on_one_unit(H_g):
    """Whether leaving out some unit leaves a parameter with no information."""
    return (np.count_nonzero(np.diagonal(H_g, axis1=1, axis2=2), axis=0) < 2).any()


def _satterthwaite(a_g, H_g, M_g):
    """tr(C)² / ΣC², where C is the covariance of the deviations if rows are independent.

    At the estimate, unit g's deviation is a_g' (U_g - H_g H⁻¹ ΣU), and U_g has the variance M_g.
    """
    B = np.einsum("gi,gij->gj", a_g, H_g) @ np.linalg.inv(H_g.sum(axis=0))
    A = np.einsum("gi,gij->gj", a_g, M_g)
    C = np.diag((A * a_g).sum(axis=1)) - A @ B.T - B @ A.T + B @ M_g.sum(axis=0) @ B.T
    return np.trace(C) ** 2 / (C**2).sum()


def mean(design, values, **options):
    """The weighted mean of something that involves the outcome, and its equation."""
    estimate = np.average(values, weights=design.v)
    return estimate, Equation(design.scores(values - estimate), design.v, **options)


def binomial_working_variance(design, jump):
    """M for a row whose value is higher by ``jump`` if it is an event."""
    return design.p * (1 - design.p) * (design.v * jump) ** 2
