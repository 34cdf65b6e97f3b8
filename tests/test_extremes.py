"""Values that must hold at the far ends: rare events, huge counts, tiny weights, small p-values."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit

from calibframe.study import merging
from tests.helpers import assert_same, assess, simulated, term


def calibrated(n, centre, sd, seed=0):
    rng = np.random.default_rng(seed)
    p = expit(rng.normal(centre, sd, n))
    return pd.DataFrame({"p": p, "y": rng.random(n) < p})


def test_lowess_keeps_its_slope_among_tiny_risks():
    data = calibrated(200_000, -7, 2)
    expected = pd.concat([data.assign(y=True, w=data["p"]), data.assign(y=False, w=1 - data["p"])])
    found = assess(expected, weights="w").curve("lowess", at=0.0002)
    assert found["observed"].item() == approx(0.0002, rel=0.02)


def test_adjusted_tests_hold_their_size_with_few_events():
    data = calibrated(40 * 200 * 300, -4, 1.1).assign(g=lambda d: d.index // 300)
    found = assess(data, by="g").tests()
    # Holm's method rejects anything just when Bonferroni's does.
    runs = found.groupby(["test", found["g"] // 200])["p_value"].min() < 0.05 / 200
    assert (runs.groupby("test").sum() <= 5).all()


def test_three_rows_give_no_tiny_p_value():
    found = assess(pd.DataFrame({"p": [0.02, 0.1, 0.3], "y": [1, 0, 0]})).tests()
    assert (found["p_value"].dropna() > 0.02).all()


def test_the_corrected_table_agrees_with_itself():
    found = assess(simulated(25)).brier("binned", bias_correct=True)
    skill = 1 - term(found, "brier") / term(found, "uncertainty")
    assert term(found, "brier_skill") == approx(skill)
    assert term(found, "brier_skill", "lower") < skill < term(found, "brier_skill", "upper")


@pytest.mark.parametrize("method", ["lowess", "kernel"])
def test_merging_stays_far_below_the_error_of_huge_counts(monkeypatch, method):
    data = calibrated(2000, -1, 1.1).assign(size=10**6)
    data["y"] = np.random.default_rng(1).binomial(10**6, data["p"] ** 1.2)
    cal = assess(data, trials="size")
    found = cal.curve(method)
    monkeypatch.setattr(merging, "EXACT_ROWS", np.inf)
    exact = cal.curve(method)
    assert (np.abs(found["observed"] - exact["observed"]) <= 0.02 * exact["se"]).all()


@pytest.mark.parametrize("scale", [1e-170, 1e160])
def test_the_scale_of_the_weights_changes_nothing_in_pieces(scale):
    def run(data):
        return assess(data, weights="w", cluster="c").metrics(["oe_ratio", "slope"])

    small, large = simulated(900), simulated(530_000)
    lazy = dd.from_pandas(small.assign(w=small["w"] * scale), 3)
    assert_same(run(lazy).compute(), run(small), check_dtype=False)
    assert_same(run(large.assign(w=large["w"] * scale)), run(large))
