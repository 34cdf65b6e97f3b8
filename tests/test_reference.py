"""The public results against ``tests/reference``, which follows docs/methods.md."""

from functools import cache
from itertools import product

import numpy as np
import pytest
from pytest import approx

import calibframe
from calibframe.resampling import bootstrap
from calibframe.tables.simulation import among_draws
from calibframe.terms import TERMS
from tests.helpers import ROLES, simulated
from tests.reference import bins, curves, hypotheses, resampling, terms, thresholds
from tests.reference.censoring import at_horizon
from tests.reference.comparison import compare
from tests.reference.design import Design, quantile
from tests.reference.pooling import pool

CLUSTER, WEIGHTS = {"cluster": "c"}, {"weights": "w"}
CENSORING = {"outcome": "state", "time": "t", "horizon": 3, "competing": 2, "censoring": "overall"}
VCOVS = ("model", "sandwich", "jackknife")
INTERVALS = ("wilson", "jeffreys", "clopper_pearson", "agresti_coull", "normal")


def ordinary(**options):
    """Times have one decimal, so events tie with censorings and with the horizon."""
    return simulated(**{"n": 300, "seed": 1, "groups": 2} | options)


def few_unequal_clusters():
    data = ordinary(seed=2)
    return data.assign(c=np.searchsorted([0, 2, 5, 11], data["c"]))


def aggregated():
    """Events out of trials, with some weights and clusters."""
    data = ordinary(n=70, seed=3, clusters=12)
    rng = np.random.default_rng(3)
    trials = rng.integers(1, 8, len(data))
    return data.assign(trials=trials, y=rng.binomial(trials, data["p"]))


def with_outcome(rule):
    data = ordinary(n=60, clusters=12)
    y = rule(data["p"]).astype(int)
    return data.assign(y=y, state=np.where(data["state"] == 0, 0, 2 - y), t=data["t"].clip(0, 3))


TABLES = {
    "ordinary": ordinary,
    "tied": lambda: ordinary(decimals=1),
    "few_clusters": few_unequal_clusters,
    "nested": lambda: ordinary().eval("c = site"),
    "partly_shared": lambda: ordinary().eval("c = c + 10 * (g == 'b')"),
    "rare": lambda: ordinary(rate=-3.8),
    "very_rare": lambda: ordinary(rate=-5),
    "trials": aggregated,
    "no_events": lambda: with_outcome(lambda p: p < 0),
    "only_events": lambda: with_outcome(lambda p: p > 0),
    "perfect": lambda: with_outcome(lambda p: p > 0.4),
    "reversed": lambda: with_outcome(lambda p: p < 0.4),
}


@cache
def table(name):
    return TABLES[name]()


def cases(name, *role_sets):
    """The named table under each set of roles and each variance."""
    for roles, vcov in product(role_sets, VCOVS):
        shown = [each for each in ("cluster", "weights", "time", "confidence") if each in roles]
        yield pytest.param(name, ROLES | roles | {"vcov": vcov}, id="-".join([name, *shown, vcov]))


CROSSED = [a | b | c for a, b, c in product(({}, CLUSTER), ({}, WEIGHTS), ({}, CENSORING))]
EVERYTHING, TRIALS = CLUSTER | WEIGHTS | CENSORING, {"trials": "trials"}
REGULAR = [
    *cases("ordinary", *CROSSED),
    *cases("tied", {}, EVERYTHING),
    *cases("few_clusters", CLUSTER | WEIGHTS | {"confidence": 0.8}),
    *cases("rare", {"confidence": 0.99}),
    *cases("very_rare", CLUSTER),
    *cases("trials", TRIALS, TRIALS | CLUSTER | WEIGHTS),
]
DEGENERATE = [
    case
    for name in ("no_events", "only_events", "perfect", "reversed")
    for case in cases(name, {"confidence": 0.9}, EVERYTHING)
]
regular = pytest.mark.parametrize(("name", "roles"), REGULAR)
also_degenerate = pytest.mark.parametrize(("name", "roles"), REGULAR + DEGENERATE)


def design_of(data, roles):
    """The reference's record of a table with these roles."""
    if "trials" in roles:
        data = data.loc[data.index.repeat(data[roles["trials"]])]
        data = data.assign(y=data.groupby(level=0).cumcount() < data["y"])

    def column(role):
        return data[roles[role]].to_numpy() if role in roles else None

    y, follow_up = 1.0 * column("outcome"), None
    if "time" in roles:
        y, follow_up = at_horizon(column("time"), y == 1, y == 0, roles["horizon"])
    return Design(
        y,
        column("pred"),
        column("weights"),
        column("cluster"),
        follow_up,
        roles["vcov"],
        roles.get("confidence", 0.95),
    )


def both(name, roles):
    return table(name).calib(**roles), design_of(table(name), roles)


