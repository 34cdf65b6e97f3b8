"""A small real table, saved and typed in the ways that people do, into every method."""

import io

import numpy as np
import pandas as pd
import pytest

import calibframe
from calibframe import CalibrationError
from tests.helpers import METHODS, assert_same

REAL = calibframe.datasets.load_rand_hie().sample(300, random_state=0, ignore_index=True)
REAL = REAL[["plan", "visited", "risk"]].astype({"plan": str}).round(4)
REAL.loc[[5, 9], "risk"] = np.nan
ROLES = {"outcome": "visited", "pred": "risk", "by": "plan"}
EVERY_METHOD = {name: each for name, each in METHODS.items() if "along" not in name} | {
    "along": lambda cal: cal.bins(along="risk"),
    "compare": lambda cal: cal.compare("plan"),
    "pool": lambda cal: cal.pool("plan"),
    "pool_curve": lambda cal: cal.pool_curve("plan"),
    "recalibration": lambda cal: cal.fit_recalibration().params,
}


def via_csv(data=REAL, edit=lambda text: text, reading=None, **saving):
    return pd.read_csv(io.StringIO(edit(data.to_csv(index=False, **saving))), **(reading or {}))


def via_excel(data=REAL, **saving):
    buffer = io.BytesIO()
    data.to_excel(buffer, index=False, **saving)
    return pd.read_excel(buffer)


def typed():
    spellings = np.array([["no", "No ", " NO", "false"], ["yes", " Yes", "YES ", "TRUE"]])
    return REAL.assign(visited=spellings[REAL["visited"], REAL.index % 4])


def with_blank_rows():
    return REAL.set_axis(2 * REAL.index).reindex(range(604))


def in_percent():
    return REAL.assign(risk=(100 * REAL["risk"]).map("{:.2f}%".format, na_action="ignore"))


HARMLESS = {
    "semicolons, declared": via_csv(sep=";", decimal=",", reading={"sep": ";", "decimal": ","}),
    "typed outcomes": via_csv(typed()),
    "all as text": via_csv(reading={"dtype": str, "keep_default_na": False}),
    "blank rows": via_csv(with_blank_rows()),
    **{f"missing as {each!r}": via_csv(na_rep=each) for each in ("NA", " na ", ".", "#N/A", " ")},
    "excel": via_excel(),
    "excel, typed": via_excel(typed(), na_rep="n/a "),
    "excel, blank rows": via_excel(with_blank_rows()),
}
AMBIGUOUS = {
    "semicolons": (via_csv(sep=";"), "sep=';'"),
    "semicolons and commas": (via_csv(REAL.fillna(0.5), sep=";", decimal=","), "sep=';'"),
    "decimal commas": (via_csv(sep=";", decimal=",", reading={"sep": ";"}), "decimal=','"),
    "title": (via_csv(edit=lambda text: "Validation data,,\n" + text), "skiprows="),
    "header case": (via_csv(REAL.rename(columns=str.title)), "Did you mean 'Visited'"),
    "header spaces": (via_csv(REAL.add_suffix(" ")), "Did you mean 'visited '"),
    "percent signs": (via_csv(in_percent()), "percentages"),
    "missing as -99": (via_csv(na_rep="-99"), "codes for missing"),
    "missing as a word": (via_csv(na_rep="unknown"), "'unknown'.*na_values="),
    "excel, title": (via_excel(startrow=2), "skiprows="),
    "excel, percent signs": (via_excel(in_percent()), "percentages"),
}


@pytest.mark.parametrize("method", EVERY_METHOD.values(), ids=EVERY_METHOD)
def test_harmless_habits_give_the_clean_result(method):
    clean = method(REAL.calib(**ROLES))
    for data in HARMLESS.values():
        assert_same(method(data.calib(**ROLES)), clean)


@pytest.mark.parametrize(("data", "message"), AMBIGUOUS.values(), ids=AMBIGUOUS)
def test_ambiguous_files_are_refused_before_any_method(data, message):
    with pytest.raises(CalibrationError, match=message):
        data.calib(**ROLES)
