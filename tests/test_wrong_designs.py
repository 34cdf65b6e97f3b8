"""Where the data shows that the declared design is wrong; and designs that need a guard."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from pytest import approx
from scipy.special import expit
from statsmodels.stats.proportion import proportion_confint

from benchmarks.designs import DESIGNS, Design
from calibframe import CalibrationError
from tests.helpers import assert_same, assess, simulated, term

DATA = simulated(600, seed=8)


def share_found(data, name, **roles):
    found = assess(data, by="rep", **roles).check()
    return (found["check"] == name).sum() / data["rep"].nunique()


def test_checks_find_faults_and_spare_sound_data():
    sound, serial = (DESIGNS[x].draw("miscalibrated", 200, 1) for x in ("independent", "serial"))
    doubled = pd.concat([sound, sound.sample(frac=1, random_state=0)]).sample(
        frac=1, random_state=1
    )
    rng = np.random.default_rng(0)
    X = sm.add_constant(rng.standard_normal((1000, 3)))
    refitted = sound.query("rep < 20").copy()
    refitted["p"] = refitted.groupby("rep")["y"].transform(
        lambda y: sm.Logit(1.0 * y, X).fit(disp=0).predict()
    )
    for name, faulty in {
        "serial_correlation": serial,
        "repeated_rows": doubled,
        "fitted_on_these_rows": refitted,
    }.items():
        assert share_found(faulty, name) >= 0.9, name
        assert share_found(sound, name) <= 0.02, name
    assert share_found(serial, "serial_correlation", serial="second") == 0
    nested = Design(2000, clusters=20).draw("calibrated", 200, 2).eval("ward = second % 10")
    assert share_found(nested, "correlated_clusters", cluster=["cluster", "ward"]) >= 0.9
    sound = sound.eval("site = cluster // 50").eval("ward = cluster % 10")
    assert share_found(sound, "correlated_clusters", cluster=["site", "ward"]) <= 0.02


def test_groups_of_the_same_subjects_are_not_independent():
    copies = pd.concat(DATA.assign(copy=i, p=DATA["p"] ** (1 + i / 50)) for i in range(4))
    cal = assess(copies, by="copy")
    for method in (cal.pool, cal.compare):
        with pytest.raises(CalibrationError, match=r"repeat='copy'.*cluster="):
            method("copy")


def test_sites_with_the_same_counts_still_pool():
    sites = simulated(3000).sort_values("y").groupby(["g", "y"]).head(100)
    assert set(assess(sites, by="g").pool("g")["n_groups"]) == {3}


def test_a_cluster_list_that_leaves_rows_alone():
    with pytest.raises(CalibrationError, match="crossed='place'"):
        assess(
            DATA.eval("time = index // 20").eval("place = index % 20"), cluster=["time", "place"]
        )


@pytest.mark.parametrize(
    ("roles", "named"),
    [
        ({"strata": "s", "serial": "day"}, "strata= does not go with serial="),
        ({"cluster": "c", "crossed": "k", "serial": "day"}, "three keys"),
        ({"crossed": "k"}, "needs another in cluster="),
        ({"prevalence": 0.1, "time": "t", "horizon": 3}, "prevalence= does not go with time="),
        ({"censoring": "overall"}, "need time="),
    ],
)
def test_unsound_combinations_are_refused_by_name(roles, named):
    with pytest.raises(CalibrationError, match=named):
        assess(DATA, **roles)


def test_two_clusters_that_agree_say_no_more_than_their_subjects():
    twins = pd.concat([DATA[:52].assign(c=1), DATA[:52].assign(c=2)])
    found, alone = (assess(twins, cluster=x).metrics("oe_ratio") for x in ("c", None))
    assert found["upper"][0] / found["lower"][0] >= 0.98 * alone["upper"][0] / alone["lower"][0]


def test_both_sides_of_a_game():
    sides = pd.concat([DATA, DATA.assign(y=1 - DATA["y"], p=1 - DATA["p"])]).reset_index(
        names="game"
    )
    assert term(assess(sides, cluster="game").coefficients(), "citl", "p_value") == approx(1)


@pytest.mark.parametrize(
    "roles",
    [
        {"cluster": "game"},
        {"cluster": "week"},
        {"serial": "week"},
        {"cluster": "game", "serial": "week"},
        {"cluster": "game", "strata": "league"},
        {"cluster": "game", "trials": "one", "event": 1},
    ],
    ids=str,
)
def test_each_simulated_game_has_one_winner(roles):
    sides = pd.concat([DATA, DATA.assign(y=1 - DATA["y"], p=1 - DATA["p"])])[["y", "p"]]
    sides = sides.reset_index(names="game").eval("week = game // 5").eval("league = game % 3")
    found = assess(sides.assign(one=1), **roles).simulate(["citl", "brier"]).set_index("term")
    assert found.loc["citl", ["lower", "upper", "p_value"]].tolist() == approx([0, 0, 1], abs=1e-9)
    # Both sides say no more than one does.
    sd = np.sqrt(DATA.eval("p * (1 - p) * (1 - 2 * p) ** 2").sum()) / len(DATA)
    assert (found["upper"] - found["lower"])["brier"] == approx(2 * 1.96 * sd, rel=0.1)


def test_a_score_without_surprises_allows_for_some():
    p = np.r_[0.9, 0.9, np.full(98, 0.02)]
    found = assess(pd.DataFrame({"y": p > 0.5, "p": p})).metrics(["brier", "brier_skill"])
    assert found["lower"][0] < np.mean(p * (1 - p)) < found["upper"][0] < 0.05
    assert -1 < found["lower"][1] < 1 - np.mean(p * (1 - p)) / (p.mean() * (1 - p.mean()))


@pytest.mark.parametrize("n_boot", [0, 50])
def test_without_events_a_score_allows_for_some(n_boot):
    p = DATA["p"][:80] / 10
    found = assess(pd.DataFrame({"y": 0, "p": p})).metrics(["brier", "log_loss"], n_boot=n_boot)
    rate = proportion_confint(0, 80, method="wilson")[1]
    brier = (1 - rate) * p**2 + rate * (1 - p) ** 2
    log_loss = -(1 - rate) * np.log(1 - p) - rate * np.log(p)
    assert found["upper"].tolist() == approx([brier.mean(), log_loss.mean()])


def test_without_events_a_few_expected_ones_are_no_miscalibration():
    found = assess(pd.DataFrame({"y": 0, "p": DATA["p"][:80] / 10})).metrics("debiased_reliability")
    assert found["p_value"][0] > 0.1


def test_a_few_events_at_like_risks_do_not_hide_their_variance():
    p = DATA["p"][:200].to_numpy() / 10
    y = np.isin(np.arange(200), np.argsort(p)[100:104])
    found = assess(pd.DataFrame({"y": y, "p": p})).metrics(["discrimination_slope", "brier_skill"])
    spread = np.cov(p, aweights=p, ddof=0)
    assert found["upper"][0] - found["estimate"][0] == approx(1.959964 * np.sqrt(spread / 4))
    jump = 2 * p - 1 + (1 - found["estimate"][1]) * (1 - 2 * 0.02)
    sd = np.sqrt(np.sum(p * (1 - p) * jump**2)) / 200 / (0.02 * 0.98)
    assert found["upper"][1] - found["estimate"][1] == approx(1.959964 * sd)


def test_crossed_keys_equal_statsmodels():
    x = np.log(DATA["p"] / (1 - DATA["p"]))
    pairs = (DATA["c"], DATA["k"], DATA["c"] * 99 + DATA["k"])
    model = sm.GLM(DATA["y"], np.ones(len(x)), sm.families.Binomial(), offset=x)
    a, b, both = (
        model.fit(cov_type="cluster", cov_kwds={"groups": g}).bse.iloc[0] ** 2 for g in pairs
    )
    found = assess(DATA, cluster="c", crossed="k", vcov="sandwich").metrics("citl").iloc[0]
    assert (found["se"] ** 2, found["dof"]) == approx((max(a + b - both, a, b), 14), rel=1e-5)


def test_prevalence_is_weights_with_strata_by_outcome():
    rate = DATA["y"].mean()
    weighted = DATA.assign(w=np.where(DATA["y"], 0.1 / rate, 0.9 / (1 - rate)))
    terms, columns = ["citl", "slope", "oe_ratio", "brier"], ["estimate", "se"]
    expected = assess(weighted, weights="w", strata="y", vcov="sandwich").metrics(terms)
    assert_same(
        assess(DATA, prevalence=0.1, vcov="sandwich").metrics(terms)[columns], expected[columns]
    )


def test_a_broadcast_outcome_is_a_cluster():
    p = expit(np.log(DATA["p"].to_numpy()[:, None]) + np.linspace(0, 1, 5))
    cube = xr.Dataset({"y": ("patient", DATA["y"]), "p": (("patient", "replicate"), p)})
    assert "cluster    'patient'" in repr(assess(cube))
    expected = assess(cube.to_dataframe(), cluster="patient").summary()
    assert_same(assess(cube).summary().calib.to_frame(), expected)


def test_without_censoring_estimates_are_the_binary_ones():
    followed = DATA.assign(t=np.where(DATA["y"], 1, 9))
    found = assess(followed, time="t", horizon=3).metrics()
    assert found["estimate"].tolist() == approx(assess(DATA).metrics()["estimate"].tolist())


def test_a_horizon_for_each_prediction():
    roles = {"outcome": "state", "time": "t", "competing": 2, "censoring": "overall"}
    found = assess(DATA, pred=["p", "q"], horizon={"p": 1, "q": 3}, **roles).coefficients()
    apart = [
        assess(DATA, pred=x, horizon=h, **roles).coefficients() for x, h in (("p", 1), ("q", 3))
    ]
    assert found["horizon"].tolist() == [1] * 3 + [3] * 3
    assert_same(found.drop(columns=["model", "horizon"]), pd.concat(apart))


def test_a_region_of_risk_without_follow_up_has_a_status():
    data = simulated(3000).eval("t = t.where(p < 0.45, t.clip(upper=2))", engine="python")
    data["state"] = data["state"].where(data["t"] != 2, 0)
    found = assess(data, outcome="state", time="t", horizon=3, competing=2).summary()
    assert found["status"].tolist() == ["no_follow_up"]


def test_identical_repeats_give_the_bins_of_one():
    found = assess(pd.concat(DATA.assign(r=i) for i in range(3)), repeat="r").bins()
    once, columns = assess(DATA).bins(), ["n", "predicted", "observed", "se"]
    assert_same(found[columns], once[columns])
    assert found["lower"].tolist() == approx(once["lower"].tolist(), abs=0.01)


def test_copies_without_events_count_once():
    once = DATA[["y", "p"]].assign(y=lambda d: d["y"] * (d["p"] > 0.2)).reset_index(names="id")
    for data in (once, once.assign(y=0)):
        found, alone = (assess(rows, cluster="id") for rows in (pd.concat([data] * 20), data))
        for method in ("bins", "cumulative"):
            ends = [getattr(each, method)()["upper"][0] for each in (found, alone)]
            assert ends[0] == approx(ends[1])
    names = ["observed", "oe_ratio", "brier"]
    assert found.metrics(names)["upper"].tolist() == approx(alone.metrics(names)["upper"].tolist())
