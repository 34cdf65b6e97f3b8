"""The parts of the simulation study that span cohorts or folds: pooling and recalibration."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import calibframe
from benchmarks.measures import covers

_MEANS, _SDS = np.array([-0.2, 0.9]), np.array([0.3, 0.15])


def pooling(n_cohorts, n_reps, seed):
    """Cohorts of 200 to 1,200 rows, whose true intercepts and slopes are normal."""
    rng = np.random.default_rng(seed)
    truths = rng.normal(_MEANS, _SDS, (n_reps * n_cohorts, 2))
    cohort = np.repeat(np.arange(len(truths)), rng.integers(200, 1200, len(truths)))
    score = rng.normal(-1, 1.1, len(cohort))
    y = rng.random(len(cohort)) < expit(truths[cohort, 0] + truths[cohort, 1] * score)
    data = pd.DataFrame({"rep": cohort // n_cohorts, "cohort": cohort, "p": expit(score), "y": y})
    cal = data.calib(outcome="y", pred="p", by=["rep", "cohort"], progress=False)
    terms, curve = cal.pool("cohort", ["intercept", "slope"]), cal.pool_curve("cohort", 0.3)
    new = rng.normal(_MEANS, _SDS, (n_reps, 2))
    at = np.array([1, logit(0.3)])
    ends = "pi_lower", "pi_upper"
    return {
        "pooled term": covers(terms, np.tile(_MEANS, n_reps)).mean(),
        "term in a new cohort": covers(terms, new.ravel(), *ends).mean(),
        "pooled curve": covers(curve, expit(_MEANS @ at)).mean(),
        "curve in a new cohort": covers(curve, expit(new @ at), *ends).mean(),
    }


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