def assert_agrees(found, expected):
    """Every column of the reference: a list of rows, or a dict of them by term."""
    if isinstance(expected, dict):
        assert found["term"].tolist() == list(expected)
        expected = list(expected.values())
    for column in expected[0]:
        # Far in a tail, a p-value magnifies its statistic's error; hence the absolute slack.
        np.testing.assert_allclose(
            found[column], [row[column] for row in expected], 1e-7, 1e-11, err_msg=column
        )


@also_degenerate
def test_metrics(name, roles):
    cal, design = both(name, roles)
    expected = terms.metrics(design)
    assert_agrees(cal.metrics(list(expected)), expected)


def test_every_default_term_has_a_reference():
    cal, design = both("ordinary", ROLES | {"vcov": "model"})
    assert set(cal.metrics()["term"]) <= set(terms.metrics(design))


@pytest.mark.parametrize(("name", "roles"), [case for case in REGULAR if "jackknife" in case.id])
def test_errors_of_other_curves(name, roles):
    cal, design = both(name, roles)
    # The manual does not say which isotonic step a censored row belongs to.
    for smooth in ("logistic", "kernel", "lowess", *["isotonic"] * ("time" not in roles)):
        expected = {term: {"estimate": x} for term, x in curves.errors(design, smooth).items()}
        assert_agrees(cal.metrics(list(expected), smooth), expected)


@regular
def test_bias_corrected_components(name, roles):
    cal, design = both(name, roles)
    found = cal.brier("binned", 5, bias_correct=True).set_index("term")["estimate"]
    found = found.rename({each: f"binned_{each}" for each in ("reliability", "resolution")})
    expected = bins.brier_components(design, bins.quantile_edges(design, 5), bias_correct=True)
    noise = bins.rate_variance(design, np.full(design.n, True))
    expected["uncertainty"] = terms.uncertainty(design)[0] + noise
    assert found[list(expected)].to_dict() == approx(expected, rel=1e-7)


@also_degenerate
def test_bins(name, roles):
    cal, design = both(name, roles)
    for interval in INTERVALS:
        expected = bins.table(design, bins.quantile_edges(design, 4), interval)
        assert_agrees(cal.bins(4, interval=interval), expected)
    uniform = cal.bins(10, "uniform")
    assert_agrees(uniform[uniform["n"] > 0], bins.table(design, bins.uniform_edges(10)))


@regular
def test_curves(name, roles):
    cal, design = both(name, roles)
    at = quantile(design.p, design.w, [0.02, 0.3, 0.6, 0.97])
    at = np.unique([*at, at.mean()])
    for method in ("spline", "logistic"):
        assert_agrees(cal.curve(method, at), curves.spline(design, at, method))
    assert_agrees(cal.curve("kernel", at), curves.kernel(design, at))
    assert_agrees(cal.curve("lowess", at), curves.lowess(design, at))


@pytest.mark.parametrize(("name", "roles"), list(cases("ordinary", EVERYTHING)))
def test_options_of_local_curves(name, roles):
    cal, design = both(name, roles)
    at = np.array([0.1, 0.4, 0.8])
    for shape, bandwidth in product(curves.KERNELS, (None, 0.15)):
        expected = curves.kernel(design, at, bandwidth, shape)
        assert_agrees(cal.curve("kernel", at, bandwidth, shape), expected)
    assert_agrees(cal.curve("lowess", at, 0.3), curves.lowess(design, at, 0.3))


@also_degenerate
def test_net_benefit(name, roles):
    cal, design = both(name, roles)
    at = [0.02, 0.1, 0.3, 0.5, 0.8, 0.99]
    assert_agrees(cal.net_benefit(at), thresholds.net_benefit(design, at))


def test_net_benefit_of_treating_all_with_no_events():
    cal, design = both("no_events", ROLES | WEIGHTS | {"vcov": "sandwich"})
    at = design.p.min() * np.linspace(0.1, 0.9, 20)
    assert_agrees(cal.net_benefit(at), thresholds.net_benefit(design, at))


@also_degenerate
def test_cumulative(name, roles):
    cal, design = both(name, roles)
    assert_agrees(cal.cumulative(), thresholds.cumulative(design))


@regular
def test_hypotheses(name, roles):
    cal, design = both(name, roles)
    found, cumulative = cal.tests().set_index("test"), hypotheses.cumulative(design)
    if hypotheses.cumulative_is_simulated(design):
        chance, p_value = cumulative["p_value"], found.loc["cumulative", "p_value"]
        error = np.sqrt(chance * (1 - chance) * (1 / 1999 + 1 / hypotheses.N_PATHS))
        assert p_value == approx(chance, abs=4 * error + 2 / 2000)
        cumulative["p_value"] = p_value
    expected = {
        "spiegelhalter": hypotheses.spiegelhalter(design),
        "hosmer_lemeshow": hypotheses.hosmer_lemeshow(design, bins.quantile_edges(design)),
        "recalibration": hypotheses.recalibration(design),
        "cumulative": cumulative,
    }
    assert_agrees(found.loc[list(expected)], list(expected.values()))


