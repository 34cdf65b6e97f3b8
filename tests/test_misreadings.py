"""Layouts and spellings that could be misread: each gives the right value, or is refused."""

import datetime
import decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pytest import approx

import calibframe
from calibframe import CalibrationError
from tests.helpers import assert_same, assess, simulated, term

FREQUENCIES = pd.DataFrame({"p": [0.2, 0.2, 0.6, 0.6], "y": [1, 0, 1, 0], "n_": [20, 80, 60, 40]})
DATA = simulated(300, seed=3, decimals=2)
FOLLOW_UP = {"outcome": "state", "time": "t", "horizon": 3, "competing": 2}
CONTAINERS = {
    "pandas": lambda data, **roles: assess(data, **roles).metrics("observed"),
    "dask": lambda data, **roles: (
        assess(dd.from_pandas(data, 2), **roles).metrics("observed").compute()
    ),
    "xarray": lambda data, **roles: (
        assess(data.to_xarray().chunk(), **roles).metrics("observed").calib.to_frame()
    ),
}
every_container = pytest.mark.parametrize("observed", CONTAINERS.values(), ids=CONTAINERS)


@every_container
@pytest.mark.parametrize(
    ("labels", "event"),
    [([False, True], None), (["no", "yes"], None), ([0, 1], 1), (["a", "b"], "b")],
)
def test_a_frequency_table(observed, labels, event):
    data = FREQUENCIES.assign(y=np.array(labels)[FREQUENCIES["y"]])
    found = observed(data, trials="n_", event=event).iloc[0]
    assert found[["estimate", "n", "events"]].tolist() == approx([0.4, 200, 80])


@every_container
@pytest.mark.parametrize(
    "table",
    [
        FREQUENCIES,
        FREQUENCIES.assign(p=[0.002, 0.002, 0.01, 0.01], n_=[11, 4989, 19, 1981]),
        simulated(1500, decimals=3).groupby(["p", "y"]).size().reset_index(name="n_"),
    ],
    ids=["small", "rare", "fine"],
)
def test_counts_that_are_not_credible_are_refused(observed, table):
    with pytest.raises(CalibrationError, match=r"frequency table, add event=1"):
        observed(table, trials="n_")


@pytest.mark.parametrize("size", [[3], [3, 6], [3, 3, 4]])
@pytest.mark.parametrize("p", [0.1, 0.5])
def test_small_cohorts_with_at_most_one_event(size, p):
    table = pd.DataFrame({"p": p, "y": [0, 1, 1] * 8, "n_": np.resize(size, 24)})
    assert assess(table, trials="n_").summary()["observed"].item() == 16 / table["n_"].sum()


@every_container
@pytest.mark.parametrize(
    ("y", "roles", "message"),
    [
        ([0, 1, 0, 0], {"competing": "died"}, "not a column"),
        (["no", "flu", "no", "no"], {"event": "flu", "competing": "died"}, "not a column"),
        ([0, 1, 0, 0], {"competing": "death"}, "none of them"),
        (["death", "flu", "flu", "flu"], {"event": "flu", "competing": "deaths"}, "mean 'death'"),
        ([0, 0, 0, 0], {"event": "died"}, "not a column"),
    ],
)
def test_a_label_that_cannot_occur_is_refused(observed, y, roles, message):
    data = pd.DataFrame({"t": [1, 2, 6, 6], "y": y, "died": [1, 0, 0, 0], "p": 0.3})
    with pytest.raises(CalibrationError, match=message):
        observed(data, time="t", horizon=5, **roles)


def test_a_competing_label_need_not_occur_and_the_mend_works():
    data = pd.DataFrame({"t": [1, 2, 6, 6], "y": [0, 1, 0, 0], "died": [1, 0, 0, 0], "p": 0.3})
    for y, expected in ((data["y"], 1 / 3), (data["y"].mask(data["died"] == 1, 2), 0.25)):
        cal = assess(data.assign(y=y), time="t", horizon=5, competing=2)
        assert cal.summary()["observed"].item() == approx(expected)


@every_container
@pytest.mark.parametrize("without", [0, 1])
def test_times_that_are_missing_for_one_outcome_are_refused(observed, without):
    data = pd.DataFrame({"y": [1] * 4 + [0] * 4, "p": 0.5, "t": [1.0, 2, 3, 6] * 2})
    with pytest.raises(CalibrationError, match=r"'t'.*last seen"):
        observed(data.assign(t=data["t"].mask(data["y"] == without)), time="t", horizon=5)


def test_a_few_missing_times_are_left_out():
    found = assess(DATA.assign(t=DATA["t"].mask(DATA.index < 9)), **FOLLOW_UP).summary()
    assert_same(found, assess(DATA[9:], **FOLLOW_UP).summary().assign(n_missing=9))


