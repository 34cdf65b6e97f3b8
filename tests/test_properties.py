"""What must not change a result, for every method."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import calibframe
from tests.helpers import DESIGNS, METHODS, assert_same, assess, simulated

DATA = simulated(500, seed=4, decimals=2)
every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
every_design = pytest.mark.parametrize("roles", DESIGNS.values(), ids=DESIGNS)


@every_design
@every_method
def test_grouped_equals_group_by_group(method, roles):
    apart = [method(assess(rows, by="g", **roles)) for _, rows in DATA.groupby("g")]
    assert_same(method(assess(DATA, by="g", **roles)), pd.concat(apart))


@every_design
@every_method
def test_row_order_weight_scale_and_cluster_names_change_nothing(method, roles):
    other = DATA.sample(frac=1, random_state=1).assign(
        w=lambda d: d["w"] * 1e9, c=lambda d: "x" + (99 - d["c"]).astype(str)
    )
    before = other.copy(deep=True)
    assert_same(method(assess(other, by="g", **roles)), method(assess(DATA, by="g", **roles)))
    pd.testing.assert_frame_equal(other, before)


@pytest.mark.parametrize(
    "roles", [{}, {"cluster": "c"}, {"weights": "w"}], ids=["plain", "clustered", "weighted"]
)
@every_method
def test_trials_equal_one_row_for_each(method, roles):
    rows = simulated(900, seed=5, clusters=8, decimals=1).assign(w=lambda d: 1.0 + d["c"] % 3)
    table = rows.groupby(["g", "c", "w", "p"], as_index=False).agg(
        y=("y", "sum"), size=("y", "size")
    )
    assert_same(
        method(assess(table, by="g", trials="size", **roles)), method(assess(rows, by="g", **roles))
    )


@every_method
def test_rows_of_zero_weight_are_absent(method):
    extra = DATA[:50].assign(w=0.0, p=0.0, c=99)
    roles = {"by": "g", "weights": "w", "cluster": "c"}
    assert_same(method(assess(pd.concat([extra, DATA]), **roles)), method(assess(DATA, **roles)))


@every_method
def test_several_models_equal_one_at_a_time(method):
    both = method(assess(DATA, pred=["q", "p"], cluster="c"))
    apart = [method(assess(DATA, pred=[each], cluster="c")) for each in ("q", "p")]
    assert_same(both, pd.concat(apart))


@pytest.mark.parametrize(
    "name", [each for each in METHODS if each not in ("tests", "simulate", "check")]
)
def test_without_censoring_the_estimates_are_the_binary_ones(name):
    followed = DATA.assign(t=np.where(DATA["y"], DATA["t"].clip(upper=3), 3 + DATA["t"]))
    found = METHODS[name](assess(followed, time="t", horizon=3))
    expected = METHODS[name](assess(DATA))
    columns = expected.columns.intersection(["estimate", "observed", "predicted", "n", "events"])
    assert_same(found[columns], expected[columns])


@every_design
@pytest.mark.parametrize("seed", range(3))
def test_components_add_up(roles, seed):
    cal = assess(simulated(200, seed), by="g", **roles)
    for table in (
        cal.brier(),
        cal.log_loss(),
        cal.brier("binned", 3),
        cal.brier("binned", bias_correct=True),
    ):
        parts = table.pivot(index="g", columns="term", values="estimate")
        total = parts["reliability"] - parts["resolution"] + parts["uncertainty"]
        total += parts.get("within_variance", 0) - parts.get("within_covariance", 0)
        assert total.tolist() == approx(parts[table["term"][0]].tolist())


def test_threads_change_nothing():
    large = simulated(800_000, groups=2, clusters=3000).assign(
        g=lambda d: d.index % 40 // 30 * (d.index % 7)
    )
    results = []
    try:
        for n in (1, 3):
            calibframe.set_threads(n)
            cal = assess(large, by="g", cluster="c")
            small = assess(large[:3000], cluster="c")
            results.append(
                [cal.coefficients(), cal.summary(), cal.bins(), small.coefficients(n_boot=100)]
            )
    finally:
        calibframe.set_threads(None)
    for one, three in zip(*results, strict=True):
        pd.testing.assert_frame_equal(one, three, check_exact=True)


def test_a_calibration_keeps_no_tie_to_later_edits():
    data = DATA.copy()
    cal = assess(data, by="g")
    before = cal.summary()
    data.loc[:, "p"] = 0.5
    assert_same(cal.summary(), before)
    assert len(cal(by=None).summary()) == 1
    assert_same(cal.summary(), before)