@regular
def test_compare_models(name, roles):
    data = table(name)
    level, reference = (design_of(data, roles | {"pred": each}) for each in ("q", "p"))
    expected = {each: compare(level, reference, each, True) for each in terms.CLOSED_FORM}
    found = data.calib(**roles | {"pred": ["p", "q"]}).compare(terms=list(expected))
    assert_agrees(found, expected)


@pytest.mark.parametrize(
    ("name", "roles"),
    [
        *cases("ordinary", *CROSSED),
        *cases("nested", CLUSTER, EVERYTHING),
        *cases("partly_shared", CLUSTER | WEIGHTS | {"confidence": 0.8}),
        *cases("trials", TRIALS),
    ],
)
def test_compare_groups(name, roles):
    data = table(name)
    level, reference = (design_of(data[data["g"] == each], roles) for each in ("b", "a"))
    expected = {each: compare(level, reference, each) for each in terms.CLOSED_FORM}
    assert_agrees(data.calib(**roles, by="g").compare("g", "a", list(expected)), expected)


@pytest.mark.parametrize(("groups", "confidence"), [(3, 0.95), (8, 0.95), (8, 0.8)])
def test_pool(groups, confidence):
    data = simulated(150 * groups, groups=groups)
    # Groups differ in their level but not in their ranking, so only some terms have a tau2.
    data["p"] **= 0.6 + data["g"].factorize(sort=True)[0] / groups
    cal = data.calib(**ROLES, by="g", vcov="model")
    bounds = dict.fromkeys(("oe_ratio", "citl", "slope", "auc"), (-np.inf, np.inf))
    bounds |= {"observed": (0, 1), "predicted": (0, 1), "brier": (0, 1), "difference": (-1, 1)}

    estimates, expected = cal.metrics(list(bounds)), {}
    for term, rows in estimates.groupby("term", sort=False, observed=True):
        values, ses = rows[["estimate", "se"]].to_numpy().T
        expected[term] = pool(values, ses, term, confidence, bounds[term])
    assert {row["tau2"] > 0 for row in expected.values()} == {True, False}
    assert_agrees(
        calibframe.pool(estimates, "g", confidence=confidence, method="two_stage"), expected
    )

    points = cal.curve(at=[0.2, 0.5])
    expected = [
        pool(*rows[["observed", "se"]].to_numpy().T, "curve", confidence)
        for _, rows in points.groupby("at")
    ]
    assert_agrees(calibframe.pool(points, "g", confidence=confidence, method="two_stage"), expected)


DRAWS = np.random.default_rng(5).gamma(9, 0.004, (2, 199))


@pytest.mark.parametrize(("dof", "confidence"), [(3.5, 0.95), (200, 0.8)])
@pytest.mark.parametrize("name", ["slope", "ici", "reliability", "binned_resolution"])
def test_from_draws_to_an_interval(name, dof, confidence):
    term, (draws, noise), estimate = TERMS[name], DRAWS, 0.033
    given = (estimate, draws, dof, confidence)
    if name == "slope":
        given = (estimate + 0.985, draws + 0.985, dof, confidence)
        ends = resampling.percentile_interval(*given)
    elif name == "ici":
        ends = resampling.gap_interval(estimate, draws, noise / 8, dof, confidence)
    else:
        ends = resampling.component_interval(*given, term.bias, (0, 1))
    found = bootstrap.interval(term, *given[:2], noise / 8 if name == "ici" else None, *given[2:])
    p_value = resampling.bootstrap_p(*given, 1) if name == "slope" else np.nan
    expected = [resampling.standard_error(draws, dof), *ends, p_value]
    assert [found[each] for each in ("se", "lower", "upper", "p_value")] == approx(
        expected, nan_ok=True
    )


@pytest.mark.parametrize(("name", "two_sided"), [("brier", True), ("ece", False)])
def test_from_draws_to_a_simulated_row(name, two_sided):
    expected = resampling.simulated(0.02, DRAWS[0], 0.9, two_sided)
    assert among_draws(TERMS[name], 0.02, DRAWS[0], 0.9) == approx(list(expected.values()))


def test_the_bootstrap_has_the_designs_degrees_of_freedom():
    cal, design = both("few_clusters", ROLES | CLUSTER | WEIGHTS | {"vcov": "jackknife"})
    expected = terms.metrics(design)["observed"]["dof"]
    assert cal.metrics("brier", n_boot=20)["dof"].item() == approx(expected)
