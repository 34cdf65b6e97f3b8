"""Strata, prevalence, serial and crossed dependence, repeats and censoring, in every method."""

import pandas as pd
import pytest

from tests.helpers import FURTHER_DESIGNS, METHODS, assert_same, assess, simulated
from tests.test_contract import ACROSS_GROUPS, through_labels, through_partitions
from tests.test_degenerate import assert_sound, degenerate_groups

DATA = simulated(700, seed=4, decimals=2)
every_design = pytest.mark.parametrize("roles", FURTHER_DESIGNS.values(), ids=FURTHER_DESIGNS)
ALL = METHODS | {name: each for name, each in ACROSS_GROUPS.items() if "compare" in name}


@every_design
@pytest.mark.parametrize("name", ALL)
def test_containers_row_order_and_names_change_nothing(name, roles):
    expected = ALL[name](assess(DATA, by="g", **roles))
    assert_sound(expected)
    assert_same(through_labels(DATA, roles, ALL[name]), expected)
    renamed = DATA.assign(c=99 - DATA["c"], k=DATA["k"] * 7)
    renamed = renamed.assign(s=DATA["s"].map("zyx".__getitem__)) if "strata" in roles else renamed
    if name != "check" or "repeat" not in roles:
        assert_same(through_partitions(renamed, roles, ALL[name]), expected, check_dtype=False)


@pytest.mark.filterwarnings("error", "ignore::calibframe.CalibrationWarning")
@every_design
@pytest.mark.parametrize("name", METHODS)
def test_degenerate_groups_are_sound_or_have_a_status(name, roles):
    data = degenerate_groups(list(METHODS).index(name), 25)
    data = data.eval("s = c % 2").eval("k = index % 4").eval("day = index").eval("r = index % 2")
    table = METHODS[name](assess(data.assign(q=data["w"]), by="g", **roles))
    assert_sound(table)
    assert name == "check" or table["g"].nunique() == data["g"].nunique()


@pytest.mark.parametrize("design", [each for each in FURTHER_DESIGNS if "strat" not in each])
@pytest.mark.parametrize("name", ["metrics", "bins", "spline", "tests", "net_benefit"])
def test_grouped_equals_group_by_group(name, design):
    roles = FURTHER_DESIGNS[design]
    apart = [METHODS[name](assess(rows, by="g", **roles)) for _, rows in DATA.groupby("g")]
    assert_same(METHODS[name](assess(DATA, by="g", **roles)), pd.concat(apart))


@every_design
def test_no_rows_figures_and_the_report(roles, tmp_path):
    assert assess(DATA[:0], **roles).summary()["status"].tolist() == ["empty"]
    assert assess(DATA[:0], by="g", **roles).bins().empty
    page = (
        assess(DATA, pred=["p", "q"], **roles).report(tmp_path / "report.html").read_text("utf-8")
    )
    words = {
        "strata": "within strata of",
        "prevalence": "to the prevalence 0.1",
        "serial": "blocks of consecutive",
        "crossed": "crossed with",
        "repeat": "Rubin",
        "censoring": "strata of predicted risk and",
    }
    assert all(words[role] in page for role in words.keys() & roles)
