"""The simulators' stated truth is what an assessment finds."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from calibframe import datasets

ROLES = {"outcome": "outcome", "pred": "risk"}


def assert_near(table, truth):
    assert (np.abs(table["estimate"] - np.asarray(truth)) < 3.5 * table["se"]).all()


def test_cohorts():
    data = datasets.simulate_cohorts(4, 20_000, n_hospitals=200)
    truth = data.groupby("cohort")[["true_intercept", "true_slope"]].first().stack()
    assert_near(
        data.calib(**ROLES, by="cohort", cluster="hospital").metrics(["intercept", "slope"]), truth
    )


def test_doses():
    data = datasets.simulate_doses(20_000)
    assert_near(data.calib(**ROLES, by="dose").metrics("citl"), [0, -0.25, -0.5, -0.75])


def test_folds():
    assert_near(
        datasets.simulate_folds(50_000).calib(**ROLES).metrics(["intercept", "slope"]), [-0.3, 0.6]
    )


def test_follow_up():
    roles = {
        "outcome": "state",
        "event": "relapse",
        "competing": "death",
        "time": "years",
        "horizon": 5,
    }
    cal = datasets.simulate_follow_up(50_000).calib(pred="risk", **roles)
    assert_near(cal.metrics(["intercept", "slope"]), [-0.2, 0.9])


def test_grid():
    grid = datasets.simulate_grid(10_000, 3, 2, n_leads=2).isel(lat=[0, 1])
    found = grid.calib(outcome="rain", pred="chance", dim="time").metrics("slope")
    assert_near(found.calib.to_frame(), grid["true_slope"].to_numpy().ravel())


@pytest.mark.parametrize("name", ["cohorts", "doses", "folds", "follow_up"])
def test_seeded(name):
    simulate = getattr(datasets, f"simulate_{name}")
    pd.testing.assert_frame_equal(simulate(seed=1), simulate(seed=1))
    assert not simulate(seed=1).equals(simulate(seed=2))


def test_cost_sharing_lowers_visits_below_the_free_care_model():
    data = datasets.load_rand_hie()
    found = data.calib(outcome="visited", pred="risk", by="plan").summary()
    sums = data.groupby("plan", observed=True)[["visited", "risk"]].sum()
    assert found["oe_ratio"].tolist() == approx((sums["visited"] / sums["risk"]).tolist())
    assert (found["oe_ratio_upper"] < 1).all()
