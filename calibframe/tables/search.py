"""A search of one group for the subgroups in which the model is wrong.

Every candidate's residual sum comes from totals in cells. Its p-value is divided by its share of
the error rate (weighted Bonferroni). Each finding is allowed for before the next is sought.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import scipy

from calibframe.engine.arrays import Array, Fields, expit, logit, sum_by, times
from calibframe.engine.groups import Groups
from calibframe.engine.quantiles import quantiles
from calibframe.engine.threads import advance, parallel_map
from calibframe.inference.intervals import two_sided_p
from calibframe.inference.means import outcome_mean
from calibframe.inference.null_distributions import poisson_root
from calibframe.inference.proportions import design_dof
from calibframe.inference.rubin import combined, each_repeat
from calibframe.study.sample import Sample
from calibframe.tables.candidates import (
    HALVES,
    Cut,
    Feature,
    combinations,
    rounded,
)
from calibframe.terms import TERMS
from calibframe.terms.term import Assessment, Options

MOST_FINDINGS = 10
# So many of the best candidates get a test that allows for the design.
_TESTED = 24
_STEPS, _NEARLY = 40, 0.75
SIZES, _POWER = np.array([0.01, 0.04, 0.1, 0.25]), 0.8


@dataclass(frozen=True)
class Candidate:
    #: The cuts, each with the index of one of its sets.
    parts: tuple[tuple[Cut, int], ...]
    #: 0 for all of it, 1 for its lower risks, 2 for its higher ones.
    half: int
    share: float
    #: The log of its p-value over its share.
    log_p: float


class Search:
    """One group, with its repeats if it has any."""

    def __init__(
        self, sample: Sample, features: Sequence[Feature], risk: Feature, depth: int
    ) -> None:
        self.sample, self.each, self.rows = sample, each_repeat(sample), each_repeat(sample).rows
        rows, self.risk = self.rows, risk
        columns = zip((*features, risk), (*rows.used_for("feature").values(), rows.p), strict=True)
        self.cuts = [Cut.of(feature, x, rows.count) for feature, x in columns]
        every = combinations(len(features), depth)
        self.families = [(x, share) for x, share in every if all(len(self.cuts[i].sets) for i in x)]
        self.L = logit(rows.p.clip(1e-9, 1 - 1e-9))
        self.fitted = self.L.copy()
        # Half of the information lies on each side.
        order, whole = np.argsort(rows.p), Groups.equal(1, len(rows))
        weight = times(rows.p * (1 - rows.p) + 1e-12, rows.pred_weight)[order]
        low, middle, high = quantiles(whole, rows.p[order], weight, np.array([0.4, 0.5, 0.6]))[:, 0]
        self.middle = rounded(middle, high - low)
        self.is_high = rows.p > self.middle

    def _moments(self) -> Array:
        """Each row's residual, and its variance and third moment for independent rows."""
        rows, risk = self.rows, expit(self.fitted)
        residual = times(rows.y - risk, rows.outcome_weight)
        variance = times(risk * (1 - risk), rows.outcome_weight, rows.subject_weight)
        if rows.subject_weight is not None:
            # Weights may depend on the outcome.
            variance *= np.sum(residual**2 / rows.filled(rows.count)) / variance.sum()
        m = len(self.each)
        return np.array(
            [residual, m * variance, times(m**2 * variance * (1 - 2 * risk), rows.subject_weight)]
        )

    def _best(
        self, moments: Array, chosen: tuple[int, ...], share: float, alpha: float
    ) -> Candidate | None:
        cuts = [self.cuts[each] for each in chosen]
        shape = (2, *(each.size for each in cuts))
        cell = self.is_high.astype(np.uint16 if math.prod(shape) < 1 << 16 else np.int32)
        for cut in cuts:
            cell = cell * cut.size + cut.codes

        def totals(values: Array) -> Array:
            """As ``(values, halves, a cut's sets, ...)``."""
            sums = sum_by(cell, values, math.prod(shape)).reshape(-1, *shape)
            sums = np.concatenate([sums.sum(axis=1, keepdims=True), sums], axis=1)
            for axis, cut in enumerate(cuts, 2):
                sums = cut.sums(sums, axis)
            return sums

        cell = cell.astype(np.int32)
        U, V = totals(moments[:2])
        advance(0)
        most = share * HALVES.max() * math.prod(each.shares.max() for each in cuts)
        near = (scipy.special.ndtri(alpha * most / 2) ** 2 * V < U * U) & (1e-9 * V.max() < V)
        if not near.any():
            return None
        U, V, K, places = U[near], V[near], totals(moments[2:])[0][near], near.nonzero()
        z = np.abs(U) / np.sqrt(V)
        # Towards the long tail, the sum is taken as a Poisson count that is as skewed.
        z = np.where(U * K > 0, poisson_root(z, np.minimum(V**3 / K**2, 1e8)), z)
        shares = (
            share
            * HALVES[places[0]]
            * math.prod(x.shares[i] for x, i in zip(cuts, places[1:], strict=True))
        )
        log_p = scipy.special.log_ndtr(-z) + np.log(2 / shares)
        best = np.argmin(log_p)
        parts = tuple(zip(cuts, (int(each[best]) for each in places[1:]), strict=True))
        return Candidate(parts, int(places[0][best]), float(shares[best]), float(log_p[best]))

    def _inside(self, candidate: Candidate, with_half: bool = True) -> Array:
        half = (self.is_high == candidate.half - 1) | (not (candidate.half and with_half))
        return np.asarray(
            reduce(np.logical_and, (cut.holds(i) for cut, i in candidate.parts), half)
        )

    def _under_the_design(self, candidate: Candidate) -> Candidate:
        if self.sample.design.is_textbook and self.sample.repeats is None:
            return candidate
        inside = self._inside(candidate)
        residual = inside * (self.rows.y - expit(self.fitted))
        mean = replace(outcome_mean(self.each, lambda _: residual, lambda _: 1.0 * inside), ideal=0)
        found = combined(self.sample, mean.fields(), ideal=0, bounds=(-1, 1))
        p_value = np.nan_to_num(
            two_sided_p(found["estimate"] / found["se"], found["dof"])[0], nan=1
        )
        return replace(candidate, log_p=max(candidate.log_p, np.log(p_value / candidate.share)))

    def _allow_for(self, candidate: Candidate) -> None:
        """Refit the level and the slope where its features hold."""
        is_whole = self._is_whole(candidate)
        index = np.flatnonzero(self._inside(candidate, with_half=False) | is_whole)
        L, y, fitted = self.L[index], self.rows.y[index], self.fitted[index]
        # A fault of the whole may have any shape.
        knots = logit(self.cuts[-1].edges[::2].clip(1e-9, 1 - 1e-9)) if is_whole else ()
        columns = [np.ones(len(L)), L - L.mean(), self._inside(candidate)[index]]
        X = np.array(columns + [np.maximum(L - each, 0) for each in knots])
        weight = self.rows.filled(self.rows.outcome_weight)[index]
        if is_whole:
            # From the observed rate, since the predictions may be far off.
            fitted = fitted - L + logit(np.average(y, weights=weight).clip(1e-6, 1 - 1e-6))
        for _ in range(_STEPS):
            risk = expit(fitted)
            H = np.einsum("in,jn->ij", X * (weight * risk * (1 - risk)), X)
            U = np.einsum("in,n->i", X, weight * (y - risk))
            step = np.linalg.solve(H + 1e-6 * weight.mean() * np.eye(len(X)), U)
            move = np.einsum("i,in->n", step, X)
            fitted = fitted + move / max(np.sqrt(np.mean(move**2)) / 1.5, 1)
            if step @ U < 0.01 * weight.mean():
                break
        self.fitted[index] = fitted.clip(-30, 30)

    def _is_whole(self, candidate: Candidate) -> bool:
        """Whether it depends on the predictions alone."""
        return all(cut is self.cuts[-1] for cut, _ in candidate.parts)

    def findings(self, alpha: float) -> Iterator[Candidate]:
        found: list[Candidate] = []
        while len(found) < MOST_FINDINGS:
            moments = self._moments()
            best = parallel_map(lambda each: self._best(moments, *each, alpha), self.families)  # noqa: B023
            ranked = sorted(
                (x for x in best if x and x.log_p < np.log(alpha)), key=lambda x: x.log_p
            )
            # The simplest candidates always get their test.
            tried = ranked[:_TESTED] + [x for x in ranked[_TESTED:] if self._is_whole(x)]
            tested = list(map(self._under_the_design, tried))
            if not tested or (winner := min(tested, key=lambda x: x.log_p)).log_p >= np.log(alpha):
                return
            # Where the whole explains nearly as much, a part of it wins only by chance.
            near = [
                x
                for x in tested
                if self._is_whole(x) and x.log_p < min(_NEARLY * winner.log_p, np.log(alpha))
            ]
            if near:
                winner = min(near, key=lambda x: x.log_p)
                self.families = [
                    x for x in self.families if x[0] not in ((), (len(self.cuts) - 1,))
                ]
            found.append(winner)
            for each in found * min(len(found), 2):
                self._allow_for(each)
            yield winner

    def row(self, candidate: Candidate, alpha: float, n_searches: int) -> dict[str, Any]:
        """Its interval is at the level at which it was picked."""
        design = self.each.design.replace(confidence=1 - alpha * candidate.share)
        inside = self.each.of(self.rows.only(self._inside(candidate))).under(design)
        term, m = TERMS["oe_ratio"], len(inside)
        whole = replace(inside, repeats=self.sample.repeats and (inside, self.sample.repeats[1]))
        ratio = combined(
            whole,
            term.of(Assessment(inside, Options())).fields(),
            "estimate",
            term.scale,
            1,
            term.bounds,
        )
        conditions = [text for cut, index in candidate.parts for text in cut.conditions(index)]
        conditions += [self.risk.condition(("", "<=", ">")[candidate.half], self.middle)] * bool(
            candidate.half
        )
        return {
            "subgroup": " and ".join(conditions) or self.risk.condition(">=", 0),
            **{name: round(inside.totals[name].sum() / m) for name in ("n", "events")},
            "observed": np.nanmean(inside.observed),
            "predicted": np.nanmean(inside.predicted),
            "oe_ratio": ratio["estimate"][0],
            **{name: ratio[name][0] for name in ("lower", "upper", "status")},
            "p_value": min(np.exp(candidate.log_p) * n_searches, 1),
        }

    def power(self, alpha: float) -> Fields:
        """For subgroups of some sizes, the odds ratio that the search would find 4 times in 5."""
        sizes = [math.prod(len(self.cuts[i].sets) for i in x) for x, _ in self.families]
        chosen, share = self.families[-1]
        share *= HALVES[0] * math.prod(self.cuts[i].shares.max() for i in chosen)
        rows, sample = self.rows, self.each
        information = (
            rows.total(rows.p * (1 - rows.p)).sum() / sample.totals["outcome_weight"].sum()
        )
        # A subgroup holds only its share of each cluster.
        effect = (
            np.mean(
                TERMS["difference"].of(Assessment(sample, Options())).se ** 2 * sample.effective_n
            )
            / information
        )
        n = SIZES * sample.effective_n.mean() / (1 + np.fmax(effect - 1, 0) * SIZES)
        z = scipy.special.ndtri(_POWER) - scipy.special.stdtrit(
            design_dof(sample).mean(), alpha * share / 2
        )
        return {
            "n": np.round(SIZES * sample.totals["n"].mean()),
            "odds_ratio": np.exp(z / np.sqrt(n * information)),
            "candidates": np.full(len(SIZES), len(HALVES) * sum(sizes)),
        }
