"""The parts of the simulation study that span cohorts or folds: pooling and recalibration."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri
from scipy.stats import qmc
from sklearn.linear_model import LogisticRegression

import calibframe
from benchmarks.measures import covers
from benchmarks.truths import SPREAD, normal_grid, terms_of

_MEANS, _SDS = np.array([-0.2, 0.9]), np.array([0.3, 0.15])
_POOLED = "oe_ratio citl intercept slope brier auc brier_skill debiased_reliability"
#: The number of cohorts, their least and greatest size, and their mean predicted log-odds.
COHORTS = {
    "5 large": (5, 500, 3000, -1),
    "10 medium": (10, 200, 1200, -1),
    "20 mixed": (20, 10, 3000, -2.6),
    "80 small": (80, 12, 120, -2.6),
    "300 tiny": (300, 10, 40, -1),
    "300 small, 2% events": (300, 10, 200, -4.45),
}


@cache
def _population(centre, varied):
    """The terms of 1,000 cohorts, with the curve's log-odds at the typical prediction."""
    draws = ndtri(qmc.Halton(2, seed=0).random(1000 if varied else 1))
    p = expit(centre + SPREAD * normal_grid(2000))
    return pd.DataFrame(
        terms_of(p, expit(a + b * logit(p))) | {"curve": expit(a + b * centre)}
        for a, b in _lines(draws, centre, varied)
    )


def _lines(draws, centre, varied):
    """Intercepts and slopes. Unless they vary, every cohort is calibrated."""
    level, slope = (_MEANS + _SDS * draws if varied else [0, 1] + 0 * draws).T
    return np.column_stack([level + (1 - slope) * centre, slope])


def pooling(design, varied, n_reps, seed, method="auto"):
    """For each term: the bias over the standard deviation, and the coverage of both intervals."""
    rng, (k, least, most, centre) = np.random.default_rng(seed), COHORTS[design]
    lines = _lines(rng.standard_normal((n_reps * k, 2)), centre, varied)
    sizes = np.exp(rng.uniform(np.log(least), np.log(most), len(lines))).astype(int)
    cohort = np.repeat(np.arange(len(lines)), sizes)
    score = rng.normal(centre, SPREAD, len(cohort))
    y = rng.random(len(cohort)) < expit(lines[cohort, 0] + lines[cohort, 1] * score)
    data = pd.DataFrame({"rep": cohort // k, "cohort": cohort, "p": expit(score), "y": y})
    cal = data.calib(outcome="y", pred="p", by=["rep", "cohort"], progress=False)
    curve = cal.pool_curve("cohort", expit(centre), method=method).assign(term="curve")
    found, rows = pd.concat([cal.pool("cohort", _POOLED.split(), method=method), curve]), []
    for term, own in found.groupby("term", sort=False):
        truths = _population(centre, varied)[term].to_numpy()
        link, inverse = {
            "oe_ratio": (np.log, np.exp),
            "auc": (logit, expit),
            "curve": (logit, expit),
        }.get(term, (np.asarray,) * 2)
        mean, new = inverse(link(truths).mean()), rng.choice(truths, len(own))
        rows.append(
            {
                "term": f"`{term}`",
                "design": f"{design}{', varied' * varied}",
                "bias": (own["estimate"].mean() - mean) / own["estimate"].std(),
                "mean": 100 * covers(own, mean).mean(),
                "new": 100 * covers(own, new, "pi_lower", "pi_upper").mean(),
            }
        )
    return rows


def optimism(method, n_reps, seed, n=200, n_features=20, rate=0.3):
    """With no signal: the Brier score on new outcomes minus the one that each route reports."""
    rng, found = np.random.default_rng(seed), []
    for _ in range(n_reps):
        data = pd.DataFrame(rng.standard_normal((n, n_features))).add_prefix("x")
        features = list(data)
        data["y"] = rng.random(n) < rate
        nested = calibframe.nested_predict(
            LogisticRegression(),
            data,
            features=features,
            outcome="y",
            method=method,
            progress=False,
        )
        raw = nested.drop(columns="pred_recalibrated")
        cal = raw.calib(outcome="y", pred="pred")
        routes = {
            "pooled (in sample)": cal.fit_recalibration(method).transform(raw, in_sample=True),
            "cross-fitted": cal.cross_recalibrate("fold", method),
            "nested": nested,
        }
        # The event rate's own luck is taken out, since it is the same for every route.
        luck = rate * (1 - rate) - np.mean((data["y"] - rate) ** 2)
        risks = pd.DataFrame({name: each["pred_recalibrated"] for name, each in routes.items()})
        on_new = (risks - rate).pow(2).mean() + rate * (1 - rate)
        found.append(on_new - risks.sub(data["y"], axis=0).pow(2).mean() - luck)
    return pd.DataFrame(found).apply(lambda each: f"{each.mean():.4f} ({each.sem():.4f})")
