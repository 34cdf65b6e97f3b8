"""The one variance routine: model-based, sandwich or jackknife, for any estimating equation.

Liang and Zeger (1986), Biometrika 73, 13-22, for the sandwich (CRV1).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from calibframe.engine.arrays import Array, Fields, cached
from calibframe.engine.linalg import Matrix, Solver, Vector, dense, dot, pairs
from calibframe.engine.threads import Pieces
from calibframe.inference.jackknife import jackknife, leave_one_out
from calibframe.study.design import Units
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

#: The contrast that is just one parameter.
ITSELF = np.ones((1, 1))


@dataclass(frozen=True)
class Equation:
    """Each row's part in an estimating equation. Every entry has the shape ``(..., rows)``."""

    rows: Rows
    #: U: the row's effect on the equation.
    score: Vector
    #: H: minus the derivative of U, as its upper triangle.
    information: Matrix
    #: M: proportional to the variance of U for independent rows. Default: H times the weight.
    working_variance: Matrix | None = None

    def __post_init__(self) -> None:
        matrices = [self.information, self.working_variance or self.information]
        if any(len(each) != len(pairs(len(self.score))) for each in matrices):
            raise ValueError("k scores need the k (k + 1) / 2 entries of an upper triangle.")
        if any(x.shape[-1] != len(self.rows) for each in (self.score, *matrices) for x in each):
            raise ValueError("Every entry of an equation needs a value for each row.")

    @property
    def M(self) -> Matrix:
        """Empty where it equals H."""
        weight = self.rows.subject_weight
        if self.working_variance or weight is None:
            return self.working_variance or []
        return [each * weight for each in self.information]


@dataclass(frozen=True)
class Variance:
    """For each contrast: its covariance with the others, and its degrees of freedom."""

    covariance: Array
    dof: Array


@dataclass(frozen=True, eq=False)
class Influence:
    """How the rows bear on linear contrasts of an equation's parameters."""

    sample: Sample
    #: Gives the equation of each piece.
    equation: Callable[[Any], Equation]
    #: For each parameter, its factor in each contrast, as ``(contrasts, groups or 1)``.
    contrasts: Sequence[Array] = (ITSELF,)
    #: Under ``vcov="model"``: the inverse information, the variance of a sample mean, or the
    #: squared scores as they stand.
    model: Literal["likelihood", "mean", "scores"] = "mean"
    #: Whether a few rows may carry the variance, which costs degrees of freedom under ``"model"``.
    is_uneven: bool = False
    #: What ``equation`` is called with, if not the sample's rows.
    pieces: Pieces[Any] | None = None

    def _units(self, labelled: bool) -> Pieces[Units]:
        design, equation = self.sample.design, self.equation

        def add_up(piece: Any) -> Units:
            found = equation(piece)
            return design.units(found.rows, labelled, U=found.score, H=found.information, M=found.M)

        return (self.pieces or self.sample.pieces).map(add_up, keep=design.by_cluster)

    @property
    def _G(self) -> Array:
        """The number of units; NaN if it is too few for a variance."""
        number = (
            self.sample.n_clusters if self.sample.design.by_cluster else self.sample.totals["n"]
        )
        return np.where(number > 1, number, np.nan)

    @property
    def _correction(self) -> Array:
        """The small-sample factor on the sum of the units' squared deviations."""
        estimator, G = self.sample.design.estimator, self._G
        if estimator == "jackknife":
            return np.asarray((G - 1) / G)
        return G / (G - 1) if estimator == "sandwich" or self.model == "mean" else G / G

    @cached
    def variance(self) -> Variance:
        design, G = self.sample.design, self._G
        apart = self._units(self.sample.pieces.divides_clusters)
        units = apart.whole_clusters() if design.by_cluster else apart
        is_likelihood = design.estimator == "model" and self.model == "likelihood"
        if design.estimator == "jackknife" or (is_likelihood and not design.censored):
            totals = apart.total(_information)
        else:
            totals = units.total(lambda each: _information(each) | _squares(each))
        H, M = list(totals["H"]), totals["M"]
        # The contrasts get an axis in front of any that the scores have, such as a curve's points.
        c = [x.reshape(len(x), *(1,) * (totals["max_axes"] - 1), -1) for x in self.contrasts]
        if design.estimator == "jackknife":
            return Variance(*jackknife(units, G, H, M, c))
        if not is_likelihood:
            meat = self._correction * totals["U U'"]
        else:
            # Only the scores know that the censoring weights were estimated.
            meat = np.where(self.sample.totals["lost"] > 0, totals.get("U U'", M), M)
        bread = np.array(Solver(H).solve(c))
        covariance = np.einsum("ia...,ij...,jb...->ab...", bread, dense(meat), bread)
        dof = G - 1 if design.estimator == "sandwich" else np.inf
        if design.estimator == "model" and self.is_uneven:
            dof = np.fmax(M[0] ** 2 / totals["M M"], 1)
        return Variance(covariance, np.full(covariance.shape[1:], dof))

    def deviations(self, index: int) -> Units:
        """What each unit adds to one contrast, as ``d``; the squares sum to its variance."""
        units, c = self._units(labelled=True).whole, [each[index] for each in self.contrasts]
        H = [units.total(each) for each in units["H"]]
        if self.sample.design.estimator == "jackknife":
            a = leave_one_out(units, H, c)
        else:
            a = [units.groups.spread(each) for each in Solver(H).solve(c)]
        d = dot(a, units["U"]) * units.groups.spread(np.sqrt(self._correction))
        return Units(units.groups, {"d": [d]}, units.count, units.labels)


def _information(units: Units) -> Fields:
    H = np.array([units.total(each) for each in units["H"]])
    M = np.array([units.total(each) for each in units["M"]]) if units["M"] else H
    return {"H": H, "M": M, "max_axes": np.array(units["U"][0].ndim)}


def _squares(units: Units) -> Fields:
    U = units["U"]
    totals = {"U U'": np.array([units.total(U[i] * U[j]) for i, j in pairs(len(U))])}
    return totals | ({"M M": units.total(units["M"][0] ** 2)} if units["M"] else {})
