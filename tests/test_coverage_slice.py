"""A quick slice of the simulation study. Figures are pooled, which keeps their noise small."""

import pandas as pd
import pytest

from benchmarks.study import measure


def held(name, design, truth, n_reps):
    rows = pd.DataFrame(measure(name, design, truth, n_reps))
    assert rows["absent"].sum() <= 0.01 * rows["of"].sum()
    return rows["held"]


@pytest.mark.parametrize("design", ["n = 200", "8 equal", "weights, 30 unequal", "censored"])
@pytest.mark.parametrize("name", ["estimates", "differences", "curves"])
def test_intervals_cover(name, design):
    assert 93 <= held(name, design, "miscalibrated", 300).mean() <= 98.5


@pytest.mark.parametrize("design", ["n = 200", "weights"])
def test_bands_cover_where_they_rest_on_a_few_subjects(design):
    assert held("cut_offs", design, "miscalibrated", 500).min() >= 93


@pytest.mark.parametrize("design", ["n = 200", "30 unequal", "weights"])
def test_tests_hold_their_size(design):
    assert 93 <= held("tests", design, "calibrated", 600).mean() <= 97


@pytest.mark.parametrize("truth", ["calibrated", "miscalibrated"])
def test_bootstrap_intervals_for_errors_cover(truth):
    assert held("bootstrap", "n = 200", truth, 100).mean() >= 93
