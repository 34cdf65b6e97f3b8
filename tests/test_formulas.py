"""Formulas that ``tests/reference`` does not reach, each against an answer found another way."""

import numpy as np
import pandas as pd
from pytest import approx
from scipy import stats

from tests.helpers import assess, term


def counted(p, events, n):
    """At each prediction, ``n`` rows with that many events."""
    y = np.arange(n) < np.array(events)[:, None]
    return pd.DataFrame({"p": np.repeat(p, n), "y": y.ravel().astype(int)})


def p_value(data, test, vcov):
    return assess(data, vcov=vcov).tests().set_index("test").loc[test, "p_value"]


def test_few_events_make_spiegelhalters_sum_a_poisson_count_as_skewed():
    data = counted([0.05, 0.1, 0.2], [2, 3, 4], 10)
    p, jump = data["p"], 1 - 2 * data["p"]
    variances, skews = stats.bernoulli.stats(p, moments="vs")
    sds = jump * np.sqrt(variances)
    sd = np.linalg.norm(sds)
    z, skew = (jump * (data["y"] - p)).sum() / sd, (skews * sds**3).sum() / sd**3
    # A Poisson count's skewness is 1 / sqrt(its mean).
    mean = skew**-2
    count = mean + z * np.sqrt(mean)
    deviance = 2 * (count * np.log(count / mean) - count + mean)
    assert p_value(data, "spiegelhalter", "model") == approx(2 * stats.norm.sf(z))
    assert p_value(data, "spiegelhalter", "auto") == approx(stats.chi2.sf(deviance, 1))


def test_sparse_bins_give_hosmer_and_lemeshow_the_p_value_of_their_deviance():
    p, events, n = np.array([0.01, 0.02, 0.05]), np.array([3, 4, 5]), 50
    fitted, null = (stats.binom.logpmf(events, n, rate).sum() for rate in (events / n, p))
    found = p_value(counted(p, events, n), "hosmer_lemeshow", "auto")
    assert found == approx(stats.chi2.sf(2 * (fitted - null), 3))


def test_the_isotonic_band_holds_the_central_binomial_rates():
    # Predictions so far apart are never pooled. Many groups average out the error of 199 draws.
    p, n = np.array([0.2, 0.7]), 400
    data = pd.concat([counted(p, n * p, n).assign(g=g) for g in range(25)], ignore_index=True)
    curves = assess(data, by="g", vcov="model", confidence=0.9).curve("isotonic", p, seed=0)
    band = curves.groupby("at")[["lower", "upper"]].mean().to_numpy()
    assert band == approx(stats.binom.ppf([0.05, 0.95], n, p[:, None]) / n, abs=1 / n)


def test_simulated_events_come_before_censorings_at_the_same_time():
    # With one prediction for all, it does not matter whether the weights are stratified by risk.
    sizes = [120, 140, 140]
    data = pd.DataFrame(
        {"p": 0.3, "y": np.repeat([1, 0, 0], sizes), "t": np.repeat([1.0, 1.0, 3.0], sizes)}
    )
    found = assess(data, time="t", horizon=2, vcov="model").simulate("observed", 400, seed=0)
    assert term(found, "observed") == approx(0.3)
    assert term(found, "observed", "expected") == approx(0.3, abs=0.005)


def test_a_bootstrapped_difference_has_the_degrees_of_freedom_of_its_smaller_side():
    rng, cluster = np.random.default_rng(0), np.arange(24).repeat(30)
    p = rng.uniform(0.1, 0.9, len(cluster))
    y = (rng.random(len(p)) < p).astype(int)
    # Four equal clusters against twenty.
    data = pd.DataFrame({"p": p, "y": y, "c": cluster, "g": np.where(cluster < 4, "a", "b")})
    cal = assess(data, by="g", cluster="c", vcov="jackknife")
    for reference in "ab":
        found = cal.compare("g", reference, "brier", n_boot=50, seed=0).iloc[0]
        assert found["dof"] == approx(3)
        assert found["upper"] - found["estimate"] == approx(stats.t.ppf(0.975, 3) * found["se"])


def test_isotonic_end_steps_get_half_a_subject_of_the_other_class():
    data = pd.DataFrame({"p": np.linspace(0.1, 0.9, 9), "y": [0, 0, 0, 0, 1, 0, 1, 1, 1]})
    model = assess(data, vcov="model").fit_recalibration("isotonic")
    found = model.transform(data, in_sample=True)["p_recalibrated"]
    # Jeffreys' estimate, (events + 1/2) / (n + 1), for 0 of 4 and for 3 of 3.
    assert found.tolist() == approx([0.5 / 5] * 4 + [0.5] * 2 + [3.5 / 4] * 3)
