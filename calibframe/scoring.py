"""A term as a scikit-learn scorer."""

from typing import Any

import numpy as np

from calibframe.calibration import assess
from calibframe.errors import check_choice
from calibframe.terms import TERMS, TermName

_GAINS = ("auc", "brier_skill", "discrimination_slope", "resolution", "log_loss_resolution")
_LOSSES = ("brier", "log_loss")


def _score(y: Any, p: Any, *, term: TermName, sample_weight: Any = None) -> float:
    labels = np.unique(y)
    # scikit-learn gives the chance of the greater label.
    outcome = np.ravel(y) == labels[-1] if len(labels) == 2 else np.ravel(y)
    weights = None if sample_weight is None else np.asarray(sample_weight)
    cal: Any = assess(outcome=outcome, pred=np.asarray(p), weights=weights)
    value, ideal = float(cal.metrics(term)["estimate"].iloc[0]), TERMS[term].ideal
    if ideal is not None and not TERMS[term].is_error:
        return -abs(value - ideal)
    return value if term in _GAINS else -value


def scorer(term: TermName) -> Any:
    """A scorer for ``cross_validate`` and ``GridSearchCV``; greater is better.

    A model that predicts the event rate for all wins on calibration alone. Tune with a proper
    score, ``"brier"`` or ``"log_loss"``, and report calibration beside it.

    Parameters
    ----------
    term
        A term with an ideal value scores minus its distance from it, and an error or a loss
        scores minus itself.

    Returns
    -------
    scorer
        It takes ``sample_weight``, as scikit-learn's own scorers do.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> rows = calibframe.datasets.simulate_folds(300)
    >>> X, y = rows[["x1"]], rows["outcome"]
    >>> scorer("slope")(GaussianNB().fit(X, y), X, y) <= 0
    True
    """
    from sklearn.metrics import make_scorer

    judged = [name for name, x in TERMS.items() if x.ideal is not None or x.is_error]
    check_choice("term", term, (*_LOSSES, *_GAINS, *judged))
    return make_scorer(_score, response_method="predict_proba", term=term)
