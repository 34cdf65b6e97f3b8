"""The report's account of what was computed, in words that can go into a paper."""

from typing import Any

from calibframe.data.roles import Roles
from calibframe.errors import listing
from calibframe.version import __version__


def _design(roles: Roles) -> list[str]:
    within = f", separately for each {listing(roles.by)}" if roles.by else ""
    event = "" if roles.event is None else f" (event: {roles.event!r})"
    said = [
        f"The predictions {listing(roles.pred)} were assessed against the outcome "
        f"{roles.outcome!r}{event}{within}, with calibframe {__version__}.",
        "Rows that lacked the outcome or a prediction were left out and counted; nothing was "
        "imputed.",
    ]
    if roles.trials is not None:
        said.append(f"Each row stood for {roles.trials!r} subjects.")
    if roles.weights is not None:
        said.append(f"Estimates were weighted by {roles.weights!r}; counts were not.")
    if roles.prevalence is not None:
        said.append(
            f"Cases and controls were weighted to the prevalence {roles.prevalence!r}, and their "
            "numbers were taken as fixed."
        )
    if roles.repeat:
        said.append(f"Results for each {listing(roles.repeat)} were combined by Rubin's rules.")
    if roles.time is not None:
        competing = f", with {listing(roles.competing)} as competing events" * bool(roles.competing)
        given = "".join(f" and {each!r}" for each in roles.censoring_columns)
        strata = (
            "each group" if roles.censoring == "overall" else f"strata of predicted risk{given}"
        )
        when = (
            f"by its own horizon ({roles.horizon})"
            if roles.has_horizons
            else roles.horizon_in_words
        )
        said.append(
            f"The outcome was the event {when} of {roles.time!r}{competing}. Subjects were "
            "weighted by the inverse Kaplan-Meier probability of still being followed, which "
            f"assumes independent censoring within {strata}."
        )
    said.append(
        "Predictions were not clipped."
        if roles.clip is None
        else (
            f"For statistics on the logit scale, predictions were clipped at {roles.clip:g} from "
            "0 and 1."
        )
    )
    return said


def _variance(roles: Roles) -> str:
    level, design = f"Intervals are {100 * roles.confidence:g}% confidence intervals", roles.design
    if design.estimator == "model":
        ignored = " and so ignore the clusters or strata" * (design.clustered or design.stratified)
        return f"{level} from model-based standard errors, which take rows as independent{ignored}."
    keys = [x for x in (roles.cluster, roles.crossed) if x and x != (roles.serial,)]
    ways = [f"clusters of {listing(each)}" for each in keys]
    ways += [f"blocks of consecutive {roles.serial!r}"] * design.serial
    units = " crossed with ".join(ways) or "subjects"
    units += f" within strata of {listing(roles.strata)}" * design.stratified
    if design.estimator == "sandwich":
        return (
            f"{level} from the sandwich variance over {units}, with the design's degrees of "
            "freedom."
        )
    floor = ", and no narrower than for independent subjects" * (
        design.is_guarded and design.clustered and not design.stratified
    )
    return (
        f"{level} from the one-step jackknife over {units}, with Satterthwaite degrees of "
        f"freedom{floor}."
    )


def methods(roles: Roles, pooled_over: tuple[object, ...], is_compared: bool) -> str:
    said = [
        *_design(roles),
        "O:E is the ratio of observed to expected events. Calibration-in-the-large is the "
        "intercept of a logistic regression with the predicted log-odds as an offset, and the "
        "calibration slope is their coefficient in an unpenalized logistic regression.",
        "The Brier score is the mean squared error of the predictions, and discrimination is "
        "measured by the area under the ROC curve (AUC), with DeLong's placement values.",
        "Calibration plots show 10 quantile bins with Wilson intervals, and a logistic restricted "
        "cubic spline in the predicted log-odds with 4 knots (fewer in small groups).",
        "Net benefit counts those at or above a threshold as treated.",
        _variance(roles),
        "They were built on the log scale for O:E, and on the logit scale for the Brier "
        "score and the AUC.",
    ]
    if pooled_over:
        said.append(
            f"Estimates were pooled over {listing(pooled_over)} with random effects: O:E, "
            "calibration-in-the-large and the slope by one-stage mixed models, and other "
            "measures with variances smoothed across groups. Intervals are at least Hartung and "
            "Knapp's, and prediction intervals allow for the uncertainty in the heterogeneity."
        )
    if is_compared:
        said.append(
            f"Models were compared with {roles.pred[0]!r} on the same rows, with paired "
            "standard errors."
        )
    return " ".join(said)


def participants(
    roles: Roles, counts: Any, groups: list[Any], n_groups: int, is_whole: bool
) -> str:
    where = f" in {n_groups:,} groups of {listing(groups)}" if groups else ""
    said = f"{counts['n']:,.0f} subjects with {counts['events']:,.0f} events were analysed{where}."
    if not is_whole:
        said = (
            f"The largest of {n_groups:,} groups of {listing(groups)} has {counts['n']:,.0f} "
            f"subjects and {counts['events']:,.0f} events. The groups cannot be added up, so "
            "there is no overall result."
        )
    if roles.time is not None:
        said += f" {counts['n_censored']:,.0f} were censored before the horizon."
    return said + f" Left out for a missing outcome or prediction: {counts['n_missing']:,.0f}."
