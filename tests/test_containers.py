"""Arrays, functions, groupers, polars, Arrow, DuckDB and scikit-learn give the pandas answer."""

import datetime
import subprocess
import sys

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from pytest import approx
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.model_selection import cross_validate

import calibframe.polars
from calibframe import CalibrationError
from calibframe.data.results import as_frame
from tests.helpers import METHODS, ROLES, assert_same, assess, simulated
from tests.test_contract import ALL

DATA = simulated(500, decimals=2).assign(
    date=lambda d: pd.Timestamp("2024-01-01") + pd.to_timedelta(d["day"], "D"),
    days=lambda d: pd.to_timedelta((10 * d["t"]).round(), "D"),
    y=lambda d: d["y"].astype("Int64").mask(d.index == 5),
    q=lambda d: d["q"].mask(d.index == 7),
    score=lambda d: logit(d["p"]),
)
POLARS = pl.from_pandas(DATA).with_columns(
    pl.col("p").cast(pl.Decimal(4, 2)),
    pl.col("g").cast(pl.Enum(["a", "b", "c", "unused"])),
    pl.col("site").cast(pl.String).cast(pl.Categorical),
    pl.col("date").cast(pl.Date),
    pl.col("q").fill_null(np.nan),
)
ARROW = POLARS.with_columns(pl.col("g", "site").cast(pl.String)).to_arrow()
CONTAINERS = {
    "polars": (lambda: POLARS, pl.DataFrame),
    "lazy": (POLARS.lazy, pl.DataFrame),
    "arrow": (lambda: ARROW, pa.Table),
    "duckdb": (lambda: duckdb.from_arrow(ARROW), pd.DataFrame),
}
every_container = pytest.mark.parametrize(("make", "kind"), CONTAINERS.values(), ids=CONTAINERS)


def assert_alike(found, expected):
    found = as_frame(found)
    assert_same(found.astype(expected.dtypes.to_dict()), expected)


@every_container
@pytest.mark.parametrize("name", ALL)
def test_every_method(name, make, kind):
    roles = {"outcome": "y", "pred": "p", "by": "g", "cluster": "site"}
    found = ALL[name](calibframe.assess(make(), **roles))
    assert isinstance(found, kind)
    assert_alike(found, ALL[name](DATA.calib(**roles)))


@every_container
def test_dates_durations_transform_plots_and_pooling(make, kind):
    roles = {"outcome": "state", "pred": "p", "time": "days", "competing": 2, "serial": "date"}
    cal, usual = (
        calibframe.assess(x, horizon=datetime.timedelta(30), **roles) for x in (make(), DATA)
    )
    assert_alike(cal.bins("MS", along="date"), usual.bins("MS", along="date"))
    assert_alike(cal.subgroups(["g", "date"]), usual.subgroups(["g", "date"]))
    cal = calibframe.assess(make(), outcome="y", pred="p", by="g")
    mended = cal.fit_recalibration().transform(make(), in_sample=True)
    assert isinstance(mended, pl.LazyFrame if isinstance(make(), pl.LazyFrame) else kind)
    expected = assess(DATA, by="g").fit_recalibration().transform(DATA, in_sample=True)
    assert as_frame(mended)["p_recalibrated"].tolist() == approx(
        expected["p_recalibrated"].tolist()
    )
    assert_alike(
        calibframe.pool(cal.metrics(), "g"), calibframe.pool(assess(DATA, by="g").metrics(), "g")
    )
    assert calibframe.plot.reliability(cal.bins()).axes.size == cal.plot().axes.size == 3


def test_polars_keeps_the_types_of_keys():
    found = POLARS.calib(outcome="y", pred=pl.col("q") / 2, by=["g", "date"]).summary("citl")
    assert [found.schema[key] for key in ("g", "date")] == [POLARS.schema[x] for x in ("g", "date")]


@pytest.mark.parametrize("name", METHODS)
def test_values_alone(name):
    values = {"outcome": DATA["y"], "pred": DATA["p"].to_numpy(), "weights": DATA["w"].tolist()}
    if "along" not in name:
        found = calibframe.assess(**values, by=DATA["g"][::-1], cluster=POLARS["c"])
        assert_same(
            METHODS[name](found), METHODS[name](assess(DATA, weights="w", by="g", cluster="c"))
        )
    found = DATA.calib(**values | {"pred": lambda d: expit(d["score"]).round(2)})
    assert_same(METHODS[name](found), METHODS[name](assess(DATA, weights="w")))


def test_functions_and_mappings_on_every_container():
    pred = {"old": "q", "new": lambda d: d["q"] / 2}
    expected = assess(DATA.eval("old = q").eval("new = q / 2"), pred=["old", "new"]).summary()
    for data in (
        DATA,
        POLARS,
        dd.from_pandas(DATA, 2),
        xr.Dataset.from_dataframe(DATA[["y", "q"]].astype(float)),
    ):
        assert_alike(calibframe.assess(data, outcome="y", pred=pred).summary(), expected)


@pytest.mark.parametrize(
    "key", [pd.Grouper(key="date", freq="MS"), pd.qcut(DATA["p"], 4), pd.qcut(DATA["w"], 3)]
)
def test_what_groupby_takes(key):
    cal = assess(DATA, by=key)
    expected = DATA.dropna(subset="y").groupby(key, observed=True)["p"].mean()
    found = cal.summary().set_index(expected.index.name)["predicted"]
    assert found.to_dict() == approx(expected.to_dict())
    assert found.index.tolist() == expected.index.tolist()
    assert cal.plot.forest("citl").axes.size == 1


