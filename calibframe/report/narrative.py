"""The report's account of what was computed, in words that can go into a paper."""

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
        "cubic spline in the predicted log-odds with 4 knots (fewer in small groups); the ICI is "
        "that curve's mean absolute distance from the diagonal.",
        "Net benefit counts those at or above a threshold as treated.",
        _variance(roles),
        "They were built on the log scale for O:E, and on the logit scale for the Brier "
        "score and the AUC.",
    ]
    if pooled_over:
        said.append(
            f"Estimates were pooled over {listing(pooled_over)} by random-effects meta-analysis "
            "(REML, Hartung-Knapp intervals no narrower than the ordinary ones, and prediction "
            "intervals on k - 2 degrees of freedom), with O:E on the log scale and the AUC "
            "on the logit scale."
        )
    if is_compared:
        said.append(
            f"Models were compared with {roles.pred[0]!r} on the same rows, with paired "
            "standard errors."
        )
    return " ".join(said)
