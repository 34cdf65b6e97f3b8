"""A quick slice of the simulation study. Each interval and test is judged alone."""

import pandas as pd
import pytest

from benchmarks.study import measure


def assert_held(name, design, truth, n_reps, low=93, high=98.5):
    """Each share lies within its target, give or take 2.5 of the slice's standard errors."""
    rows = pd.DataFrame(measure(name, design, truth, n_reps))
    assert rows["absent"].sum() <= 0.01 * rows["of"].sum()
    low, high = (
        end + sign * 2.5 * (end * (100 - end) / n_reps) ** 0.5
        for end, sign in ((low, -1), (high, 1))
    )
    assert rows["held"].between(low, high).all(), rows[~rows["held"].between(low, high)]


@pytest.mark.parametrize("design", ["n = 200", "8 equal", "weights, 30 unequal", "censored"])
@pytest.mark.parametrize(
    ("name", "n_reps"), [("estimates", 1000), ("differences", 500), ("curves", 300)]
)
def test_intervals_cover(name, n_reps, design):
    assert_held(name, design, "miscalibrated", n_reps)


@pytest.mark.parametrize("design", ["n = 200", "weights"])
def test_bands_cover_where_they_rest_on_a_few_subjects(design):
    assert_held("cut_offs", design, "miscalibrated", 500, high=100)


@pytest.mark.parametrize("design", ["n = 200", "30 unequal", "weights"])
def test_tests_hold_their_size(design):
    assert_held("tests", design, "calibrated", 1000, high=97)


@pytest.mark.parametrize("truth", ["calibrated", "miscalibrated"])
def test_bootstrap_intervals_for_errors_cover(truth):
    assert_held("bootstrap", "n = 200", truth, 100, high=100)