def test_blanks_for_non_events_are_refused():
    with pytest.raises(CalibrationError, match=r"fillna\(0\)"):
        assess(DATA.assign(y=DATA["y"].replace(0, np.nan)))


EXACT = np.arange(1, 10) / 10
NEARLY = {
    "product": np.arange(10, 91, 10) * 0.01,
    "complement": 1 - EXACT[::-1],
    "above": np.nextafter(EXACT, 1),
    "below": np.nextafter(EXACT, 0),
    "float32": np.arange(1, 10, dtype=np.float32) * np.float32(0.1),
}


@pytest.mark.parametrize("p", NEARLY.values(), ids=NEARLY)
def test_a_last_bit_moves_no_row_across_a_cut_off(p):
    cal, exact = (assess(pd.DataFrame({"p": each, "y": [0, 1, 0] * 3})) for each in (p, EXACT))
    assert cal.bins(10, "uniform")["n"].tolist() == [1] * 9 + [0]
    for method in (
        lambda each: each.net_benefit(EXACT)[["estimate"]],
        lambda each: each.distribution(8)[["n"]],
        lambda each: each.curve("logistic", at=[0.1, 0.9])[["status", "n"]],
    ):
        assert_same(method(cal), method(exact))


def test_predictions_that_differ_by_rounding_share_a_bin():
    data = pd.DataFrame({"p": [*EXACT, *NEARLY["complement"]], "y": [0, 1] * 9})
    assert assess(data).bins(strategy="unique")["n"].tolist() == [2] * 9
    assert assess(data).bins(2)["n"].tolist() == [10, 8]


@pytest.mark.parametrize("towards", [0, 9])
def test_a_last_bit_moves_no_time_across_the_horizon(towards):
    nearly = DATA.assign(t=np.where(DATA["t"] == 3, np.nextafter(3, towards), DATA["t"]))
    assert (DATA["t"] == 3).any()
    assert_same(assess(nearly, **FOLLOW_UP).summary(), assess(DATA, **FOLLOW_UP).summary())


@pytest.mark.parametrize(
    "column",
    [
        pd.arrays.FloatingArray(np.r_[np.nan, DATA["c"][1:]], np.zeros(300, bool)),
        pd.arrays.ArrowExtensionArray(pa.array(np.r_[np.nan, DATA["c"][1:]])),
    ],
    ids=["nullable", "arrow"],
)
def test_an_unmasked_nan_is_missing(column):
    with pytest.raises(CalibrationError, match=r"'c'.*missing in 1 row"):
        assess(DATA.assign(c=column), cluster="c")
    assert assess(DATA.assign(c=column), by="c").summary()["n"].iloc[-1] == 1


def arrow(kind):
    return lambda values: pd.arrays.ArrowExtensionArray(pa.array(values).cast(kind))


#: Types that can hold any number, and then those that can hold small whole ones.
NUMBERS = {
    "Float64": lambda values: values.astype("Float64"),
    "object": lambda values: values.astype(object),
    "string": lambda values: values.astype("string"),
    "bytes": lambda values: values.map(lambda each: str(each).encode()),
    "category": lambda values: values.astype("category"),
    "decimal": lambda values: values.map(lambda each: decimal.Decimal(str(each))),
    "sparse": lambda values: values.astype(pd.SparseDtype(float, 0)),
    "longdouble": lambda values: values.astype(np.longdouble),
    "big-endian": lambda values: values.to_numpy(">f8"),
    "xport": lambda values: values.astype(float).replace(0, 16.0**-65),
    "arrow double": arrow(pa.float64()),
    "arrow text": arrow(pa.large_string()),
    "arrow decimal": arrow(pa.decimal128(38, 4)),
    "arrow dictionary": lambda values: pd.arrays.ArrowExtensionArray(
        pa.array(values).dictionary_encode()
    ),
}
WHOLE = {
    name: lambda values, name=name: values.astype(name)
    for name in (
        "int8",
        "uint8",
        "uint64",
        "Int16",
        "UInt64",
        "float16",
        "float32",
        "int8[pyarrow]",
    )
}
TABLE = DATA.assign(g=DATA["c"] % 3, w=DATA["c"] % 4, t=DATA["t"].round(), k=1 + DATA["c"] % 2)
EVERY_ROLE = {"by": "g", "cluster": "c", "weights": "w"}


@pytest.mark.parametrize("roles", [FOLLOW_UP, {"trials": "k"}], ids=["time", "trials"])
@pytest.mark.parametrize("kind", NUMBERS | WHOLE)
def test_every_type_in_every_role(kind, roles):
    names = ["g", "c", "w", "y", "state", "t", "k", *["p"] * (kind in NUMBERS)]
    table = TABLE.assign(y=TABLE["y"] * TABLE["k"])
    typed = table.assign(**{name: (NUMBERS | WHOLE)[kind](table[name]) for name in names})
    found, expected = (assess(each, **EVERY_ROLE, **roles).summary() for each in (typed, table))
    assert_same(found.drop(columns="g"), expected.drop(columns="g"))


