"""Frames as they come: each gives the clean result, or an error that names the cause."""

import numpy as np
import pandas as pd
import pytest

import calibframe
from calibframe import CalibrationError, CalibrationWarning
from tests.helpers import assert_same, assess, simulated

DATA = simulated(240, seed=6, decimals=3)[["g", "c", "w", "p", "y", "q", "t"]]
ROLES = {"by": "g", "cluster": "c", "weights": "w"}
CLEAN = assess(DATA, **ROLES).summary()


def labelled(event, other):
    return DATA.assign(y=np.where(DATA["y"], event, other))


def with_values(column, *values, data=DATA):
    changed = data[column].to_numpy(dtype=object, copy=True)
    changed[: len(values)] = values
    return data.assign(**{column: pd.Series(changed).infer_objects()})


AS_CLEAN = {
    "bool": DATA.astype({"y": bool}),
    "nullable": DATA.convert_dtypes(),
    "pyarrow": DATA.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": DATA.astype("category"),
    "object": DATA.astype(object),
    "text": DATA.astype(str),
    "padded text": DATA.assign(
        p=" " + DATA["p"].astype(str), y=DATA["y"].astype(float).astype(str)
    ),
    "float clusters": DATA.astype({"c": float}),
    "huge cluster ids": DATA.assign(c=DATA["c"] + 2**62),
    "duplicate index": DATA.set_axis([0] * len(DATA)),
    "index levels": DATA.set_index(["g", "c"]),
    "yes and no": labelled(" Yes", "NO "),
    "true and false": labelled("TRUE", "false"),
    "blank rows": DATA.reindex(range(-2, 243)),
}


@pytest.mark.parametrize("data", AS_CLEAN.values(), ids=AS_CLEAN)
def test_as_clean(data):
    found = assess(data, **ROLES).summary()
    assert found["g"].tolist() == ["a", "b", "c"]
    assert_same(found.drop(columns="g"), CLEAN.drop(columns="g"))


def test_float32():
    assert_same(assess(DATA.astype({"p": "float32"}), **ROLES).summary(), CLEAN, rtol=1e-5)


@pytest.mark.parametrize(("event", "other"), [(2, 1), (1, -1), ("dead", "alive"), (0, 1)])
def test_other_labels_with_event(event, other):
    assert_same(assess(labelled(event, other), event=event, **ROLES).summary(), CLEAN)


def test_the_event_is_fixed_once_for_all_groups():
    data = pd.DataFrame({"g": [1, 1, 2, 2], "p": 0.5, "y": ["a", "a", "a", "b"]})
    assert assess(data, by="g", event="b").summary()["events"].tolist() == [0, 1]


@pytest.mark.parametrize("column", ["y", "p"])
@pytest.mark.parametrize("blank", [np.nan, None, pd.NA, "", " ", "NA", "n/a"])
def test_missing_rows_are_left_out_and_counted(column, blank):
    found = assess(with_values(column, blank, blank)).summary()
    assert_same(found, assess(DATA[2:]).summary().assign(n_missing=2))


def test_models_use_the_rows_complete_in_all():
    found = assess(with_values("q", np.nan), pred=["p", "q"]).summary()
    assert found[["n", "n_missing"]].to_numpy().tolist() == [[239, 1]] * 2


def test_a_missing_key_is_a_group_of_its_own_and_last():
    found = assess(with_values("g", None, "", " "), by="g").summary()
    assert found["g"].isna().tolist() == [False, False, False, True]
    assert found["n"].iloc[-1] == 3


def test_keys_keep_their_dtype_and_order():
    data = DATA.assign(
        g=pd.Categorical(DATA["g"], ["c", "unused", "a", "b"]),
        day=pd.Timestamp("2020-01-03") - pd.to_timedelta(DATA["c"] % 2, "D"),
    )
    found = assess(data, by=["g", "day"]).summary()
    assert found.dtypes[:2].tolist() == data.dtypes[["g", "day"]].tolist()
    assert found["n"].tolist() == data.groupby(["g", "day"], observed=True).size().tolist()


@pytest.mark.parametrize("label", ["A ", "a.", "\N{FULLWIDTH LATIN SMALL LETTER A}"])
def test_keys_that_look_alike_are_kept_apart_with_a_warning(label):
    with pytest.warns(CalibrationWarning, match=repr(label)):
        assert len(assess(with_values("g", label), by="g").summary()) == 4


def test_rounding_beyond_0_and_1():
    found = assess(with_values("p", 1 + 2e-16, -1e-17, data=with_values("y", 1, 0))).summary()
    assert found["n_boundary"].item() == 2


