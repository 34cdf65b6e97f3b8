"""Fully nested cross-validation of a scikit-learn model together with its recalibration."""

from collections.abc import Hashable
from importlib.util import find_spec
from typing import Any

import numpy as np
import pandas as pd

from calibframe.data.columns import check_names, columns_of
from calibframe.data.labels import distinct_rows
from calibframe.data.pandas.frames import FrameSource
from calibframe.data.reading import read_cases
from calibframe.data.roles import Names, Roles, as_names
from calibframe.engine.arrays import Array
from calibframe.engine.threads import advance, tracking
from calibframe.errors import CalibrationError, check_choice, check_count, listing
from calibframe.recalibration.fitting import fit
from calibframe.recalibration.nodes import METHODS
from calibframe.recalibration.splits import (
    Examples,
    fitted,
    given_folds,
    in_repeats,
    inner_splits,
    outer_splits,
)


def nested_predict(
    estimator: Any,
    data: pd.DataFrame,
    *,
    features: Names,
    outcome: Hashable,
    fold: Hashable = None,
    cv: Any = None,
    cluster: Names = None,
    method: str = "logistic",
    name: str = "pred",
    event: object = None,
    weights: Hashable = None,
    clip: float | None = None,
    inner_cv: int = 5,
    seed: int = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Out-of-fold predictions, raw and recalibrated, that no held-out outcome has touched.

    For each outer fold, an inner cross-validation of the training rows gives the predictions
    that the recalibration is fitted on. The model is then fitted to all the training rows.
    Needs the extra ``sklearn``.

    Parameters
    ----------
    estimator
        A scikit-learn classifier or pipeline with ``predict_proba``. It is cloned.
    data, features, outcome, event
        A pandas frame, the model's columns, and the outcome as in :func:`assess`.
        Rows without an outcome are predicted, but not trained on.
    fold, cv
        A column of folds; or else a number of folds (default 5), a splitter, or pairs of row
        positions. A splitter gets the features, the outcome and, as its groups, the clusters.
        One that knows nothing of groups is applied to whole clusters, in order of first
        appearance. A splitter inside the estimator, as in ``GridSearchCV``, is treated alike.
    cluster
        Units that stay whole in the outer and the inner splits.
    method, clip, weights
        As for :meth:`Calibration.fit_recalibration`. The estimator is not given the weights.
        Without ``clip``, a prediction of exactly 0 or 1 is recalibrated as if it were 1 / (2 n)
        from that end, for n training rows. The raw column keeps it.
    name, inner_cv, progress
        The new column, the number of inner folds, and whether slow work shows a bar.
    seed
        Seeds the folds, and any ``random_state`` of the estimator or a splitter that is ``None``.

    Returns
    -------
    pandas.DataFrame
        The data with ``fold`` (unless it was given), ``<name>`` and ``<name>_recalibrated``.
        Repeated cross-validation gives a copy for each ``repeat``. Rows that a splitter never
        holds out have missing values there.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> rows = calibframe.datasets.simulate_folds(300)
    >>> nested_predict(GaussianNB(), rows, features="x1", outcome="outcome", fold="fold").shape[0]
    300
    """
    if find_spec("sklearn") is None:
        raise ImportError(
            "nested_predict needs scikit-learn: install calibframe's 'sklearn' extra."
        )
    if not isinstance(data, pd.DataFrame):
        raise CalibrationError("nested_predict takes a pandas DataFrame, as scikit-learn does.")
    if not hasattr(estimator, "predict_proba"):
        raise CalibrationError(
            "The estimator has no predict_proba, so it gives no risks to assess."
        )
    if fold is not None and cv is not None:
        raise CalibrationError("Give fold= or cv=, not both.")
    check_choice("method", method, METHODS)
    check_count("inner_cv", inner_cv, 2, 1000)
    columns, clusters = list(as_names("features", features)), as_names("cluster", cluster)
    check_names(columns, data.columns.tolist())
    if outcome in columns or not columns:
        raise CalibrationError(
            f"features= must name some columns, and not the outcome {outcome!r}."
        )
    roles = Roles().updated(
        {
            "outcome": outcome,
            "pred": name,
            "event": event,
            "cluster": clusters,
            "weights": weights,
            "clip": clip,
        }
    )
    y, known = _outcomes(data, roles)
    unit, groups = np.arange(len(data)), None
    if clusters:
        labels = pd.DataFrame({k: v.array for k, v in columns_of(data, clusters).items()})
        unit = groups = distinct_rows(labels, clusters)[0]
        if len(clusters) == 1 and "mixed" not in pd.api.types.infer_dtype(labels.iloc[:, 0]):
            groups = labels.iloc[:, 0].to_numpy()
    rows = Examples(data[columns], y, unit, groups)
    splits = (
        given_folds(data, fold, clusters)
        if fold is not None
        else outer_splits(5 if cv is None else cv, rows, seed)
    )
    repeats = in_repeats(splits, len(data))
    added = [
        name,
        f"{name}_recalibrated",
        *["fold"] * (fold is None),
        *["repeat"] * (len(repeats) > 1),
    ]
    if taken := set(added).intersection(data.columns):
        raise CalibrationError(
            f"The data already has {listing(sorted(taken))}. Rename it, or choose another name=."
        )
    used = columns_of(data, [each for each in roles.measured if each != name])
    design = pd.DataFrame({key: column.array for key, column in used.items()})

    def predict(train: Array, test: Array) -> Array:
        if len(np.unique(y[train])) < 2:
            raise CalibrationError("A training set holds only one class. Use fewer folds.")
        model = fitted(estimator, rows.take(train), seed)
        advance(1)
        return np.asarray(model.predict_proba(rows.x.iloc[test])[:, list(model.classes_).index(1)])

    def held_out(train: Array, test: Array) -> Array:
        train = train[known[train]]
        inner = np.empty(len(train))
        for fitting, rest in inner_splits(inner_cv, rows.take(train), seed):
            inner[rest] = predict(train[fitting], train[rest])
        raw = outer = predict(train, test)
        if clip is None and method != "isotonic":
            inner, outer = (_off_the_ends(each, len(train)) for each in (inner, raw))
        recalibration = fit(FrameSource(design.iloc[train].assign(**{name: inner}), roles), method)
        # Ties, as from a tree, can look like the fitted rows; these are held out by construction.
        mended = recalibration.transform(pd.DataFrame({name: outer}), in_sample=True)
        return np.array([raw, mended[f"{name}_recalibrated"]])

    copies = []
    with tracking(len(splits) * (inner_cv + 1), progress):
        for repeat, own in enumerate(repeats):
            found = np.full((3, len(data)), np.nan)
            for index, (train, test) in enumerate(own):
                found[0, test], found[1:, test] = index, held_out(train, test)
            folds = (
                pd.array(found[0], dtype="Int64")
                if np.isnan(found[0]).any()
                else found[0].astype(int)
            )
            new = {"repeat": repeat, "fold": folds, added[0]: found[1], added[1]: found[2]}
            copies.append(data.assign(**{key: value for key, value in new.items() if key in added}))
    return pd.concat(copies)


def _off_the_ends(p: Array, n: int) -> Array:
    """Trees give exact 0 and 1, which have no log-odds; n rows cannot show a risk below 1/(2n)."""
    return np.where(p == 0, 0.5 / n, np.where(p == 1, 1 - 0.5 / n, p))


def _outcomes(data: pd.DataFrame, roles: Roles) -> tuple[Array, Array]:
    """The outcome as 0 or 1, and the rows that can be trained on."""
    (pred,) = roles.pred
    given = columns_of(data, [each for each in roles.measured if each != pred])
    reading = read_cases({**given, pred: np.zeros(len(data))}, roles)
    reading.audit.enforce(roles)
    y, known = np.zeros(len(data), dtype=int), np.zeros(len(data), dtype=bool)
    rows = slice(None) if reading.source is None else reading.source
    y[rows], known[rows] = reading.cases["y"], True
    return y, known
