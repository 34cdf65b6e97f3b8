"""Agreement with statsmodels, scikit-learn and direct formulas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import stats
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from calibframe import CalibrationWarning
from tests.helpers import assess, simulated, term

SHAPES = {
    "usual": simulated(1500),
    "tied": simulated(1500, 1, decimals=1),
    "rare": simulated(6000, 2, rate=-5),
    "sorted": simulated(1500, 3).sort_values("y"),
}


@pytest.fixture(params=SHAPES)
def data(request):
    return SHAPES[request.param]


def glm(y, x, **options):
    return sm.GLM(y, x, sm.families.Binomial(), **options)


def test_coefficients(data):
    x, ones = logit(data["p"]), np.ones(len(data))
    fits = [glm(data["y"], ones, offset=x), glm(data["y"], sm.add_constant(x))]
    found = assess(data).coefficients()
    fitted = [each.fit(tol=1e-13) for each in fits]
    assert found["estimate"].tolist() == approx(np.concatenate([each.params for each in fitted]))
    assert found[["lower", "upper"]].to_numpy() == approx(
        np.vstack([each.conf_int() for each in fitted])
    )
    assert term(found, "slope", "p_value") == approx(fitted[1].t_test(([0, 1], 1)).pvalue, rel=1e-5)
    robust = fits[1].fit(tol=1e-13, cov_type="cluster", cov_kwds={"groups": data["c"]})
    found = assess(data, cluster="c", vcov="sandwich").coefficients()
    assert found["se"][1:].tolist() == approx(
        robust.bse * np.sqrt((len(data) - 2) / (len(data) - 1))
    )


def test_a_large_group_split_between_threads():
    data = simulated(600_000, clusters=5000)
    fit = glm(data["y"], sm.add_constant(logit(data["p"]))).fit(
        cov_type="cluster", cov_kwds={"groups": data["c"]}
    )
    found = assess(data, cluster="c", vcov="sandwich").coefficients()[1:]
    assert found["estimate"].tolist() == approx(fit.params)
    assert found["se"].tolist() == approx(fit.bse, rel=1e-5)


@pytest.mark.parametrize("weights", [None, "w"])
def test_scores(data, weights):
    y, p, w = data["y"], data["p"], data.get(weights)
    fitted = IsotonicRegression().fit_transform(p, y, sample_weight=w)
    cal = assess(data, weights=weights)
    for table, score in (
        (cal.brier(), metrics.brier_score_loss),
        (cal.log_loss(), metrics.log_loss),
    ):
        raw, best, flat = (
            score(y, x, sample_weight=w) for x in (p, fitted, 0 * p + np.average(y, weights=w))
        )
        assert table["estimate"][:4].tolist() == approx([raw, raw - best, flat - best, flat])
    assert term(cal.metrics("auc"), "auc") == approx(metrics.roc_auc_score(y, p, sample_weight=w))
    ici = np.average(np.abs(fitted - p), weights=w)
    assert term(cal.metrics("ici", "isotonic"), "ici") == approx(ici)


@pytest.mark.parametrize("strategy", ["uniform", "quantile"])
def test_bins(strategy):
    data = SHAPES["usual"]
    observed, predicted = calibration_curve(data["y"], data["p"], n_bins=10, strategy=strategy)
    found = assess(data).bins(10, strategy)
    assert approx(np.array([observed, predicted])) == found[["observed", "predicted"]].to_numpy().T
    errors = assess(data).metrics(["ece", "mce"], strategy=strategy)["estimate"].tolist()
    gap = np.abs(observed - predicted)
    assert errors == approx([np.average(gap, weights=found["n"]), gap.max()])


@pytest.mark.parametrize(
    ("ours", "theirs"), [("wilson",) * 2, ("jeffreys",) * 2, ("clopper_pearson", "beta")]
)
def test_bin_intervals(ours, theirs):
    found = assess(SHAPES["usual"], confidence=0.9).bins(interval=ours)
    expected = proportion_confint(found["events"], found["n"], 0.1, theirs)
    assert approx(np.array(expected)) == found[["lower", "upper"]].to_numpy().T


def test_weighted_quantile_edges(data):
    found = assess(data, weights="w").bins(4)
    edges = np.quantile(data["p"], [0.25, 0.5, 0.75, 1], weights=data["w"], method="inverted_cdf")
    assert found["right"].tolist() == approx(np.unique(edges))


def test_spline(data):
    x = logit(data["p"].to_numpy())
    found = assess(data).curve()
    levels = {4: [0.05, 0.35, 0.65, 0.95], 3: [0.1, 0.5, 0.9]}[found["parameter"][0]]
    knots = np.quantile(x, levels, method="inverted_cdf")

    def natural_basis(x):
        cubes = [
            (np.maximum(x - k, 0) ** 3 - np.maximum(x - knots[-1], 0) ** 3) / (knots[-1] - k)
            for k in knots[:-1]
        ]
        return np.column_stack([np.ones_like(x), x, *(each - cubes[-1] for each in cubes[:-1])])

    fit = glm(data["y"], natural_basis(x)).fit(tol=1e-13)
    expected = fit.get_prediction(natural_basis(logit(found["at"].to_numpy()))).summary_frame()
    assert found[["observed", "se", "lower", "upper"]].to_numpy() == approx(
        expected.to_numpy(), rel=1e-5
    )
    assert (found["simultaneous_lower"] < found["lower"]).all()
    gap = np.abs(fit.fittedvalues - data["p"])
    errors = assess(data).metrics(["ici", "e50", "e90", "emax"])["estimate"].tolist()
    assert errors == approx([gap.mean(), *np.quantile(gap, [0.5, 0.9, 1], method="inverted_cdf")])


@pytest.mark.parametrize("n", [1500, 30_000])
def test_local_smoothers(n):
    data = simulated(n)
    found = assess(data).curve("lowess")
    expected = sm.nonparametric.lowess(data["y"], data["p"], it=0, xvals=found["at"].to_numpy())
    assert found["observed"].tolist() == approx(expected.clip(0, 1), abs=1e-4)
    found = assess(data).curve("kernel", bandwidth=0.1, kernel="epanechnikov")
    kernel = np.maximum(1 - ((found[["at"]].to_numpy() - data["p"].to_numpy()) / 0.1) ** 2, 0)
    expected = kernel @ data[["y", "p"]].to_numpy() / kernel.sum(axis=1, keepdims=True)
    assert found[["observed", "predicted"]].to_numpy() == approx(expected, abs=1e-4)


def test_hosmer_lemeshow_and_cumulative_statistics(data):
    cal = assess(data, vcov="model")
    found, bins = cal.tests().set_index("test"), cal.bins()
    statistic = (
        bins["n"] * bins["difference"] ** 2 / (bins["predicted"] * (1 - bins["predicted"]))
    ).sum()
    assert found.loc["hosmer_lemeshow", ["statistic", "dof", "p_value"]].tolist() == approx(
        [statistic, len(bins), stats.chi2.sf(statistic, len(bins))]
    )
    path = (data["y"] - data["p"]).groupby(data["p"]).sum().cumsum()
    sd = np.sqrt((data["p"] * (1 - data["p"])).sum())
    assert found.loc["cumulative", "statistic"] == approx(path.abs().max() / sd)
    table = cal.cumulative()
    assert table["estimate"].tolist() == approx(path[table["at"]] / len(data))


def test_adjusted_p_values():
    found = assess(SHAPES["usual"], pred=["p", "q"], by="g").tests("fdr_bh")
    for _, family in found.groupby(["model", "test"]):
        assert family["p_value"].tolist() == approx(
            multipletests(family["p_unadjusted"], method="fdr_bh")[1]
        )


def test_net_benefit(data):
    for _, row in assess(data).net_benefit([0.01, 0.3]).iterrows():
        gain = np.where(data["y"], 1, -row["threshold"] / (1 - row["threshold"]))
        treated = gain * (data["p"] >= row["threshold"])
        assert row[["estimate", "se", "treat_all"]].tolist() == approx(
            [treated.mean(), stats.sem(treated), gain.mean()]
        )


def test_net_benefit_interval_joins_two_wilson_intervals():
    # Three true positives and no false one: the sample alone hides the cost of a false one.
    data = pd.DataFrame({"p": [0.95] * 3 + [0.2] * 47, "y": [1] * 10 + [0] * 40})
    row = assess(data).net_benefit(0.9).iloc[0]
    # The standard error of a mean has n - 1, which sets the equivalent size.
    (least, most), (_, many) = (proportion_confint(49 * x, 49, method="wilson") for x in (0.06, 0))
    assert [row["lower"], row["upper"]] == approx([0.06 - np.hypot(0.06 - least, 9 * many), most])


def test_cumulative_band_allows_for_events_that_were_not_seen():
    data = pd.DataFrame({"p": [0.1] * 8 + [0.5] * 32, "y": [0] * 8 + [0, 1] * 16})
    first = assess(data).cumulative().iloc[0]
    _, highest_rate = proportion_confint(0, 8, method="wilson")
    assert first["upper"] == approx(0.2 * (highest_rate - 0.1))


def test_distribution():
    data = SHAPES["usual"]
    found = assess(data, weights="w").distribution(12)
    edges, events = np.r_[found["left"][0], found["right"]], data[data["y"] == 1]
    assert found["n"].tolist() == np.histogram(data["p"], edges)[0].tolist()
    assert found["event_share"].tolist() == approx(
        np.histogram(events["p"], edges, weights=events["w"])[0] / events["w"].sum()
    )


def test_ferro_fricker_correction():
    cal = assess(SHAPES["tied"])
    bins, n = cal.bins(strategy="unique"), len(SHAPES["tied"])
    plain, corrected = (
        cal.brier("binned", strategy="unique", bias_correct=each)["estimate"]
        for each in (False, True)
    )
    within = (bins["n"] / (bins["n"] - 1) * bins["observed"] * (1 - bins["observed"])).sum() / n
    overall = plain[3] / (n - 1)
    assert (corrected - plain)[:4].tolist() == approx([0, -within, overall - within, overall])


def test_boundary_predictions_are_the_limit_of_clipping():
    data = pd.concat([simulated(300)[["p", "y"]], pd.DataFrame({"p": [0, 0, 1], "y": [0, 0, 1]})])
    found = assess(data).coefficients()
    assert found["n_boundary"].tolist() == [3] * 3
    assert found["estimate"].tolist() == approx(assess(data, clip=1e-15).coefficients()["estimate"])

    data = pd.concat([data, pd.DataFrame({"p": [0], "y": [1]})])
    with pytest.warns(CalibrationWarning, match="clip=") as caught:
        found = assess(data).metrics(["citl", "slope", "log_loss", "brier"])
    assert len(caught) == 1
    assert found["status"].tolist() == ["ok", "contradicted", "contradicted", "ok"]
    assert term(found, "log_loss") == np.inf
    assert expit(logit(data["p"]) + term(found, "citl")).sum() == approx(data["y"].sum())
    clipped = assess(data, clip=0.01).metrics(["slope", "brier"])
    fit = glm(data["y"], sm.add_constant(logit(data["p"].clip(0.01, 0.99)))).fit()
    assert clipped["estimate"].tolist() == approx([fit.params.iloc[1], term(found, "brier")])


def test_tiny_predictions():
    data = simulated(300)[["p", "y"]]
    data.loc[0] = 1e-300, 1
    found = assess(data).coefficients()
    x = logit(data["p"])
    residual = data["y"] - expit(term(found, "intercept") + term(found, "slope") * x)
    assert [residual.sum(), residual @ x] == approx([0, 0], abs=1e-6)
