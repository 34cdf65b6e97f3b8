"""For one design, whether each interval covered its truth and each test kept its null.

Each measure yields a name and a Series of 1 (it did), 0 (it did not) or NaN (none was given).
"""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy.special import logit

from benchmarks import truths
from benchmarks.truths import difference_up_to, rate_between, true_risk, typical_predictions

CLOSED_FORM = (
    "observed predicted difference oe_ratio citl intercept slope brier uncertainty brier_skill "
    "log_loss auc discrimination_slope debiased_reliability"
)
RESAMPLED = "slope reliability resolution log_loss_reliability ici e90 emax ece mce"
PAIRED = ("oe_ratio", "citl", "slope", "brier", "auc", "debiased_reliability")


def covers(table, truth, lower="lower", upper="upper"):
    # The population's grid leaves its "exact" zeros a little above zero.
    inside = (table[lower] <= truth + 1e-7) & (table[upper] >= truth - 1e-7)
    return inside.astype(float).where(table[lower].notna())


def _by_term(prefix, table, truth):
    hits = covers(table, table["term"].map(truth))
    for name, each in hits.groupby(table["term"], sort=False):
        yield f"{prefix}`{name}`", each


def _keeps_null(prefix, table, name):
    kept = (table["p_value"] > 0.05).astype(float).where(table["p_value"].notna())
    for label, each in kept.groupby(table[name], sort=False):
        yield f"{prefix}`{label}`", each


def estimates(data, design, truth):
    cal = data.calib(**design.roles)
    yield from _by_term("", cal.metrics(CLOSED_FORM.split()), truths.terms(design.centre, truth))
    bins = cal.bins()
    low, high = bins["left"].where(bins["bin"] > 1, 0), bins["right"].where(bins["bin"] < 10, 1)
    yield "bins", covers(bins, rate_between(low, high, design.centre, truth))


def equal_width_bins(data, design, truth):
    bins = data.calib(**design.roles).bins(10, "uniform").query("n > 0")
    yield (
        "equal-width bins",
        covers(bins, rate_between(bins["left"], bins["right"], design.centre, truth)),
    )


def cut_offs(data, design, truth):
    """Each is also read in the tail where it rests on 1% of the subjects."""
    cal = data.calib(**design.roles)
    thresholds = [*typical_predictions(design.centre), *typical_predictions(design.centre, [0.99])]
    benefit = cal.net_benefit(thresholds)
    hits = covers(
        benefit, np.tile(truths.net_benefit(thresholds, design.centre, truth), len(benefit) // 4)
    )
    in_tail = benefit["threshold"] == benefit["threshold"].max()
    yield "net benefit", hits[~in_tail]
    yield "net benefit, tail", hits[in_tail]
    path = cal.cumulative()
    hits = covers(path, difference_up_to(path["at"], design.centre, truth))
    point = path.groupby("rep").cumcount() + 1
    yield "cumulative", hits[point.isin([10, 50, 90])]
    yield "cumulative, tail", hits[point == 1]


def differences(data, design, truth):
    both = {"pred": ["p", "q"]}
    cal = data.calib(**design.roles)
    yield from _by_term(
        "between models: ",
        cal(**both).compare(terms=PAIRED),
        truths.differences(design.centre, truth),
    )
    yield "between groups", covers(cal(by=["rep", "half"]).compare("half", terms=PAIRED), 0)


def curves(data, design, truth):
    cal, at = data.calib(**design.roles), typical_predictions(design.centre)
    # Local smoothers estimate a smoothed truth, which is known only if it is the diagonal.
    for method in ("spline", "logistic", *("kernel", "lowess") * (truth == "calibrated")):
        curve = cal.curve(method, at)
        yield f"{method} band", covers(curve, true_risk(curve["predicted"], truth))
    curve = cal.curve()
    whole = covers(curve, true_risk(curve["at"], truth), "simultaneous_lower", "simultaneous_upper")
    ends = curve.groupby("rep").nth([0, -1])
    yield "spline band, ends", covers(ends, true_risk(ends["at"], truth))
    yield "simultaneous band", whole.groupby(curve["rep"]).min()


def tests(data, design, truth):
    if truth == "calibrated":
        yield from _keeps_null("", data.calib(**design.roles).tests(), "test")


def along(data, design, truth):
    """The covariate is unrelated to the risk, so every true rate is the overall one."""
    cal, rate = data.calib(**design.roles), truths.terms(design.centre, truth)["observed"]
    tables = {"bins": cal.bins(5, along="x"), "spline": cal.curve(at=[-1.3, 0, 1.3], along="x")}
    for name, table in tables.items():
        yield f"along: {name}", covers(table, rate)
        if truth == "calibrated":
            ends = "expected_lower", "expected_upper"
            yield f"along: {name}, expected range", covers(table, table["observed"], *ends)


def tests_along(data, design, truth):
    if truth == "calibrated":
        yield from _keeps_null("along: ", data.calib(**design.roles).tests(along="x"), "test")


def simulations(data, design, truth):
    if truth == "calibrated":
        cal = data.calib(**design.roles)
        yield from _keeps_null(
            "simulate: ", cal.simulate(["citl", "slope", "reliability", "ece"], 199), "term"
        )


def consistency_band(data, design, truth):
    if truth == "calibrated":
        curve = data.calib(**design.roles).curve("isotonic", typical_predictions(design.centre))
        yield "isotonic band", covers(curve, curve["observed"])


def bootstrap(data, design, truth):
    found = data.calib(**design.roles).metrics(RESAMPLED.split(), n_boot=199)
    yield from _by_term("bootstrap: ", found, truths.terms(design.centre, truth))


def statsmodels_default(data, design, truth):
    """The interval that GLM(...).fit(cov_type="cluster") gives."""
    if design.clusters < 8 or design.weighted or design.censored or design.kind or design.n < 1000:
        return
    ends = []
    for _, rows in data.groupby("rep"):
        y = rows["y"].to_numpy(float)
        x = logit(rows["p"].to_numpy())
        family = sm.families.Binomial()
        models = sm.GLM(y, np.ones_like(y), family, offset=x), sm.GLM(y, sm.add_constant(x), family)
        for name, model in zip(("citl", "slope"), models, strict=True):
            fit = model.fit(cov_type="cluster", cov_kwds={"groups": rows["cluster"].to_numpy()})
            ends.append((name, *fit.conf_int()[-1]))
    table = pd.DataFrame(ends, columns=["term", "lower", "upper"])
    yield from _by_term("statsmodels: ", table, truths.terms(design.centre, truth))