def test_seasons():
    grid = calibframe.datasets.simulate_grid(200, 2, 2)
    found = grid.calib(outcome="rain", pred="chance", by="time.season").summary()
    assert found["predicted"].values == approx(
        grid["chance"].where(grid["rain"].notnull()).groupby("time.season").mean(...).values
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda y, p: calibframe.assess(y, p), r"assess\(outcome=y, pred=p\)"),
        (lambda y, p: calibframe.assess(outcome=y, pred=p[1:].to_numpy()), "499 values"),
        (lambda y, p: calibframe.assess(outcome=y, pred=p[1:]), "labels do not match"),
        (lambda y, p: calibframe.assess(outcome=y, pred=np.c_[1 - p, p]), r"\[:, 1\]"),
        (lambda y, p: calibframe.assess(outcome="y", pred="p"), "Give the data"),
    ],
)
def test_mistakes_get_advice(call, message):
    with pytest.raises(CalibrationError, match=message):
        call(DATA["y"], DATA["p"])


def test_scorers_equal_scikit_learns():
    rows = DATA.dropna(subset="y")
    scoring = {name: calibframe.scorer(name) for name in ("brier", "auc", "slope")}
    y = rows["y"].map({0: "alive", 1: "dead"})
    found = cross_validate(
        LogisticRegression(), rows[["score"]], y, scoring=scoring | {"theirs": "roc_auc"}
    )
    assert found["test_auc"] == approx(found["test_theirs"])
    model = LogisticRegression(C=np.inf, tol=1e-10).fit(rows[["score"]], y)
    assert scoring["slope"](model, rows[["score"]], y) == approx(0, abs=1e-5)
    errors = (model.predict_proba(rows[["score"]])[:, 1] - rows["y"]) ** 2
    with config_context(enable_metadata_routing=True):
        weighted = scoring["brier"].set_score_request(sample_weight=True)
        assert weighted(model, rows[["score"]], y, sample_weight=rows["w"]) == approx(
            -np.average(errors, weights=rows["w"])
        )


def test_pandas_users_import_none_of_them():
    code = (
        "import sys, calibframe; calibframe.assess(outcome=[0, 1], pred=[0.2, 0.6]).summary(); "
        "print(*sys.modules)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"narwhals", "polars", "duckdb", "sklearn"} & set(loaded.stdout.split())


def test_weights_reach_scorers_and_a_fold_may_have_one_class():
    rows = DATA.dropna(subset="y")
    X, y, w = rows[["score"]], rows["y"].astype(int) + 1, rows["w"]
    with config_context(enable_metadata_routing=True):
        ours, theirs = calibframe.scorer("auc"), get_scorer("roc_auc")
        scoring = {
            k: x.set_score_request(sample_weight=True) for k, x in (("a", ours), ("b", theirs))
        }
        model = LogisticRegression().set_fit_request(sample_weight=True)
        found = cross_validate(model, X, y, scoring=scoring, params={"sample_weight": w})
    assert found["test_a"] == approx(found["test_b"])
    p = model.fit(X, y).predict_proba(X[y == 1])[:, 1]
    assert calibframe.scorer("brier")(model, X[y == 1], y[y == 1]) == approx(-np.mean(p**2))


def test_arrays_go_by_the_position_of_labelled_values():
    rows = DATA.sample(frac=1, random_state=0)
    y = rows["y"].to_numpy(float, na_value=np.nan)
    expected = assess(rows, pred=["p"], by="g").summary()
    for pred in (rows[["p"]], [rows["p"]], {"p": rows["p"].to_numpy()}):
        assert_same(calibframe.assess(outcome=y, pred=pred, by=rows["g"]).summary(), expected)
    with pytest.raises(CalibrationError, match="by position"):
        assess(POLARS, pred=rows["p"])


def test_masked_values_are_missing():
    y, p = (np.ma.masked_array(DATA[x].fillna(0), DATA["s"] == i) for i, x in enumerate("yp"))
    found = calibframe.assess(outcome=y, pred=p).summary().iloc[0]
    assert (found["n"], found["n_missing"]) == ((DATA["s"] == 2).sum(), (DATA["s"] != 2).sum())


def test_a_model_can_be_replaced():
    cal = assess(DATA, pred={"a": DATA["q"], 0: "q"})(pred={"a": DATA["p"], 0: "a"})
    assert cal.summary()["predicted"].tolist() == approx(
        assess(DATA, pred=["p", "q"]).summary()["predicted"].tolist()
    )


def test_an_arrow_key_of_nulls_is_one_missing_group():
    table = pa.table({"y": DATA["y"], "p": DATA["p"], "g": [None] * len(DATA)})
    assert calibframe.assess(table, **ROLES, by="g").summary().select(["g", "n"]).to_pylist() == [
        {"g": None, "n": len(DATA[["y", "p"]].dropna())}
    ]


def test_a_function_may_pick_a_column_of_duckdb():
    plain = DATA[["y", "p"]]
    found = calibframe.assess(duckdb.from_df(plain), outcome="y", pred=lambda x: x["p"]).summary()
    assert_same(found, assess(plain).summary())
