"""Pooling and comparison."""

import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats
from scipy.special import expit, logit

import calibframe
from calibframe import CalibrationError
from tests.helpers import assert_same, assess, simulated, term

DATA = simulated(2400, seed=8, groups=6)


def test_sites_can_share_tables_as_csv():
    cal = assess(DATA, pred=["q", "p"], by="g", cluster="site")
    shared = pd.read_csv(io.StringIO(cal.metrics(["oe_ratio", "slope", "auc"]).to_csv()))
    terms = ["oe_ratio", "slope", "auc"]
    assert_same(
        calibframe.pool(shared, "g", method="two_stage"), cal.pool("g", terms, method="two_stage")
    )
    from_table, from_rows = calibframe.pool(shared, "g"), cal.pool("g", terms)
    assert ((from_table["estimate"] - from_rows["estimate"]).abs() < from_rows["se"] / 3).all()


@pytest.mark.parametrize(
    ("name", "link", "inverse", "stretch"),
    [("oe_ratio", np.log, np.exp, lambda x: x), ("auc", logit, expit, lambda x: x * (1 - x))],
)
def test_pooling_scales(name, link, inverse, stretch):
    table = assess(DATA, by="g").metrics(name)
    linked = table.assign(
        term="other", estimate=link(table["estimate"]), se=table["se"] / stretch(table["estimate"])
    )
    ends = ["estimate", "lower", "upper", "pi_lower", "pi_upper"]
    assert_same(
        calibframe.pool(table, "g", method="two_stage")[ends],
        inverse(calibframe.pool(linked, "g", scale="identity", method="two_stage")[ends]),
    )


def test_excluded_groups_are_counted_and_too_few_get_a_status():
    data = DATA.assign(y=DATA["y"].where(DATA["g"] != "a", 0))
    found = assess(data, by="g").pool("g", "slope", method="two_stage").iloc[0]
    assert found[["n_groups", "n_excluded", "status"]].tolist() == [5, 1, "ok"]
    found = assess(data[data["g"] < "d"], by="g").pool("g", "slope", method="two_stage").iloc[0]
    assert found["status"] == "too_few_groups"
    assert np.isnan(found["pi_lower"])


def test_dependent_or_repeated_groups_are_refused():
    doses = calibframe.datasets.simulate_doses(100)
    cal = doses.calib(outcome="outcome", pred=["risk", "true_risk"], by="dose", cluster="patient")
    for call in (
        lambda: cal.pool("dose"),
        lambda: cal.pool_curve("dose"),
        lambda: cal.pool("model"),
    ):
        with pytest.raises(CalibrationError, match=r"compare\(\).*by=None"):
            call()
    table = assess(DATA, by="g").coefficients()
    with pytest.raises(CalibrationError, match="several rows"):
        calibframe.pool(pd.concat([table, table]), "g")
    with pytest.raises(CalibrationError, match="debiased_reliability"):
        assess(DATA, by="g").pool("g", "ici")


def test_no_cohort_counts_outside_its_range():
    data = DATA[(DATA["g"] > "b") | (DATA["p"] < 0.5)]
    found = assess(data, by="g").pool_curve("g", at=[0.3, 0.6, 0.9999])
    assert found["n_groups"].tolist() == [6, 4, 0]
    assert found["status"].tolist() == ["ok", "ok", "too_few_groups"]


def test_models_are_paired_by_row():
    found = assess(DATA, pred=["p", "q"]).compare(reference="q", terms="brier").iloc[0]
    gain = (DATA["y"] - DATA["p"]) ** 2 - (DATA["y"] - DATA["q"]) ** 2
    assert found[["model", "reference"]].tolist() == ["p", "q"]
    assert found[["estimate", "se"]].tolist() == approx([gain.mean(), stats.sem(gain)])


def test_doses_are_paired_through_their_patients():
    doses = calibframe.datasets.simulate_doses(300, (50, 100))
    cal = doses.calib(outcome="outcome", pred="risk", by="dose", cluster="patient")
    found = cal.compare("dose", terms="observed").iloc[0]
    wide = doses.pivot(index="patient", columns="dose", values="outcome")
    assert found["p_value"] == approx(stats.ttest_rel(wide[100], wide[50]).pvalue)
    resampled = cal.compare("dose", terms="observed", n_boot=2000).iloc[0]
    assert resampled["se"] == approx(found["se"], rel=0.06)


def test_independent_groups_add_their_variances():
    cal = assess(DATA, by="g")
    each = cal.metrics("slope")
    assert cal.compare("g", terms="slope")["se"].tolist() == approx(
        np.hypot(each["se"][1:], each["se"][0])
    )