ERRORS = {
    "1 and 2": (labelled(2, 1), {}, "'y'.*event=2"),
    "words": (labelled("dead", "alive"), {}, "'alive' \\(1.. rows\\).*event="),
    "three labels": (with_values("y", 9), {}, "9 \\(1 row\\).*at most two"),
    "no such event": (labelled("a", "b"), {"event": "c"}, "matches neither"),
    "swapped": (DATA, {"outcome": "p", "pred": "y"}, "swapped"),
    "missing cluster": (with_values("c", None), {"cluster": "c"}, "'c'.*missing in 1 row"),
    "missing weight": (with_values("w", None), {"weights": "w"}, "'w'.*missing in 1 row"),
    "negative weight": (with_values("w", -1), {"weights": "w"}, "negative.*-1"),
    "infinite weight": (with_values("w", np.inf), {"weights": "w"}, "infinite"),
    "too many events": (DATA.assign(y=3, c=2), {"trials": "c"}, "more events than trials"),
    "fractional trials": (DATA, {"trials": "w"}, "whole numbers"),
    "percentages": (DATA.assign(p=100 * DATA["p"]), {}, "divide the column by 100"),
    "percent signs": (with_values("p", "12%"), {}, "'12%'.*percentages"),
    "logits": (DATA.assign(p=np.log(DATA["p"])), {}, "logits"),
    "codes": (with_values("p", -99, -99), {}, "2 rows.*codes for missing"),
    "decimal commas": (with_values("p", "0,25"), {}, "decimal=','"),
    "unknown column": (
        DATA.rename(columns={"p": "risk"}),
        {"pred": "Risk "},
        "Did you mean 'risk'",
    ),
    "duplicated column": (DATA.rename(columns={"q": "p"}), {}, "2 columns are named 'p'"),
    "key like a result": (DATA.rename(columns={"g": "n"}), {"by": "n"}, "rename"),
    "too few values": (DATA, {"pred": DATA["p"].to_numpy()[1:]}, "values, and there are"),
    "unknown role": (DATA, {"clusters": "c"}, "Did you mean 'cluster'"),
    "no horizon": (DATA, {"time": "t"}, "needs horizon="),
    "no time": (DATA, {"horizon": 2}, "need time="),
    "negative time": (with_values("t", -1), {"time": "t", "horizon": 2}, "'t'.*negative"),
    "dates for times": (
        DATA.assign(t=pd.Timestamp("2020")),
        {"time": "t", "horizon": 2},
        "Subtract the start",
    ),
    "confidence in percent": (DATA, {"confidence": 95}, "confidence=95"),
    "unknown vcov": (DATA, {"vcov": "robust"}, "'sandwich'"),
    "dim on a frame": (DATA, {"dim": "t"}, "by="),
}


@pytest.mark.parametrize(("data", "roles", "message"), ERRORS.values(), ids=ERRORS)
def test_ambiguous_input_is_refused(data, roles, message):
    with pytest.raises(CalibrationError, match=message):
        assess(data, **roles).summary()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cal: cal.bins(10**9), "limit is 100,000"),
        (lambda cal: cal.bins([0.2, 0.5]), "from 0 to 1"),
        (lambda cal: cal.bins(strategy="quantiles"), "Did you mean 'quantile'"),
        (lambda cal: cal.metrics("slop"), "Did you mean 'slope'"),
        (lambda cal: cal.metrics(n_boot=10**9), "limit"),
        (lambda cal: cal.curve(at=[10, 20]), "probabilities"),
        (lambda cal: cal.curve(bandwidth=0.1), "'kernel'"),
        (lambda cal: cal.net_benefit([1]), "below 1"),
        (lambda cal: cal.tests("bh"), "adjust"),
        (lambda cal: cal.brier(bins=5), "binned"),
        (lambda cal: cal(by=["w", "c"], pred=["p", "q", "y"]).bins(100_000), "limit is 50,000,000"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(CalibrationError, match=message):
        call(assess(DATA))


def test_the_accessor_lists_its_methods_and_asks_for_roles():
    assert {"bins", "summary", "plot"} <= set(dir(DATA.calib))
    for method in (DATA.calib.bins, DATA.calib.plot.forest):
        with pytest.raises(CalibrationError, match=r"data\.calib\(outcome="):
            method()


def test_other_containers_are_refused():
    with pytest.raises(CalibrationError, match="dict"):
        calibframe.assess({"y": [1]}, outcome="y", pred="p")


def test_repr():
    cal = assess(with_values("y", None).rename(columns={"g": "<g>"}), by="<g>")
    assert f"239 rows, {DATA['y'][1:].sum()} events, 3 groups, 1 left out" in repr(cal)
    assert "&lt;g&gt;" in cal._repr_html_()
