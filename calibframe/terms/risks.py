"""Observed and predicted risk, their difference and their ratio."""

import numpy as np

from calibframe.engine.arrays import Fields, overwrite, times
from calibframe.engine.results import Status, flag
from calibframe.inference.intervals import LOG, LOGIT, Estimate
from calibframe.inference.intracluster import unvarying_size
from calibframe.inference.proportions import event_rate
from calibframe.inference.variance import Equation, Influence
from calibframe.study.rows import Rows
from calibframe.terms.term import POSITIVE, Assessment, Term


@Term("Observed risk", "observed")
def observed(on: Assessment) -> Estimate:
    """The mean of y."""
    return event_rate(on.sample)


@Term("Mean predicted risk", "predicted", scale=LOGIT)
def predicted(on: Assessment) -> Estimate:
    """The mean of p."""
    mean = on.sample.predicted

    def equation(rows: Rows) -> Equation:
        w = rows.filled(rows.pred_weight)
        M = None if rows.ipcw is None else [times(w, rows.weight)]
        return Equation(rows, [times(rows.p - rows.each(mean), rows.pred_weight)], [w], M)

    return Estimate(mean, on.sample.pred_status, Influence(on.sample, equation))


@Term("Observed \N{MINUS SIGN} predicted", "difference", ideal=0, bounds=(-1, 1))
def difference(on: Assessment) -> Estimate:
    """The mean of y minus the mean of p."""
    sample, value = on.sample, on.sample.observed - on.sample.predicted

    def equation(rows: Rows) -> Equation:
        score = rows.score(rows.y) - times(rows.p + rows.each(value), rows.pred_weight)
        return Equation(rows, [score], [rows.filled(rows.pred_weight)])

    def interval(estimate: Estimate) -> Fields:
        # With one class the residuals hide the outcome's variance; the rate's interval shows it.
        fields, one_class = estimate.wald(), sample.class_status == Status.ONE_CLASS
        if not one_class.any():
            return fields
        rate = event_rate(sample).fields()
        chance_of_none = (1 - np.abs(value)) ** unvarying_size(
            sample, sample.effective_n, sample.rarer
        )
        return overwrite(
            fields,
            one_class,
            status=flag(fields["status"], (True, rate["status"])),
            se=fields["se"] + 0 * rate["lower"],
            lower=np.minimum(fields["lower"], rate["lower"] - sample.predicted),
            upper=np.maximum(fields["upper"], rate["upper"] - sample.predicted),
            p_value=np.maximum(fields["p_value"], np.minimum(2 * chance_of_none, 1)),
        )

    return Estimate(value, sample.status, Influence(sample, equation), interval=interval)


@Term("O:E ratio", "O:E", ideal=1, bounds=POSITIVE, scale=LOG, pooling=LOG, decimals=2)
def oe_ratio(on: Assessment) -> Estimate:
    """Observed over expected events."""
    sample, ratio = on.sample, on.sample.observed / on.sample.predicted
    none, impossible = sample.observed == 0, sample.predicted == 0

    def equation(rows: Rows) -> Equation:
        expected = times(rows.p, rows.pred_weight)
        return Equation(rows, [rows.score(rows.y) - rows.each(ratio) * expected], [expected])

    def interval(estimate: Estimate) -> Fields:
        # With no events, P(none) <= exp(-ratio * E) bounds the ratio whatever the predictions.
        E = sample.predicted * unvarying_size(sample, sample.effective_n, sample.observed)
        tail = (1 - sample.design.confidence) / 2
        bound = {"lower": 0.0, "upper": -np.log(tail) / E, "p_value": np.minimum(2 * np.exp(-E), 1)}
        return overwrite(estimate.wald(), none & ~impossible, **bound)

    status = flag(sample.status, (none, Status.ONE_CLASS), (impossible, Status.CONTRADICTED))
    return Estimate(ratio, status, Influence(sample, equation), interval=interval)