def test_a_shift_changes_neither_slope_nor_auc():
    found = assess(DATA.assign(q=expit(logit(DATA["p"]) + 0.5)), pred=["p", "q"]).compare()
    assert term(found, "citl") == approx(-0.5)
    assert [term(found, each, "p_value") for each in ("slope", "auc")] == [1, 1]


def test_a_family_without_its_reference_keeps_its_rows():
    data = DATA.assign(half=DATA.index % 2).query("g != 'a' or half == 1")
    found = assess(data, by=["g", "half"]).compare("half", 0, "slope")
    assert found["status"].tolist() == ["empty"] + ["ok"] * 5


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "over='model'"), ({"over": "g", "reference": "z"}, "'z' is not a level")],
)
def test_bad_comparisons(options, message):
    with pytest.raises(CalibrationError, match=message):
        assess(DATA, by="g").compare(**options)


PUBLISHED = pd.DataFrame({"site": list("ABC"), "estimate": [0.5, 1, 2], "se": [0.05, 0.1, 0.2]})


@pytest.mark.parametrize("name", ["O:E", "O/E ratio", " OE ", ["O:E", "oe_ratio", "O/E"]])
def test_other_spellings_of_a_term_are_pooled_on_its_scale(name):
    assert calibframe.pool(PUBLISHED.assign(term=name), "site")["estimate"].item() == approx(1)


def test_an_unknown_term_needs_its_scale():
    table = PUBLISHED.assign(term="hazard ratio")
    with pytest.raises(CalibrationError, match="scale='log'"):
        calibframe.pool(table, "site")
    assert calibframe.pool(table, "site", scale="log")["estimate"].item() == approx(1)


def test_debiased_reliability_leaves_out_pairs_within_a_cluster():
    data = DATA[:400].assign(bin=lambda d: pd.qcut(d["p"], 4), r=lambda d: d["y"] - d["p"])
    for cluster in (None, "c"):
        products = []
        for _, rows in data.groupby("bin", observed=True):
            unit = rows.index.to_numpy() if cluster is None else rows["c"].to_numpy()
            products.append(np.outer(rows["r"], rows["r"])[unit[:, None] != unit].mean())
        found = assess(data, cluster=cluster).metrics("debiased_reliability", bins=4)
        assert found["estimate"][0] == approx(np.mean(products))


def test_noise_makes_no_group_less_reliable():
    rng = np.random.default_rng(0)
    p = expit(rng.normal(-1, 1.1, (200, 3200)))
    data = pd.DataFrame({"p": p.ravel(), "y": (rng.random(p.shape) < p).ravel()})
    cal = assess(
        data.eval("rep = index // 3200").eval("small = index % 3200 < 200"), by=["rep", "small"]
    )
    assert (cal.compare("small", terms="debiased_reliability")["p_value"] < 0.05).mean() <= 0.07
    with pytest.raises(CalibrationError, match="debiased_reliability"):
        cal.compare("small", terms="reliability")


def test_folds_are_not_mixed_in_the_auc():
    data = DATA.assign(mended=DATA["p"] ** (1 + DATA["s"]))
    found = assess(data, pred=["p", "mended"]).compare(terms="auc", fold="s")
    assert found[["estimate", "p_value"]].iloc[0].tolist() == [0, 1]
    cal = assess(DATA, pred=["p", "q"])
    within = cal(by="s").compare(terms="auc")
    found = cal.compare(terms=["auc", "brier"], fold="s")
    assert found["estimate"][0] == approx(np.average(within["estimate"], weights=within["events"]))
    assert found["se"][1] == approx(2**0.5 * cal.compare(terms="brier")["se"][0])


def test_skill_against_another_model():
    ours, theirs = ((DATA["y"] - DATA[each]) ** 2 for each in "pq")
    ratio, found = ours.mean() / theirs.mean(), assess(DATA).brier(reference="q")
    assert term(found, "brier_skill") == approx(1 - ratio)
    assert term(found, "brier_skill", "se") == approx(
        stats.sem(ours - ratio * theirs) / theirs.mean()
    )


def test_merged_base_rates_are_pointed_out():
    rate = DATA["s"].map({0: 0.05, 1: 0.3, 2: 0.7})
    data = DATA.assign(p=rate, y=np.random.default_rng(0).random(len(DATA)) < rate)
    for cal in (assess(data, cluster="s"), assess(data, by="s")(by=None)):
        assert "merged_base_rates" in cal.check()["check"].tolist()


