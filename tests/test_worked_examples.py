"""Small examples that can be worked by hand."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from calibframe import Recalibration
from tests.helpers import assess, term


def rows(p, y):
    return assess(pd.DataFrame({"p": p, "y": y}))


@pytest.fixture(params=["one row each", "aggregated"])
def levels(request):
    def build(p, size, events):
        table = pd.DataFrame({"p": p, "size": size, "y": events})
        if request.param == "aggregated":
            return assess(table, trials="size")
        each = table.loc[table.index.repeat(table["size"])]
        return rows(each["p"], each.groupby(level=0).cumcount() < each["y"])

    return build


def test_four_bins(levels):
    cal = levels([0.1, 0.3, 0.6, 0.8], 50, [6, 14, 32, 39])
    bins = cal.bins()
    assert bins["observed"].tolist() == approx([0.12, 0.28, 0.64, 0.78])
    assert bins["se"][2] == approx(0.0679, abs=5e-5)
    assert term(cal.metrics("difference"), "difference") == approx(0.005)


def test_five_rows():
    found = rows([0.2, 0.4, 0.6, 0.8, 0.7], [0, 1, 1, 0, 1]).metrics(
        ["difference", "brier", "uncertainty"]
    )
    assert found["estimate"].tolist() == approx([0.06, 0.258, 0.24])


def test_citl_is_no_difference_of_logits(levels):
    assert term(levels([0.4, 0.8], 50, [15, 35]).coefficients(), "citl") == approx(-0.490, abs=5e-4)


def test_constant_predictions(levels):
    found = levels([0.6], 100, [54]).coefficients()
    assert term(found, "citl") == approx(-0.2451, abs=5e-5)
    assert np.isnan(term(found, "slope"))
    assert found["status"].tolist() == ["ok", "constant_pred", "constant_pred"]


def test_exact_agreement(levels):
    found = levels([0.1, 0.3, 0.6, 0.8], [50, 40, 40, 70], [5, 12, 24, 56]).summary().iloc[0]
    assert found[["observed", "predicted", "slope"]].tolist() == approx([0.485, 0.485, 1])


def test_separation():
    found = rows([0.1, 0.4, 0.6, 0.8], [0, 0, 1, 1]).metrics(["brier", "log_loss", "slope"])
    assert found["estimate"].tolist() == approx([0.0925, 0.33754, np.nan], abs=5e-6, nan_ok=True)
    assert term(found, "slope", "status") == "separated"


@pytest.mark.parametrize("method", ["isotonic", "binned"])
def test_brier_components(levels, method):
    found = levels([0.05, 0.15, 0.30, 0.42], 100, [4, 13, 24, 44]).brier(method)
    assert found["estimate"][:4].tolist() == approx([0.1462, 0.001125, 0.02226875, 0.16734375])


def test_kernel():
    cal = rows([0.12, 0.16, 0.19, 0.22, 0.25, 0.34], [0, 0, 1, 0, 1, 1])
    assert cal.curve("kernel", at=0.2, bandwidth=0.1)["observed"].item() == approx(1.4 / 3)


def test_two_levels(levels):
    found = levels([0.2, 0.6], 10, [1, 5]).metrics(["brier", "uncertainty", "slope", "intercept"])
    assert found["estimate"].tolist() == approx([0.18, 0.21, 1.2263, -0.4972], abs=5e-5)
    # The variance of a log odds ratio, over the distance between the two log-odds.
    assert term(found, "slope", "se") == approx(np.sqrt(1 + 1 / 9 + 2 / 5) / np.log(6))


@pytest.mark.parametrize(
    ("intercept", "slope", "p", "expected"),
    [(-0.4, 1.2, 0.25, 0.152), (-0.05, 0.72, 0.8, 0.721), (0.4, 1, 0.2, 0.272)],
)
def test_published_coefficients(intercept, slope, p, expected):
    update = Recalibration.logistic(intercept=intercept, slope=slope, pred="p")
    assert update.transform(pd.DataFrame({"p": [p]}))["p_recalibrated"].item() == approx(
        expected, abs=5e-4
    )


def test_extreme_predictions():
    found = rows([0.001, 0.002, 0.999, 0.998], [1, 1, 1, 0]).coefficients()
    assert term(found, "citl") == approx(6.5597, abs=5e-5)


def test_uniform_edges_are_right_closed_in_the_columns_own_precision():
    for dtype in (np.float64, np.float32):
        cal = rows((np.arange(11) / 10).astype(dtype), [0] * 6 + [1] * 5)
        assert cal.bins(10, "uniform")["n"].tolist() == [2] + [1] * 9


def test_no_events_get_an_exact_bound():
    found = rows(np.full(40, 0.1), 0).metrics("oe_ratio").iloc[0]
    assert found[["estimate", "lower", "upper"]].tolist() == approx([0, 0, -np.log(0.025) / 4])


def test_no_events_leave_the_difference_uncertain():
    found = rows(np.full(40, 0.02), 0).metrics(["observed", "difference"])
    assert term(found, "difference", "upper") == approx(term(found, "observed", "upper") - 0.02)
    assert term(found, "difference", "p_value") == approx(2 * 0.98**40)
