"""Degenerate groups, with NumPy's warnings as errors: each row is sound or says why not."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import DESIGNS, METHODS, assert_same, assess, simulated

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.filterwarnings("ignore::calibframe.CalibrationWarning"),
]
#: Terms that have an interval only if they are resampled.
NO_CLOSED_FORM = [
    "reliability",
    "resolution",
    "ici",
    "e50",
    "e90",
    "emax",
    "ece",
    "mce",
    "within_variance",
    "within_covariance",
]


def degenerate_groups(seed, n_groups=45):
    rng, groups = np.random.default_rng(seed), []
    for g in range(n_groups):
        n = rng.choice([1, 2, 3, 6, 25, 70])
        predictions = [
            rng.random(n),
            np.full(n, rng.choice([0, 0.3, 1])),
            rng.choice([0.2, 0.7], n),
            rng.choice([0, 1], n),
            rng.choice([0, 0.4, 0.5, 1], n),
            rng.choice([1e-300, 1e-20, 0.5, 1 - 1e-16], n),
            0.3 + 1e-9 * rng.random(n),
            np.full(n, np.nan),
        ]
        p = predictions[rng.integers(len(predictions))]
        outcomes = [rng.random(n) < p, rng.random(n) < 0.5, p > 0.45, np.zeros(n), np.ones(n)]
        y = outcomes[rng.choice(5, p=[0.35, 0.35, 0.1, 0.1, 0.1])].astype(int)
        weights = [
            np.ones(n),
            10.0 ** rng.uniform(-6, 6, n),
            rng.choice([0, 1.0], n),
            np.full(n, 1e-200),
        ]
        times = [rng.integers(0, 6, n), np.ones(n), np.full(n, 3)]
        columns = {
            "c": rng.integers(rng.choice([1, 2, 9]), size=n),
            "w": weights[rng.integers(4)],
            "t": times[rng.choice([0, 0, 1, 2])],
        }
        groups.append(
            pd.DataFrame(
                {
                    "g": g,
                    "p": p,
                    "y": y,
                    "state": np.where(y, 1, rng.choice([0, 0, 2], n)),
                    **columns,
                }
            )
        )
    return pd.concat(groups, ignore_index=True)


def assert_sound(table):
    if "status" not in table:
        return
    ok = table[table["status"] == "ok"]
    value = next((name for name in ("estimate", "observed", "statistic") if name in ok), None)
    if value is None:
        assert np.isfinite(ok.select_dtypes("number")).all(axis=None)
        return
    assert ok[value].notna().all(), ok[ok[value].isna()]
    if "p_value" in ok:
        assert ok["p_value"].dropna().between(0, 1).all()
    if "lower" in ok:
        ok = ok[~ok["term"].isin(NO_CLOSED_FORM)] if "term" in ok else ok
        assert (ok["lower"] <= ok["upper"]).all(), ok[~(ok["lower"] <= ok["upper"])]
        if "expected" not in ok and not ("smoother" in ok and (ok["smoother"] == "isotonic").any()):
            assert ok[value].between(ok["lower"], ok["upper"]).all()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", METHODS)
def test_each_row_is_sound_or_has_a_status(name, design):
    data = degenerate_groups(list(METHODS).index(name) + 100 * list(DESIGNS).index(design))
    table = METHODS[name](assess(data, by="g", **DESIGNS[design]))
    assert_sound(table)
    if name != "check":
        assert table["g"].nunique() == data["g"].nunique()


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", ["metrics", "bins", "spline", "lowess", "tests"])
def test_no_group_disturbs_another(name, design):
    data = degenerate_groups(7, 30)
    apart = [
        METHODS[name](assess(rows, by="g", **DESIGNS[design])) for _, rows in data.groupby("g")
    ]
    assert_same(
        METHODS[name](assess(data, by="g", **DESIGNS[design])),
        pd.concat(apart),
        rtol=1e-4,
        atol=1e-6,
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_methods_across_groups(design):
    data = degenerate_groups(1).assign(
        q=lambda d: d["p"] ** 2, c=lambda d: d["c"] + 10 * d["g"], half=lambda d: d["g"] % 2
    )
    cal = assess(data, by=["half", "g"], **DESIGNS[design])
    for table in (
        cal(pred=["p", "q"]).compare(),
        cal(by="g").compare("g", 4),
        cal.pool("g"),
        cal.pool_curve("g"),
    ):
        assert_sound(table)
    for method in ("intercept", "logistic", "isotonic", "spline"):
        assert_sound(cal.fit_recalibration(method).params)


@pytest.mark.parametrize(
    ("p", "y", "roles", "expected"),
    [
        ([np.nan, 0.2], [1, np.nan], {}, "empty"),
        ([0.2, 0.4], [1, 1], {}, "one_class"),
        ([0.3, 0.1 + 0.2], [0, 1], {}, "constant_pred"),
        ([0.2, 0.4, 0.4, 0.6], [0, 0, 1, 1], {}, "separated"),
        ([0.0, 0.4, 0.5, 0.6], [1, 0, 1, 0], {}, "contradicted"),
        ([0.2, 0.4, 0.5, 0.6], [0, 1, 0, 1], {"cluster": "one"}, "one_cluster"),
        ([0.2, 0.4, 0.5, 0.6], [0, 1, 0, 1], {"time": "one", "horizon": 2}, "no_follow_up"),
    ],
)
def test_statuses(p, y, roles, expected):
    slope = assess(pd.DataFrame({"p": p, "y": y, "one": 1}), **roles).metrics("slope").iloc[0]
    assert slope["status"] == expected
    assert np.isnan(slope["lower"])
    assert np.isnan(slope["estimate"]) == (expected != "one_cluster")


def test_a_curve_that_rounds_to_one_keeps_its_interval():
    p = [*np.linspace(0.3, 0.4, 10), 1 - 1e-12]
    cal = assess(pd.DataFrame({"p": p, "y": [0, 0, 1, 0, 0, 1, 0, 1, 0, 1, 1]}))
    last = cal.curve("logistic").iloc[-1]
    assert last["observed"] == 1
    # So far out the slope decides the band, and its interval includes a falling line.
    assert cal.metrics("slope")["lower"].item() < 0
    assert last["simultaneous_lower"] <= last["lower"] < 0.5


@pytest.mark.parametrize("design", ["weighted", "censored"])
def test_a_perfect_auc_has_its_exact_bound_among_many_groups(design):
    data = simulated(30_000).assign(g=lambda d: d.index // 30, y=lambda d: 1 * (d["p"] > 0.4))
    data = data.assign(state=data["y"], t=data["t"].where(data["y"] == 0, 1))
    found = assess(data, by="g", **DESIGNS[design]).metrics("auc").query("status == 'ok'")
    assert len(found) > 900
    assert (found["estimate"] == 1).all()
    assert (found["lower"] < 0.85).all()


@pytest.mark.parametrize("design", ["plain", "censored"])
def test_tiny_predictions_do_not_reach_other_groups(design):
    tiny, usual = simulated(120).eval("p = p * 1e-40"), simulated(300, seed=1)
    data = pd.concat([tiny.assign(g="a"), usual.assign(g="b"), tiny.assign(g="c")])
    together = assess(data, by="g", **DESIGNS[design]).tests()
    alone = [assess(rows, by="g", **DESIGNS[design]).tests() for _, rows in data.groupby("g")]
    assert_same(together, pd.concat(alone))


def test_cumulative_bands_are_neither_points_nor_out_of_range():
    data = pd.DataFrame({"y": [0, 1, 0, 1], "p": 0.3, "c": [0, 0, 1, 1], "t": [1, 2, 5, 2]})
    agreeing = assess(data, cluster="c").cumulative().iloc[0]
    assert agreeing["lower"] < 0 < agreeing["estimate"] < agreeing["upper"]
    rising = data.assign(p=[0.1, 0.2, 0.3, 0.9])
    unseen = assess(rising, time="t", horizon=3).cumulative().iloc[0]
    assert unseen["status"] == "no_follow_up"
    assert np.isnan(unseen["upper"])
    last = assess(rising[1::2], cluster="c").cumulative().iloc[-1]
    assert [last["lower"], last["upper"]] == [-1, 1]


def test_constant_predictions_are_not_called_reversed():
    data = simulated(2000, groups=20).assign(p=0.3)
    assert "reversed_predictions" not in assess(data, by="g", weights="w").check()["check"].tolist()
