"""The part of the simulation study on the search for subgroups."""

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from benchmarks.designs import DESIGNS

FEATURES = [f"x{i}" for i in range(50)]
SEARCHED = (
    "independent",
    "2% events",
    "30 equal",
    "2% events, 30 equal",
    "weights",
    "censored",
    "serial",
)


def planted(n, n_features, shift, seed, tails=(0.2, 0.2)):
    """Calibrated risks, but for a shift in the log-odds where two features are high."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.standard_normal((n_features, n)).T, columns=FEATURES[:n_features])
    inside = (data["x0"] > -ndtri(tails[0])) & (data["x1"] > -ndtri(tails[1]))
    score = rng.normal(-1, 1.1, n)
    return data.assign(p=expit(score), y=rng.random(n) < expit(score + shift * inside)), inside


def false_findings(name, n_features, n_reps, seed):
    """The percentage of calibrated sets with a finding. One feature is shared by each cluster."""
    rng, design, found = np.random.default_rng(seed), DESIGNS[name], 0
    for _, rows in design.draw("calibrated", n_reps, seed).groupby("rep"):
        values = rng.standard_normal((n_features, len(rows)))
        values[0] = rows["cluster"]
        cal = rows.assign(**dict(zip(FEATURES, values, strict=False))).calib(**design.roles)
        found += len(cal.subgroups(FEATURES[:n_features]).query("status == 'ok' or n > 0")) > 0
    return {"design": f"{name}; {n_features} features", "percentage": 100 * found / n_reps}


#: The share of rows that each of two features picks, and how many of those features are labels.
FAULTS = (
    ((1 / 5, 1 / 5), 2),
    ((1 / 3, 1 / 8), 1),
    ((0.2, 0.2), 0),
    ((0.125, 0.32), 0),
    ((0.5, 0.08), 0),
)


def located(tails, n_labels, n_reps, seed):
    """The percentage in which over half of the union is shared, with at most three rows."""
    parts = [f"1 of {1 / x:.0f} labels" for x in tails[:n_labels]]
    parts += [f"the top {100 * x:g}%" for x in tails[n_labels:]]
    hits = 0
    for rep in range(n_reps):
        data, inside = planted(10_000, 8, 0.7, [seed, rep], tails)
        for name, share in zip(FEATURES[:n_labels], tails, strict=False):
            data[name] = pd.Categorical((ndtr(data[name]) / share).astype(int))
        found = data.calib(outcome="y", pred="p").subgroups(FEATURES[:8])
        picked = map(data.eval, found["subgroup"])
        hits += len(found) <= 3 and any((x & inside).sum() > (x | inside).sum() / 2 for x in picked)
    return {
        "design": f"located: {' and '.join(parts)}",
        "percentage": 100 * hits / n_reps,
    }
