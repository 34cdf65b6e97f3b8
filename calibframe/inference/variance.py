"""The one variance routine: model-based, sandwich or jackknife, for any estimating equation.

Liang and Zeger (1986), Biometrika 73, 13-22, for the sandwich (CRV1).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, cached
from calibframe.engine.linalg import Matrix, Solver, Vector, dense, dot, pairs
from calibframe.engine.threads import Pieces
from calibframe.inference.jackknife import jackknife, leave_one_out
from calibframe.study.design import Design
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample
from calibframe.study.units import Units

#: The contrast that is just one parameter.
ITSELF = np.ones((1, 1))
#: Below so many effective events, or degrees of freedom, a robust variance needs a guard.
FEW_EVENTS, FEW_UNITS = 30, 8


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

    @property
    def se(self) -> Array:
        return np.asarray(np.sqrt(np.einsum("aa...->a...", self.covariance)))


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
    #: Whether ``vcov="auto"`` keeps its interval no narrower than that of independent subjects.
    has_floor: bool = True

    def _units(self, design: Design, labelled: bool, floor: bool = False) -> Pieces[Units]:
        equation = self.equation

        def add_up(piece: Any) -> Units:
            found = equation(piece)
            rows, U = found.rows, design.scores(found.rows, found.score)
            units = design.units(rows, labelled, U=U, H=found.information, M=found.M)
            if floor:
                subjects = design.replace(vcov="model").units(rows, U=U)
                units = replace(units, by_subject=_squares(subjects)["U U'"])
            return units

        return (self.pieces or self.sample.pieces).map(add_up, keep=design.by_cluster)

    def _number(self, design: Design) -> Array:
        """The number of units G; NaN if it is too few for a variance."""
        sample = self.sample.under(design)
        number = sample.n_clusters if design.by_cluster else sample.totals["n"]
        return np.where(number > 1, number, np.nan)

    def _correction(self, design: Design) -> Array:
        """The small-sample factor on the sum of the units' squared deviations."""
        G = self._number(design)
        # Centring within strata brings a factor of its own, in place of G / (G - 1).
        strata = (G - 1) / G if design.by_stratum else G / G
        if design.estimator == "jackknife":
            return np.asarray(strata * (G - 1) / G)
        return (
            strata * G / (G - 1)
            if design.estimator == "sandwich" or self.model == "mean"
            else strata
        )

    def _one_way(self, design: Design, floor: bool) -> tuple[Variance, Fields]:
        apart = self._units(design, self.sample.pieces.divides_clusters, floor)
        dof = free = self._number(design) - 1
        if design.by_stratum:
            whole = apart.whole
            apart = Pieces(
                [replace(whole, sums=whole.sums | {"U": list(map(whole.centred, whole["U"]))})]
            )
            dof, free = whole.dof, whole.free
        units = apart.whole_clusters() if design.by_cluster else apart
        is_likelihood = (
            design.estimator == "model" and self.model == "likelihood" and not design.case_control
        )
        if design.estimator == "jackknife" or (is_likelihood and not design.censored):
            totals = apart.total(_information)
        else:
            totals = units.total(lambda each: _information(each) | _squares(each))
        if design.estimator == "jackknife":
            squares, even = jackknife(
                units, list(totals["H"]), totals["M"], self._contrasts(totals)
            )
            dof = np.minimum(np.fmax(even * free / (self._number(design) - 1), 1), free)
            return Variance(self._correction(design) * squares, dof), totals
        if not is_likelihood:
            meat = self._correction(design) * totals["U U'"]
        else:
            # Only the scores know that the censoring weights were estimated.
            meat = np.where(self.sample.totals["lost"] > 0, totals.get("U U'", 0), totals["M"])
        if design.estimator == "model":
            uneven = np.fmax(totals["M"][0] ** 2 / totals["M M"], 1) if self.is_uneven else np.inf
            return self._sandwich(totals, meat, uneven), totals
        return self._sandwich(totals, meat, dof), totals

    def _contrasts(self, totals: Fields) -> Vector:
        """With an axis in front of any that the scores have, such as a curve's points."""
        return [x.reshape(len(x), *(1,) * (totals["max_axes"] - 1), -1) for x in self.contrasts]

    def _sandwich(self, totals: Fields, meat: Array, dof: Any) -> Variance:
        """c' H^-1 meat H^-1 c."""
        bread = np.array(Solver(list(totals["H"])).solve(self._contrasts(totals)))
        covariance = np.einsum("ia...,ij...,jb...->ab...", bread, dense(meat), bread)
        return Variance(covariance, np.full(covariance.shape[1:], dof))

    @cached
    def variances(self) -> list[Variance]:
        """The design's own variance; then any that replace it where they give a wider interval."""
        design, is_fit = self.sample.design, self.model == "likelihood"
        has_floor = design.is_guarded and self.has_floor
        is_unweighted_fit = is_fit and not (design.weighted or design.censored)
        by_subject = has_floor and design.by_cluster and not is_unweighted_fit
        first, totals = self._one_way(design.ways[0], by_subject)
        found = [first]
        if len(design.ways) > 1:
            found = two_way(first, *(self._one_way(each, False)[0] for each in design.ways[1:]))
        if not design.is_guarded:
            return found
        events, weight = self.sample.effective_events
        compares_classes, few = len(self.contrasts) > 1 and not is_fit, events < FEW_EVENTS
        if design.estimator == "model" and (design.censored or compares_classes) and few.any():
            # A few subjects carry the estimate: those who reach the horizon, or one class.
            wider = self._one_way(design.resampled, False)[0]
            found.append(replace(wider, dof=np.where(few, wider.dof, np.nan)))
        if not has_floor or design.is_textbook:
            return found
        # A robust variance from few units or few events is often far too small.
        if not is_fit and (fewer := (events > 0) & (events < FEW_EVENTS / 3)).any():
            dof = np.where(fewer, np.fmax(events, 2), np.nan)
            found.append(replace(first, dof=dof + 0 * first.se))
        if design.by_cluster:
            meat = totals["H"] if is_unweighted_fit else totals["U U' by subject"]
            applies = (first.dof < FEW_UNITS) | (not design.by_stratum)
            found.append(self._sandwich(totals, meat, np.where(applies, np.inf, np.nan)))
        if is_fit and few.any():
            overall = self.sample.totals["squared_weight"] / self.sample.totals["outcome_weight"]
            weight = np.where(events < FEW_EVENTS / 3, np.fmax(weight, overall), weight)
            dof = np.where(few, np.inf, np.nan)
            found.append(self._sandwich(totals, weight * totals["H"], dof))
        return found

    @cached
    def widest(self) -> tuple[Array, Array]:
        """The standard error of each contrast, and its degrees of freedom."""
        confidence, (first, *others) = self.sample.design.confidence, self.variances
        se, dof = first.se, first.dof
        margin = critical_value(confidence, dof) * se if others else se
        for each in others:
            other = critical_value(confidence, each.dof) * each.se
            wider = other > margin
            se, dof, margin = (
                np.where(wider, *x) for x in ((each.se, se), (each.dof, dof), (other, margin))
            )
        return se, dof

    def deviations(self, index: int, design: Design) -> Units:
        """What each unit adds to one contrast, as ``d``. Centred, they give its variance."""
        units, c = self._units(design, True).whole, [each[index] for each in self.contrasts]
        H = [units.total(each) for each in units["H"]]
        if design.estimator == "jackknife":
            a = leave_one_out(units, H, c)
        else:
            a = [units.groups.spread(each) for each in Solver(H).solve(c)]
        d = dot(a, units["U"]) * units.groups.spread(np.sqrt(self._correction(design)))
        return replace(units, sums={"d": [d]})


