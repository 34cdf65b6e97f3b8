"""R's answers on simulated data, frozen by r/freeze.R."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pytest import approx

import calibframe
from tests.helpers import assess, term

FOLDER = Path(__file__).parent / "r"
R = json.loads((FOLDER / "frozen.json").read_text())
DATA = pd.read_csv(FOLDER / "simulated.csv")


@pytest.mark.parametrize("vcov", ["model", "sandwich", "jackknife"])
def test_coefficients(vcov):
    found = assess(DATA, cluster="cluster", vcov=vcov).coefficients()
    assert found["estimate"].tolist() == approx(R["coefficients"]["estimate"], rel=1e-9)
    assert found["se"].tolist() == approx(R["coefficients"][vcov], rel=1e-6)


def test_clusters_get_the_jackknife_with_satterthwaite_dof():
    cal = assess(DATA, cluster="cluster")
    assert cal.coefficients()["dof"].tolist() == approx(R["coefficients"]["dof"], rel=1e-6)
    assert term(cal.brier(), "brier", "se") == approx(R["brier"]["jackknife"])
    assert term(cal.brier(), "brier", "dof") == approx(R["brier"]["dof"])


def test_survey_weights():
    cal = assess(DATA, cluster="cluster", weights="w", vcov="sandwich")
    found = cal.metrics(["citl", "intercept", "slope", "oe_ratio", "brier"])
    for column in ("estimate", "se"):
        assert found[column].tolist() == approx(R["survey"][column], rel=1e-6)


@pytest.mark.parametrize("pred", ["p", "tied"])
def test_auc(pred):
    found = assess(DATA, pred=pred).metrics("auc").iloc[0]
    assert found[["estimate", "se"]].to_dict() == approx(R["auc"][pred])


def test_paired_auc():
    found = assess(DATA, pred=["p", "q"]).compare(terms="auc").iloc[0]
    assert found["estimate"] / found["se"] == approx(R["auc_difference_z"])


@pytest.mark.parametrize(("pred", "outcome"), [("p", "y"), ("tied", "y"), ("rare", "y_rare")])
def test_val_prob(pred, outcome):
    cal, expected = (
        assess(DATA.sort_values(outcome), outcome=outcome, pred=pred),
        R["val_prob"][pred],
    )
    errors = cal.metrics(["ici", "e90", "emax"], smooth="lowess")["estimate"].tolist()
    from_r = (
        R["rare_lowess"] if pred == "rare" else [expected[name] for name in ("Eavg", "E90", "Emax")]
    )
    assert errors == approx(from_r, abs=1e-3)
    statistics = cal.tests().set_index("test")["statistic"]
    assert statistics["spiegelhalter"] == approx(expected["S:z"])
    assert statistics["recalibration"] == approx(expected["U:Chi-sq"])


def test_spline():
    found = assess(DATA).curve(at=R["spline"]["at"])
    assert found["observed"].tolist() == approx(R["spline"]["fit"])
    assert found["se"].tolist() == approx(R["spline"]["se.fit"])


@pytest.mark.parametrize("case", ["censored", "competing"])
def test_follow_up_with_tied_times(case):
    data = DATA if case == "competing" else DATA.assign(state=DATA["state"] == 1)
    cal = assess(
        data, outcome="state", time="time", horizon=5, competing=2 if case == "competing" else None
    )
    found = cal.metrics("observed").set_index("term")
    cal = cal(horizon=5.1)
    found = pd.concat([found, cal.metrics(["brier", "auc"]).set_index("term")])
    found.loc["difference"] = cal(pred=["p", "q"]).compare(terms="brier").iloc[0]
    for name, row in found.iterrows():
        assert row["estimate"] == approx(R[case][name])
        # The packages' influence functions differ among themselves by terms of order 1/n.
        assert row["se"] == approx(R[case][f"{name}_se"], rel=0.01)


@pytest.mark.parametrize("case", R["metafor"])
def test_pooling(case):
    table = pd.DataFrame(case["studies"]).assign(term="slope").reset_index(names="site")
    found = calibframe.pool(table, "site").iloc[0]
    assert found[list(case["pooled"])].to_dict() == approx(case["pooled"], abs=1e-7)
