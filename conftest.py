"""Fixtures that the tests and the doctests share."""

import matplotlib
import pandas as pd
import pytest

import calibframe

matplotlib.use("Agg")


@pytest.fixture(scope="session", autouse=True)
def _doctest_names(doctest_namespace):
    data = calibframe.datasets.simulate_cohorts(n_cohorts=3, seed=1)
    cal = data.calib(outcome="outcome", pred="risk", by="cohort", cluster="hospital")
    doctest_namespace.update(calibframe=calibframe, pd=pd, cal=cal)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    import matplotlib.pyplot as plt

    plt.close("all")
