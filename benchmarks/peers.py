"""How the same numbers are computed without calibframe. Most take the rows of one group."""

import numpy as np
import polars as pl
import statsmodels.api as sm
from model_diagnostics.scoring import SquaredError, decompose
from scipy.special import logit
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression


def _glm(y, x, **options):
    return sm.GLM(y, x, sm.families.Binomial(), **options)


def _weights(rows, shape):
    return rows["w"].to_numpy() if shape.weighted else None


def line(y, p, weights=None, **options):
    return _glm(y, sm.add_constant(logit(p), has_constant="add"), var_weights=weights).fit(
        **options
    )


def coefficients(rows, shape):
    y, p, weights = rows["y"].to_numpy(), rows["p"].to_numpy(), _weights(rows, shape)
    options = (
        {"cov_type": "cluster", "cov_kwds": {"groups": rows["c"].to_numpy()}}
        if shape.cluster_size
        else {}
    )
    offset = _glm(y, np.ones(len(y)), offset=logit(p), var_weights=weights).fit(**options)
    return [(fit.params, fit.bse) for fit in (offset, line(y, p, weights, **options))]


def bins(rows, shape, strategy="quantile"):
    return calibration_curve(rows["y"], rows["p"], n_bins=10, strategy=strategy)


def polars_bins(frame, shape, strategy="quantile"):
    """Takes the whole table, already as a polars frame."""
    p, y, w = pl.col("p"), pl.col("y"), pl.col("w")
    share = p if strategy == "uniform" else p.rank("max") / pl.len()
    share = share.over(shape.by) if shape.by and strategy != "uniform" else share
    means = [((each * w).sum() / w.sum()) if shape.weighted else each.mean() for each in (p, y)]
    keys = [*shape.by, "bin"]
    binned = frame.with_columns(bin=(10 * share).ceil().cast(pl.Int8))
    return binned.group_by(keys).agg(pl.len(), *means).sort(keys)


def brier(rows, shape):
    return decompose(
        rows["y"].to_numpy(),
        rows["p"].to_numpy(),
        _weights(rows, shape),
        scoring_function=SquaredError(),
    )


def auc(rows, shape):
    return metrics.roc_auc_score(rows["y"], rows["p"], sample_weight=_weights(rows, shape))


def summary(rows, shape):
    score = metrics.brier_score_loss(rows["y"], rows["p"], sample_weight=_weights(rows, shape))
    return rows[["y", "p"]].mean(), coefficients(rows, shape), score, auc(rows, shape)


def lowess(rows, shape):
    return sm.nonparametric.lowess(rows["y"], rows["p"], it=0, delta=0.01 * np.ptp(rows["p"]))


def isotonic(rows, shape):
    return IsotonicRegression().fit(rows["p"], rows["y"], _weights(rows, shape))


def log_loss(rows, shape):
    fitted = isotonic(rows, shape).predict(rows["p"])
    return [
        metrics.log_loss(rows["y"], each, sample_weight=_weights(rows, shape))
        for each in (rows["p"], fitted)
    ]


def recalibration(rows, shape):
    return line(rows["y"].to_numpy(), rows["p"].to_numpy(), _weights(rows, shape)).params


def cross_fit(rows, shape):
    y, p, fold = (rows[name].to_numpy() for name in ("y", "p", "fold"))
    result = np.empty(len(p))
    for each in np.unique(fold):
        held = fold == each
        result[held] = line(y[~held], p[~held]).predict(
            sm.add_constant(logit(p[held]), has_constant="add")
        )
    return result
