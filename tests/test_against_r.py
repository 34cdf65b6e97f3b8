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


def test_the_jackknife_has_satterthwaite_dof():
    cal = assess(DATA, cluster="cluster", vcov="jackknife")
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
    cal = assess(DATA.sort_values(outcome), outcome=outcome, pred=pred)
    expected = R["val_prob"][pred]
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
        data,
        outcome="state",
        time="time",
        horizon=5,
        censoring="overall",
        competing=2 if case == "competing" else None,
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
    found = calibframe.pool(table, "site", method="two_stage").iloc[0]
    assert found[list(case["pooled"])].to_dict() == approx(case["pooled"], abs=1e-7)


def test_a_domain_of_a_stratified_survey():
    stratum = pd.cut(DATA["cluster"], [0, 3, 7, 10, 14], labels=False)
    data = DATA.assign(stratum=stratum).eval("inside = cluster % 5 != 0 and q > 0.25")
    roles = {"cluster": "cluster", "strata": "stratum", "weights": "w", "vcov": "sandwich"}
    found = assess(data, by="inside", **roles).metrics(
        ["citl", "intercept", "slope", "oe_ratio", "brier"]
    )
    for column in ("estimate", "se"):
        assert found.query("inside")[column].tolist() == approx(R["strata"][column], rel=1e-6)
    assert set(found.query("inside")["dof"]) == {R["strata"]["dof"]}


@pytest.mark.parametrize("column", ["estimate", "se", "dof", "lower", "upper"])
def test_rubins_rules(column):
    copies = [DATA.eval(f"p = {a} * q + {1 - a} * p").assign(m=a) for a in (0, 0.25, 0.5, 1)]
    found = assess(pd.concat(copies), repeat="m").metrics(["intercept", "slope"])
    assert found[column].tolist() == approx(R["mice"][column], rel=1e-5)
    assert set(found["n"]) == {len(DATA)}


def test_censoring_within_strata_of_risk():
    share, risk, se = pd.DataFrame(R["by_risk"]).to_numpy().T
    roles = {"outcome": "state", "time": "time", "horizon": 3, "competing": 2}
    found = assess(DATA, **roles).metrics("observed").iloc[0]
    assert found["estimate"] == approx(share @ risk)
    between = share @ (risk - share @ risk) ** 2 / len(DATA)
    assert found["se"] ** 2 == approx(share**2 @ se**2 + between, rel=0.01)


def test_small_centres_equal_lme4():
    cal = assess(pd.read_csv(FOLDER / "centres.csv"), by="centre")
    found, expected = cal.pool("centre", ["citl", "slope"]), R["lme4"]
    errors = (found["estimate"] - expected["estimate"]) / expected["se"]
    assert errors.abs().max() < 0.25
    assert found["se"].tolist() == approx(expected["se"], rel=0.15)
    assert found["tau2"][0] == approx(expected["tau2"], abs=0.02)
    assert set(found["n_groups"]) == {80}
    shared = calibframe.pool(cal.metrics("citl"), "centre")
    assert abs(shared["estimate"][0] - expected["estimate"][0]) < expected["se"][0]
