"""The RAND Health Insurance Experiment, as statsmodels ships it."""

import numpy as np
import pandas as pd

_HEALTH = ["physlm", "disea", "hlthg", "hlthf", "hlthp"]


def load_rand_hie() -> pd.DataFrame:
    """Real data: does a model from the free-care plan hold when people share the cost?

    The outcome ``visited`` is any outpatient visit to a doctor in a year. ``risk`` comes from a
    logistic model of it on physical limitation, chronic disease and self-rated health, fitted
    to the rows with no coinsurance and no deductible. The rows returned are the person-years
    on the cost-sharing plans, with the ordered key ``plan``.

    The data is in the public domain (RAND Corporation; the subset in Cameron and Trivedi,
    *Microeconometrics*, 2005). It has no person identifier, so a person's years cannot be
    clustered, and intervals from it are somewhat too narrow.
    """
    from statsmodels.datasets import randhie
    from statsmodels.discrete.discrete_model import Logit

    raw = randhie.load_pandas().data
    coinsurance = np.expm1(raw["lncoins"]).round().astype(int)
    visited = (raw["mdvis"] > 0).astype(int)
    design = raw[_HEALTH].assign(constant=1.0)
    is_free = (coinsurance == 0) & (raw["idp"] == 0)
    risk = Logit(visited[is_free], design[is_free]).fit(disp=False).predict(design)
    plan = (coinsurance.astype(str) + "% coinsurance").where(
        raw["idp"] == 0, "Individual deductible"
    )
    rows = pd.DataFrame({"plan": plan, "visited": visited, "risk": risk}).join(raw[_HEALTH])[
        ~is_free
    ]
    order = [f"{each}% coinsurance" for each in sorted(set(coinsurance))] + [
        "Individual deductible"
    ]
    rows["plan"] = pd.Categorical(rows["plan"], order, ordered=True).remove_unused_categories()
    return pd.DataFrame(rows.reset_index(drop=True))