def test_what_repeats_share_does_not_average_away():
    shifts = np.linspace(-0.3, 0.3, 5)
    copies = pd.concat(
        DATA.assign(r=i, p=expit(logit(DATA["p"]) + x)) for i, x in enumerate(shifts)
    )
    cal, once = assess(copies, by="g", repeat="r"), assess(DATA, by="g").pool("g", "citl")
    assert cal.pool("g", "citl")["se"][0] ** 2 == approx(
        once["se"][0] ** 2 + 1.2 * shifts.var(ddof=1), rel=0.01
    )
    cube = assess(copies.reset_index().to_xarray(), by="g", repeat="r")
    assert_same(cube.pool_curve("g", [0.2, 0.4]).calib.to_frame(), cal.pool_curve("g", [0.2, 0.4]))


def test_flagged_rows_of_a_table_are_left_out():
    table = assess(DATA, by="g").metrics("oe_ratio")
    table.loc[:1, ["status", "estimate"]] = "not_converged", 5.0
    found = calibframe.pool(table, "g")
    assert (found["n_excluded"][0], found["estimate"][0]) == (
        2,
        approx(calibframe.pool(table[2:], "g")["estimate"][0]),
    )


def test_events_in_one_cohort_or_none():
    data = DATA.assign(p=DATA["p"] / 100, y=(DATA["g"] == "a") & (DATA.index < 30))
    assert set(assess(data, by="g").pool("g", ["oe_ratio", "citl"])["status"]) == {"ok"}
    assert assess(data.assign(y=0), by="g").pool("g", "citl")["status"][0] == "not_converged"


def test_small_cohorts_that_are_alike_show_no_variation_and_hide_none():
    rng = np.random.default_rng(0)
    p, centre = expit(rng.normal(-3.5, 1.1, 40_000)), np.arange(40_000) // 80
    alike = pd.DataFrame({"p": p, "y": rng.random(len(p)) < p, "g": centre})
    assert assess(alike, by="g").pool("g", ["auc", "brier_skill"])["i2"].max() < 0.2
    # In every other centre, the predictions have nothing to do with the outcome.
    mixed = alike.assign(p=np.where(centre % 2, p, rng.permutation(p)))
    assert np.sqrt(assess(mixed, by="g").pool("g", "auc")["tau2"][0]) == approx(0.6, abs=0.15)


@pytest.mark.parametrize("route", ["rows", "table", "weights"])
def test_skill_and_uncertainty_of_tiny_cohorts_are_unbiased(route):
    rng = np.random.default_rng(0)
    p = expit(rng.normal(-1, 1.5, 42_000))
    data = pd.DataFrame({"p": p, "y": rng.random(len(p)) < p, "g": np.arange(len(p)) // 14})
    weights = rng.lognormal(0, 0.7, len(p)) if route == "weights" else None
    cal, names = assess(data, by="g", weights=weights), ["uncertainty", "brier_skill"]
    found = calibframe.pool(cal.metrics(names), "g") if route == "table" else cal.pool("g", names)
    overall = assess(data, weights=weights).metrics(names)
    assert (np.abs(found["estimate"] - overall["estimate"]) < 1.5 * overall["se"]).all()


def test_a_known_prevalence_fixes_the_pooled_uncertainty():
    found = assess(DATA[:120], by="g", prevalence=0.3).pool("g", "uncertainty")
    assert found["estimate"][0] == approx(0.21)


def test_weights_that_follow_the_outcome_do_not_bias_small_cohorts():
    rng = np.random.default_rng(0)
    p = expit(rng.normal(-2, 1.3, 400_000))
    data = pd.DataFrame({"p": p, "y": rng.random(len(p)) < p, "g": np.arange(len(p)) // 80})
    sampled = data[data["y"] | (rng.random(len(p)) < 0.25)].eval("w = 4 - 3 * y")
    cal, names = assess(sampled, by="g", weights="w"), ["observed", "brier", "uncertainty"]
    found, overall = cal.pool("g", names), cal(by=None).metrics(names)
    assert (np.abs(found["estimate"] - overall["estimate"]) < overall["se"]).all()


def test_clustered_sites_without_events_count_in_a_table():
    rng, ward = np.random.default_rng(0), np.arange(100_000) // 5
    p = expit(-3 + rng.normal(0, 0.7, len(ward))[ward] + rng.normal(0, 0.7, len(ward)))
    data = pd.DataFrame({"p": p, "y": rng.random(len(p)) < p, "c": ward, "g": ward // 6})
    found = calibframe.pool(assess(data, by="g", cluster="c").metrics("oe_ratio"), "g")
    assert found["estimate"][0] == approx(data["y"].sum() / p.sum(), abs=found["se"][0])
