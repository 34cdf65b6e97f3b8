"""Inverse Kaplan-Meier weights, and each subject's effect on them."""

from typing import NamedTuple

import numpy as np


class FollowUp(NamedTuple):
    time: np.ndarray
    #: Censored before the horizon. An event or a competing event makes the status known.
    lost: np.ndarray


def at_horizon(time, event, censored, horizon):
    """The outcome by the horizon, and the follow-up behind it."""
    return 1.0 * (event & (time <= horizon)), FollowUp(time, censored & (time < horizon))


def _risk_sets(follow_up):
    """At each time of censoring, who is lost and who stays."""
    time, lost = follow_up
    for t in np.unique(time[lost]):
        # Events come before censorings, so a subject with an event at t has already left.
        yield lost & (time == t), time > t


def inverse_weights(follow_up, w):
    """One over the chance of still being followed; 0 for the lost."""
    followed = np.ones(len(w))
    for leaves, stays in _risk_sets(follow_up):
        followed[stays] *= w[stays].sum() / w[leaves | stays].sum()
    return ~follow_up.lost / followed


def effect_on_weights(follow_up, w):
    """Entry (i, j) is the derivative of log(j's censoring weight) with respect to log w_i."""
    effect = np.zeros((len(w), len(w)))
    for leaves, stays in _risk_sets(follow_up):
        at_risk = leaves | stays
        effect += np.outer(w * at_risk / w[at_risk].sum() - w * stays / w[stays].sum(), stays)
    return effect