def two_way(a: Variance, b: Variance, both: Variance) -> list[Variance]:
    """The largest of V_a + V_b - V_ab, V_a and V_b counts, on the smaller degrees of freedom.

    Cameron, Gelbach and Miller (2011). MacKinnon, Nielsen and Webb (2024), for the maximum.
    """
    dof, unknown = np.minimum(a.dof, b.dof), 0 * b.covariance
    covariances = (
        a.covariance + unknown,
        b.covariance,
        a.covariance + b.covariance - both.covariance,
    )
    return [Variance(each, dof) for each in covariances]


def critical_value(confidence: float, dof: Any = np.inf) -> Array:
    """The two-sided t quantile; the normal one for infinite degrees of freedom."""
    level = (1 + confidence) / 2
    if not np.isfinite(dof).any():
        return np.where(np.isnan(dof), np.nan, scipy.special.ndtri(level))
    return np.asarray(scipy.special.stdtrit(dof, level))


def _information(units: Units) -> Fields:
    H = np.array([units.total(each) for each in units["H"]])
    M = np.array([units.total(each) for each in units["M"]]) if units["M"] else H
    totals = {"H": H, "M": M, "max_axes": np.array(units["U"][0].ndim)}
    return totals if units.by_subject is None else totals | {"U U' by subject": units.by_subject}


def _squares(units: Units) -> Fields:
    U = units["U"]
    totals = {"U U'": np.array([units.total(U[i] * U[j]) for i, j in pairs(len(U))])}
    return totals | ({"M M": units.total(units["M"][0] ** 2)} if units.sums.get("M") else {})
