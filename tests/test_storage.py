"""Saved recalibrations: they hold the maps alone, keep every key, and open in later releases."""

import datetime
import decimal
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from calibframe import CalibrationError, Recalibration
from tests.helpers import assess, simulated

TRAIN, NEW = simulated(1200, seed=9), simulated(150, seed=10)
STORED = {
    version: json.loads(
        (Path(__file__).parent / f"stored/recalibration_v{version}.json").read_text()
    )
    for version in (1, 2)
}
every_method = pytest.mark.parametrize("method", ["intercept", "logistic", "isotonic", "spline"])
DAYS = pd.to_datetime(["2020-01-01", "2020-06-01", "2021-01-01"])

KEYS = {
    "text": ["a", "b", None],
    "floats": [0.1, np.nextafter(0.1, 1), np.inf],
    "float32": np.array([0.1, 0.2, 0.3], dtype=np.float32),
    "huge": np.array([2**53, 2**53 + 1, 2**62 + 2**53]),
    "huge, nullable": pd.array([2**53, 2**53 + 1, None], dtype="Int64"),
    "unsigned": np.array([1, 2**63 + 1, 2**62 + 1], dtype=np.uint64),
    "mixed": np.array([1, "1", None], dtype=object),
    "date beside text": np.array([datetime.date(2020, 1, 1), "2020-01-01", (1, 2)], dtype=object),
    "days": DAYS,
    "zone": DAYS.tz_localize("Europe/Berlin"),
    "dateutil": DAYS.tz_localize("dateutil/Europe/Berlin"),
    "offset": DAYS.tz_localize(datetime.timezone(datetime.timedelta(hours=2))),
    "durations": DAYS - DAYS[0],
    "periods": DAYS.to_period("M"),
    "intervals": pd.cut([0, 1, 2], 3),
    "booleans": pd.array([True, False, None]),
    "decimals": [decimal.Decimal(each) for each in ("0.1", "1.5", "2")],
    "bytes": np.array([b"a", b"b", b"c"], dtype=object),
    "arrow": pd.array([1, 2, None], dtype="int64[pyarrow]"),
}


def keyed(data, labels):
    return data.assign(g=pd.Series(labels).take(data["c"] % 3).set_axis(data.index))


def through_json(fitted):
    return Recalibration.from_dict(json.loads(json.dumps(fitted.to_dict(), allow_nan=False)))


@pytest.mark.parametrize("save", [lambda each: json.dumps(each.to_dict()), pickle.dumps])
def test_the_saved_size_does_not_depend_on_the_rows(save):
    few, many = (save(assess(simulated(n), by="g").fit_recalibration()) for n in (300, 30_000))
    # Only the digits of six coefficients may differ.
    assert len(few) == approx(len(many), abs=12)
    assert len(many) < 800


def test_a_pickle_transforms_alike():
    fitted = assess(TRAIN.rename(columns={"p": 0.5}), pred=0.5, by="g").fit_recalibration("spline")
    new = NEW.rename(columns={"p": 0.5})
    assert pickle.loads(pickle.dumps(fitted)).transform(new).equals(fitted.transform(new))


@every_method
def test_round_trip_through_strict_json(method):
    fitted = assess(TRAIN, by="g", pred=["p", "q"], clip=1e-3).fit_recalibration(method)
    assert through_json(fitted) == fitted
    pd.testing.assert_frame_equal(through_json(fitted).params, fitted.params)
    assert through_json(fitted).transform(NEW).equals(fitted.transform(NEW))


@pytest.mark.filterwarnings("ignore:.*labels that differ only")
@pytest.mark.parametrize("labels", KEYS.values(), ids=KEYS)
def test_every_key_survives_and_stays_distinct(labels):
    expected = assess(keyed(TRAIN, [0, 1, 2]), by="g").fit_recalibration()
    expected = expected.transform(keyed(NEW, [0, 1, 2]))["p_recalibrated"].tolist()
    fitted = assess(keyed(TRAIN, labels), by="g").fit_recalibration()
    for each in (fitted, through_json(fitted)):
        assert each == fitted
        assert each.transform(keyed(NEW, labels))["p_recalibrated"].tolist() == approx(expected)


@pytest.mark.parametrize(
    ("fitted_on", "given"),
    [
        (KEYS["float32"], [0.1, 0.2, 0.3]),
        ([0.1, 0.2, 0.3], KEYS["float32"]),
        (KEYS["float32"], KEYS["float32"].astype(float)),
        ([1, 2, 3], [1.0, 2.0, 3.0]),
        (KEYS["zone"], KEYS["zone"].tz_convert("Asia/Tokyo")),
        (DAYS, DAYS.date),
    ],
)
def test_keys_match_across_types(fitted_on, given):
    fitted = through_json(assess(keyed(TRAIN, fitted_on), by="g").fit_recalibration())
    found, expected = (fitted.transform(keyed(NEW, each)) for each in (given, fitted_on))
    assert found["p_recalibrated"].equals(expected["p_recalibrated"])


def test_a_near_key_is_no_match():
    fitted = assess(keyed(TRAIN, [0.1, 0.2, 0.3]), by=["g"]).fit_recalibration()
    with pytest.raises(CalibrationError, match="not in the fitted data"):
        fitted.transform(keyed(NEW, [0.1, 0.2, 0.300000001]))


@every_method
@pytest.mark.parametrize("version", STORED)
def test_the_stored_samples_open(method, version):
    restored = Recalibration.from_dict(STORED[version][method]["stored"])
    found = restored.transform(pd.DataFrame(STORED[version]["rows"]))["p_recalibrated"]
    assert found.tolist() == approx(STORED[version][method]["recalibrated"], rel=1e-12)
    assert "fitted_on" not in restored.to_dict()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("dateutil", "datetime64[ns, tzfile('/usr/share/zoneinfo/Europe/Berlin')]"),
        ("zone", "category"),
        ("days", "datetime64[ns]"),
        ("durations", "timedelta64[ns]"),
        ("periods", "label"),
        ("intervals", "category"),
        ("bytes", "label"),
    ],
)
def test_version_1_held_other_keys_as_text(name, dtype):
    fitted = assess(keyed(TRAIN, KEYS[name]), by="g").fit_recalibration()
    old = fitted.to_dict() | {"version": 1, "by": [{"name": "g", "dtype": dtype}]}
    for entry, label in zip(old["maps"], KEYS[name], strict=True):
        entry["key"] = [str(label)]
    new = keyed(NEW, KEYS[name])
    assert Recalibration.from_dict(old).transform(new).equals(fitted.transform(new))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "Upgrade"),
        ({"format": "other"}, "not a stored recalibration"),
        ({"method": "spline"}, "damaged"),
        ({"maps": [{"key": ["a"]}]}, "damaged"),
        ({"maps": STORED[1]["logistic"]["stored"]["maps"] * 2}, "listed twice"),
    ],
)
def test_damaged_or_newer_input(change, message):
    with pytest.raises(CalibrationError, match=message):
        Recalibration.from_dict(STORED[1]["logistic"]["stored"] | change)
