"""Calibration along a covariate, and the search for subgroups."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from pytest import approx
from scipy import stats
from scipy.special import expit, logit

from benchmarks.search import FEATURES, planted
from calibframe import CalibrationError
from tests.helpers import DESIGNS, FURTHER_DESIGNS, assert_same, assess, simulated

DATA = simulated(1500, seed=3).assign(
    x=lambda d: np.log(d["w"]).mask(d.index < 40),
    date=lambda d: pd.Timestamp("2024-01-01") + pd.to_timedelta(d["day"], "D"),
    ward=lambda d: d["g"].mask(d.index < 9),
)


@pytest.mark.parametrize(
    ("along", "bins", "key"),
    [
        ("x", 4, pd.qcut(DATA["x"], 4)),
        ("x", [-9, 0, 9], pd.cut(DATA["x"], [-9, 0, 9])),
        ("s", 10, DATA["s"]),
        ("ward", 10, DATA["ward"]),
        ("date", "MS", DATA["date"].dt.to_period("M").dt.start_time),
    ],
)
def test_bins_equal_a_groupby(along, bins, key):
    found = assess(DATA).bins(bins, along=along)
    expected = DATA.groupby(key, dropna=False, observed=True)[["y", "p"]].mean()
    np.testing.assert_allclose(found[["observed", "predicted"]], expected)
    assert found["n"].sum() == len(DATA)
    if along != "x":
        assert found["at"].dropna().tolist() == expected.index.dropna().tolist()
    cube = assess(xr.Dataset.from_dataframe(DATA)).bins(bins, along=along).calib.to_frame()
    for other in (cube, assess(dd.from_pandas(DATA, 3)).bins(bins, along=along).compute()):
        assert_same(
            other.drop(columns=["left", "right", "at"]),
            found.drop(columns=["left", "right", "at"]),
            check_dtype=False,
        )
        assert other["at"].isna().tolist() == found["at"].isna().tolist()


def test_the_expected_range_is_binomial():
    found = assess(DATA.assign(p=0.3)).bins(along="s")
    ends = stats.binom.ppf([[0.025], [0.975]], found["n"], 0.3)
    np.testing.assert_allclose(
        found[["expected_lower", "expected_upper"]].T * found["n"], ends, atol=0.6
    )


def test_a_line_equals_statsmodels():
    rows = DATA.dropna(subset="x")
    found, at = assess(DATA).curve("logistic", [-0.5, 0.7], along="x"), [[1, -0.5], [1, 0.7]]
    y, p = (sm.GLM(rows[x], sm.add_constant(rows["x"]), sm.families.Binomial()).fit() for x in "yp")
    assert found["observed"].tolist() == approx(y.predict(at))
    assert found["se"].tolist() == approx(y.get_prediction(at).se_mean, rel=1e-5)
    assert found["predicted"].tolist() == approx(p.predict(at))


def test_hosmer_lemeshow_over_levels():
    sums = DATA.eval("r = y - p").eval("v = p * (1 - p)").groupby("g")[["r", "v"]].sum()
    found, statistic = assess(DATA).tests(along="g").iloc[0], (sums["r"] ** 2 / sums["v"]).sum()
    assert found[["statistic", "p_value"]].tolist() == approx(
        [statistic, stats.chi2.sf(statistic, 3)]
    )


@pytest.mark.parametrize("along", ["x", "date", "ward", "s"])
def test_figures(along):
    cal = assess(DATA, by="r")
    assert cal.plot(along=along).axes.flat[0].get_xlabel() == along
    assert along in cal.plot.cumulative(along=along).axes.flat[0].get_xlabel()


def test_a_planted_fault_is_located_once():
    data, inside = planted(10_000, 8, 1.0, seed=0)
    found = assess(data).subgroups(FEATURES[:8])
    picked = data.eval(found["subgroup"][0])
    assert len(found) == 1
    assert (picked & inside).sum() > 0.5 * (picked | inside).sum()
    assert found["oe_ratio"][0] == approx(data["y"][picked].sum() / data["p"][picked].sum())
    assert found["lower"][0] > 1
    assert "searched" in assess(data).plot.subgroups(FEATURES[:8]).caption.get_text()


@pytest.mark.parametrize(("intercept", "slope"), [(0, 1), (0.5, 1), (0, 0.6)])
def test_a_fault_of_the_whole_is_one_row(intercept, slope):
    data, _ = planted(10_000, 6, 0, seed=1)
    cal = assess(data.assign(p=expit((logit(data["p"]) - intercept) / slope)))
    found = cal.subgroups(FEATURES[:6])
    assert len(found) == ((intercept, slope) != (0, 1))
    assert not found["subgroup"].str.contains("x").any()
    assert cal.plot.subgroups(FEATURES[:6]).caption is not None


@pytest.mark.parametrize("label", ['it\'s "A"', "$x$ `y` @z", None])
def test_conditions_are_valid_queries(label):
    data, inside = planted(6000, 2, 2.0, seed=2)
    data["the ward"] = pd.Series("B", data.index).mask(inside, label)
    found = assess(data).subgroups(["the ward"])
    assert data.query(found["subgroup"][0]).index.tolist() == data.index[inside].tolist()


@pytest.mark.parametrize("design", [*DESIGNS, *FURTHER_DESIGNS])
def test_every_role_on_every_container(design):
    data = simulated(3000, seed=2).eval("p = p ** (1 + 3 * (q > 0.4))")
    roles, features = (DESIGNS | FURTHER_DESIGNS)[design], ["day", "g", "q"]
    found = assess(data, **roles).subgroups(features)
    assert len(found)
    cube = assess(xr.Dataset.from_dataframe(data), **roles).subgroups(features).calib.to_frame()
    for other in (cube, assess(dd.from_pandas(data, 3), **roles).subgroups(features).compute()):
        assert_same(other, found, check_dtype=False)
    assert (np.diff(assess(data, **roles).subgroup_power(features)["odds_ratio"]) < 0).all()


def test_too_large_a_search_is_refused():
    with pytest.raises(CalibrationError, match="limit is 50,000,000"):
        assess(planted(10, 30, 0, 0)[0]).subgroups(FEATURES[:30], depth=3)


@pytest.mark.parametrize(
    "wrong",
    [
        lambda p: expit(4 * logit(p)),
        lambda p: expit(8 * logit(p)),
        lambda p: p / 50,
        lambda p: p + np.sin(25 * p) * p * (1 - p) / 2,
    ],
)
def test_a_gross_fault_of_the_whole_blames_no_feature(wrong):
    data, _ = planted(5000, 4, 0, seed=3)
    found = assess(data.assign(p=wrong(data["p"]))).subgroups(FEATURES[:4])
    assert found["subgroup"].str.contains("x").tolist() == [False]


@pytest.mark.parametrize(
    "values",
    [
        ["a", " "],
        ["a", "N/A"],
        [b"a", b"b"],
        ["1", "7"],
        ["01", "1"],
        pd.Categorical([3, 9]),
        [True, False],
        pd.date_range("2024-01-01", periods=2, tz="Asia/Tokyo"),
        pd.date_range("2024-01-01", periods=2).date,
        ["2024-01-01T00:00:00", "2024-03-01T00:00:00"],
        np.float32([0.1, 0.3]),
    ],
    ids=str,
)
def test_a_condition_gives_its_rows(values):
    data, inside = planted(6000, 2, 2.0, seed=2)
    data["v"] = pd.Series(values).take(inside.astype(int)).set_axis(data.index)
    found = assess(data).subgroups("v").iloc[0]
    assert len(data.query(found["subgroup"])) == found["n"] == inside.sum()


@pytest.mark.parametrize("frequency", ["ME", "W", "QS", "10D"])
def test_periods_are_those_of_pandas(frequency):
    data = DATA.assign(date=DATA["date"].dt.tz_localize("Asia/Tokyo"))
    found = assess(data).bins(frequency, along="date")
    sizes = DATA.resample(frequency, on="date").size()
    assert dict(zip(found["at"], found["n"], strict=True)) == sizes.to_dict()
    edges = [data["date"].min(), data["date"].median(), data["date"].max()]
    assert assess(data).bins(edges, along="date")["n"][0] == (data["date"] <= edges[1]).sum()
