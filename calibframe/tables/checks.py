"""A checklist for the design and the data, with what to do about each finding."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy

from calibframe.engine.arrays import logit, sum_by, times
from calibframe.engine.results import Axis, Job, Schema, Status, Table
from calibframe.fits.bins import Binning, cut
from calibframe.fits.logistic import line_fit
from calibframe.study.sample import Sample
from calibframe.tables.design_checks import DESIGN_CHECKS, Finding
from calibframe.tables.hypotheses import hosmer_lemeshow
from calibframe.terms import TERMS
from calibframe.terms.term import Assessment, Options


def _not_estimable(on: Assessment) -> Finding:
    status = TERMS["slope"].of(on).status
    message = "The slope cannot be estimated ({}). Rely on O:E and the bins, or merge small groups."
    return Finding(status != Status.OK, True, message, (np.array(Status.NAMES)[status],))


def _no_follow_up(on: Assessment) -> Finding:
    message = (
        "Nobody was followed to the horizon, overall or in a whole region of risk, so the data "
        "cannot show the outcome there. Use an earlier horizon."
    )
    return Finding(on.sample.status == Status.NO_FOLLOW_UP, True, message)


def _missing(on: Assessment) -> Finding:
    missing = on.sample.n_missing
    share = missing / (missing + on.sample.totals["n"])
    message = (
        "Rows left out for a missing outcome or prediction: {:,} ({:.1%}). Find out whether they "
        "differ from the rest; if follow-up was cut short, give time= and horizon=."
    )
    return Finding(missing > 0, share > 0.05, message, (missing, share))


def _heavy_censoring(on: Assessment) -> Finding:
    share = on.sample.totals["lost"] / on.sample.totals["n"]
    message = (
        "{:.0%} of subjects were censored before the horizon, so the results lean on censoring "
        "being unrelated to the outcome, given what censoring= allows for. Name there any other "
        "cause of dropping out, or use an earlier horizon."
    )
    return Finding(share > 0.3, share > 0.5, message, (share,))


def _few_events(on: Assessment) -> Finding:
    totals, fewer = on.sample.totals, on.sample.rarer
    events, others = totals["events"], totals["non_events"]
    message = (
        "Events: {:,}; non-events: {:,}. With under 100 of either, estimates are imprecise. "
        "Read the intervals, and use simulate() to see what chance alone produces."
    )
    return Finding((totals["n"] > 0) & (fewer < 100), fewer < 50, message, (events, others))


def _sparse_bins(on: Assessment) -> Finding:
    bins = cut(on.sample, Binning())
    n, events = bins.sample.totals["n"], bins.sample.totals["events"]
    sparse = bins.groups.sum((n > 0) & (np.minimum(events, n - events) < 5))
    message = (
        "{} of {} quantile bins hold fewer than 5 events or non-events. Use fewer bins or a "
        "smooth curve, and do not read a pattern into single points."
    )
    return Finding(sparse > 0, 2 * sparse > bins.groups.sizes, message, (sparse, bins.groups.sizes))


def _narrow_range(on: Assessment) -> Finding:
    low, high = on.sample.rows.quantiles(np.array([0.05, 0.95]))
    width = np.where(low == high, 0, logit(high) - logit(low))
    message = (
        "Nine in ten predictions lie between {:.3g} and {:.3g}. So narrow a range says little "
        "about the slope; rely on O:E and calibration-in-the-large."
    )
    return Finding(width < 1, width < 0.5, message, (low, high))


def _boundary(on: Assessment) -> Finding:
    exact, wrong = (on.sample.extremes[name] for name in ("n_boundary", "n_contradicted"))
    message = (
        "Predictions of exactly 0 or 1: {:,}, of which wrong: {:,}. Use unrounded predictions, "
        "or set clip= to a bound chosen without looking at the outcomes."
    )
    return Finding(exact > 0, wrong > 0, message, (exact, wrong))


def _influential_rows(on: Assessment) -> Finding:
    by_subject = on.sample.under(
        on.sample.design.replace(clustered=False, crossed=False, stratified=False).resampled
    )
    slope = line_fit(by_subject)[1]
    assert slope.influence is not None
    deviations = slope.influence.deviations(slope.index, by_subject.design)
    shift = deviations.groups.max(np.abs(deviations["d"][0]))
    in_se = shift / slope.se
    message = (
        "Leaving out one subject moves the slope by about {:.2g} ({:.1f} standard errors). Look at "
        "the most extreme predictions that proved wrong, and compare the results under clip=."
    )
    return Finding(in_se > 0.5, in_se > 0.75, message, (shift, in_se))


def _few_clusters(on: Assessment) -> Finding:
    number = on.sample.fewest_clusters
    message = (
        "Clusters: {}. With under 20, intervals are wide and tests have little power; with one "
        "there are none. Keep the default jackknife, and pool groups where that makes sense."
    )
    found = on.sample.design.clustered & (number > 0) & (number < 20)
    return Finding(found, number < 8, message, (number,))


def _unequal_clusters(on: Assessment) -> Finding:
    rows, design = on.sample.rows, on.sample.design
    units = design.resampled.units(rows, size=[rows.filled(rows.pred_weight)])
    (size,) = units["size"]
    effective = units.total(size) ** 2 / units.total(size**2)
    message = (
        "The {:,} clusters are so unequal that they count as about {:.0f}, and the largest holds "
        "{:.0%} of the data. Keep the default jackknife, and repeat the analysis without it."
    )
    found = design.clustered & (effective < units.number / 2)
    largest = units.groups.max(size) / units.total(size)
    return Finding(found, effective < 10, message, (on.sample.n_clusters, effective, largest))


def _extreme_weights(on: Assessment) -> Finding:
    rows, totals = on.sample.rows, on.sample.totals
    squares = rows.groups.sum(times(rows.filled(rows.pred_weight), rows.weight))
    effective = totals["pred_weight"] ** 2 / squares
    message = (
        "The weights are so uneven that {:,} subjects count as about {:,.0f}. Check the largest "
        "weights, and compare the results after trimming them."
    )
    n = totals["n"]
    return Finding(effective < n / 2, effective < n / 5, message, (n, effective))


def _binning(on: Assessment) -> Finding:
    rules = [Binning.of(kind, n) for kind in ("quantile", "uniform") for n in (5, 10, 20)]
    p_values = np.array([hosmer_lemeshow(on.sample, rule)["p_value"] for rule in rules])
    least, most = np.fmin.reduce(p_values), np.fmax.reduce(p_values)
    message = (
        "Across 5, 10 and 20 quantile or equal-width bins, the Hosmer-Lemeshow p-value runs from "
        "{:.2g} to {:.2g}. Report the rule that you chose in advance, and see bin_sensitivity()."
    )
    return Finding((least < 0.01) & (most > 0.05), False, message, (least, most))


def _opposite_errors(on: Assessment) -> Finding:
    overall, by_bin = TERMS["difference"].of(on).value, TERMS["ece"].of(on).value
    is_real = hosmer_lemeshow(on.sample, Binning())["p_value"] < 0.01
    message = (
        "Observed and predicted risk differ by only {:.3f} overall, but by {:.3f} within bins: "
        "errors in opposite directions cancel. Read the curve and the slope, not O:E alone."
    )
    return Finding(
        is_real & (np.abs(overall) < by_bin / 2), True, message, (np.abs(overall), by_bin)
    )


def _reversed(on: Assessment) -> Finding:
    auc = TERMS["auc"].of(on).fields()
    message = (
        "Higher predictions go with fewer events (AUC {:.2f}). Check that the predictions are "
        "for the outcome that is coded as the event, and not for its opposite."
    ) + " If they are chances of survival, use 1 minus them." * on.sample.design.censored
    return Finding(auc["estimate"] < 0.5 - 1e-9, auc["upper"] < 0.5, message, (auc["estimate"],))


def _merged_base_rates(on: Assessment) -> Finding:
    rows, sample = on.sample.rows, on.sample
    keys = [
        *rows.used_for("merged").values(),
        *(x for x in (rows.cluster, rows.stratum) if x is not None),
    ]
    skill, n = np.zeros(len(sample)), sample.effective_n
    for key in keys:
        codes, _, levels = rows.groups.distinct(key)
        weight = rows.filled(rows.outcome_weight)
        mass, events = (sum_by(codes, x, levels.n_rows) for x in (weight, weight * rows.y))
        between = levels.sum(np.nan_to_num(events**2 / mass)) / sample.totals["outcome_weight"]
        share = (between - sample.observed**2) / (sample.observed * (1 - sample.observed))
        # Chance alone gives k groups the share (k - 1) / n.
        k = levels.sizes
        is_real = (n > 20 * k) & (scipy.special.chdtrc(k - 1, n * share) < 0.001)
        skill = np.fmax(skill, np.where(is_real, (share - (k - 1) / n) / (1 - k / n), 0))
    message = (
        "Groups with different event rates are merged here. Forecasting each one's own rate "
        "would earn a Brier skill of {:.2f}, and it lifts the AUC too. Assess them with by=, or "
        "give their rates as brier(reference=)."
    )
    return Finding(skill > 0.05, skill > 0.15, message, (skill,))


CHECKS: dict[str, Callable[[Assessment], Finding]] = {
    "not_estimable": _not_estimable,
    "missing_outcomes": _missing,
    "heavy_censoring": _heavy_censoring,
    "few_events": _few_events,
    "sparse_bins": _sparse_bins,
    "narrow_range": _narrow_range,
    "boundary_predictions": _boundary,
    "influential_rows": _influential_rows,
    "few_clusters": _few_clusters,
    "unequal_clusters": _unequal_clusters,
    "extreme_weights": _extreme_weights,
    "binning_sensitivity": _binning,
    "opposite_errors": _opposite_errors,
    "reversed_predictions": _reversed,
    "no_follow_up": _no_follow_up,
    "merged_base_rates": _merged_base_rates,
}
#: Findings that rest on the declared design, and so are dropped where that proves wrong.
_BLAME_THE_MODEL = ("binning_sensitivity", "opposite_errors")


def _table(sample: Sample) -> Table:
    if sample.repeats is not None:
        # The first repeat stands for all.
        first = sample.repeats[0].select(sample.repeats[1].starts)
        sample = replace(first, n_missing=sample.counts()["n_missing"].astype(np.int64))
    on = Assessment(sample.ranked, Options())
    of_design = [check(sample, on) for check in DESIGN_CHECKS.values()]
    is_sound = ~np.any(
        [
            x.found
            for x, name in zip(of_design, DESIGN_CHECKS, strict=True)
            if name != "fitted_on_these_rows"
        ],
        axis=0,
    )
    of_data = {name: check(on) for name, check in CHECKS.items()}
    for name in _BLAME_THE_MODEL:
        of_data[name] = replace(of_data[name], found=of_data[name].found & is_sound)
    findings = [*of_data.values(), *of_design]
    found = np.array([each.found for each in findings])
    message = np.full(found.shape, "", dtype=object)
    for slot, group in zip(*np.nonzero(found), strict=True):
        finding = findings[slot]
        message[slot, group] = finding.message.format(*(each[group] for each in finding.values))
    serious = np.array([each.found & each.serious for each in findings])
    return Table.from_grid(
        {"severity": np.where(serious, "warning", "note"), "message": message}, found
    )


CHECKING = Job(
    Schema((Axis("check", (*CHECKS, *DESIGN_CHECKS)),), ("severity", "message"), marker="message"),
    _table,
)
