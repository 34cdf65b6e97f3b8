"""A term as a scikit-learn scorer."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from calibframe.calibration import assess
from calibframe.errors import CalibrationError, check_choice
from calibframe.terms import TERMS, TermName

_GAINS = ("auc", "brier_skill", "discrimination_slope", "resolution", "log_loss_resolution")
_LOSSES = ("brier", "log_loss")


@dataclass
class Scorer:
    """Scores the chance that a classifier gives to the last of its two classes."""

    term: TermName
    _weights: bool | str | None = None

    def __call__(self, estimator: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        if len(estimator.classes_) != 2:
            raise CalibrationError("A scorer needs a classifier of two classes.")
        outcome, p = np.ravel(y) == estimator.classes_[1], estimator.predict_proba(X)[:, 1]
        weights = None if sample_weight is None else np.asarray(sample_weight)
        cal: Any = assess(outcome=outcome, pred=p, weights=weights)
        value, term = float(cal.metrics(self.term)["estimate"].iloc[0]), TERMS[self.term]
        if term.ideal is not None and not term.is_error:
            return -abs(value - term.ideal)
        return value if self.term in _GAINS else -value

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Ask for weights under scikit-learn's metadata routing."""
        self._weights = sample_weight
        return self

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        request = MetadataRequest(owner=type(self).__name__)
        request.score.add_request(param="sample_weight", alias=self._weights)
        return request

    def _accept_sample_weight(self) -> bool:
        """scikit-learn's searches ask this when routing is off."""
        return True


def scorer(term: TermName) -> Scorer:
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
    judged = [name for name, x in TERMS.items() if x.ideal is not None or x.is_error]
    check_choice("term", term, (*_LOSSES, *_GAINS, *judged))
    return Scorer(term)