@pytest.mark.parametrize("role", ["outcome", "pred", "by", "cluster", "weights", "trials", "time"])
@pytest.mark.parametrize(
    "cells",
    [
        [[0.4, 0.6]] * 300,
        list(np.full((300, 2), 0.5)),
        [{"p": 1}] * 300,
        pd.arrays.ArrowExtensionArray(pa.array([[0.4, 0.6]] * 300)),
    ],
    ids=["list", "array", "dict", "arrow"],
)
def test_several_values_in_a_cell_are_refused(role, cells):
    horizon = {"horizon": 1} if role == "time" else {}
    with pytest.raises(CalibrationError, match=r"'x' holds a list"):
        assess(DATA.assign(x=cells), **{role: "x"}, **horizon)


@pytest.mark.parametrize("role", ["outcome", "pred", "weights", "trials"])
@pytest.mark.parametrize(
    "value",
    [pd.Timestamp("2020"), pd.Timedelta(days=1), pd.Period("2020"), pd.Interval(0, 1), 1j],
    ids=lambda value: type(value).__name__,
)
def test_values_that_are_no_numbers_are_refused(role, value):
    with pytest.raises(CalibrationError, match="'x'"):
        assess(DATA.assign(x=value), **{role: "x"})


@pytest.mark.parametrize("kind", ["m8[ns]", "m8[s]", object, "category", "duration[ns][pyarrow]"])
@pytest.mark.parametrize(
    "horizon", [pd.Timedelta("3D"), datetime.timedelta(3), np.timedelta64(72, "h")]
)
def test_durations(kind, horizon):
    data = DATA.assign(t=pd.to_timedelta(DATA["t"], "D").dt.round("s").astype(kind))
    found = assess(data, **FOLLOW_UP | {"horizon": horizon}).summary()
    assert_same(found, assess(DATA, **FOLLOW_UP).summary())


def test_a_duration_needs_a_horizon_of_its_kind():
    for data, horizon in ((DATA.assign(t=pd.Timedelta("1D")), 3), (DATA, pd.Timedelta("3D"))):
        with pytest.raises(CalibrationError, match="both as numbers, or both as durations"):
            assess(data, **FOLLOW_UP | {"horizon": horizon})


@pytest.mark.parametrize(
    ("change", "wanted", "unwanted"),
    [
        ({"y": DATA["y"].mask(DATA.index < 5, 0.5)}, "a draw", "swapped"),
        ({"p": 3 + DATA["c"] % 6}, "points of a score", "100"),
        ({"y": np.where(DATA["y"], "Ja", "Nein")}, "event='ja' or event='nein'", "example"),
    ],
)
def test_the_advice_fits(change, wanted, unwanted):
    with pytest.raises(CalibrationError, match=wanted) as error:
        assess(DATA.assign(**change))
    assert unwanted not in str(error.value)


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ({"terms": "brier_score"}, "Did you mean 'brier'?"),
        ({"terms": "MCB"}, "Did you mean 'reliability'?"),
        ({"terms": "c-statistic"}, "Did you mean 'auc'?"),
        ({"terms": "eci"}, "is not offered."),
        ({"terms": "e95"}, "'."),
        ({"smooth": "loess"}, "its numbers differ."),
    ],
)
def test_no_name_poses_as_another(options, ending):
    with pytest.raises(CalibrationError) as error:
        assess(DATA).metrics(**options)
    assert str(error.value).endswith(ending)


def test_an_auc_of_one_event_says_what_it_lacks():
    found = assess(pd.DataFrame({"p": [0.1, 0.2, 0.3], "y": [0, 1, 0]})).metrics("auc")
    assert term(found, "auc", "status") == "too_few_subjects"


@pytest.mark.parametrize("name", ["threshold", "parameter", "share", "at", "bin", "left"])
@pytest.mark.parametrize("kind", ["reliability", "forest", "net_benefit", "cumulative"])
def test_a_key_named_like_another_tables_column(name, kind):
    cal = assess(DATA.rename(columns={"g": name}), by=name)
    try:
        grid = getattr(cal.plot, kind)()
    except CalibrationError as error:
        refusal = str(error)
    else:
        assert len(grid.axes.flat[0].get_yticks() if kind == "forest" else grid.col_names) == 3
        return
    assert f"The key {name!r} has the name of a result column" in refusal


def test_such_a_key_is_kept_in_pooling():
    data = DATA.assign(parameter=DATA["c"] % 2)
    found = calibframe.pool(assess(data, by=["parameter", "g"]).metrics("citl"), "g")
    assert found["parameter"].tolist() == [0, 1]
    with pytest.raises(CalibrationError, match="Rename it"):
        assess(data.assign(reference=1), by="reference")
