"""New follow-up for simulated outcomes, with each stratum's own pattern of censoring."""

import numpy as np

from calibframe.engine.arrays import Array, Fields, sum_by
from calibframe.study.rows import Rows

_STEPS = 64


class FollowUp:
    """Time runs in a few steps. A subject is lost in a step, or has an event, or reaches the end.

    The times of events, and of competing events, are the whole group's.
    """

    def __init__(self, rows: Rows, kept: Array) -> None:
        assert rows.time is not None
        assert rows.lost is not None
        early = np.unique(rows.time[np.isfinite(rows.time)])
        edges = (
            early[np.unique(np.linspace(-1, len(early) - 1, _STEPS + 1)[1:].astype(int))]
            if len(early)
            else early
        )
        step, n = edges.searchsorted(rows.time), len(edges) + 1
        stratum = np.unique(rows.censoring_strata[0], return_inverse=True)[1]
        n_strata, self._stratum = stratum.max() + 1, stratum[kept]

        def by_step(weight: Array) -> Array:
            return sum_by(stratum * n + step, weight, n_strata * n).reshape(n_strata, n)

        w = rows.filled(rows.pred_weight)
        lost, leaving = by_step(w * rows.lost), by_step(w)
        later = leaving[:, ::-1].cumsum(axis=1)[:, ::-1] - leaving
        # Within a step, events come before censorings.
        hazard = np.nan_to_num(lost / (lost + later))
        followed = np.cumprod(np.column_stack([np.ones(n_strata), 1 - hazard[:, :-1]]), axis=1)
        seen = []
        for marked in (rows.y, ~rows.y):
            ends = by_step(rows.filled(rows.outcome_weight) * marked).sum(axis=0) + 1e-300
            ends /= ends.sum()
            # The chance of ending in each step with the outcome known; then of being lost there.
            seen.append(
                np.hstack([ends * followed, (1 - ends.cumsum()).clip(0) * followed * hazard])
            )
        self._given_event, self._given_none = seen
        self._times = np.tile(np.append(edges, np.inf), 2)
        self._p = rows.p[kept]
        #: For each row, the chance that an event is seen before follow-up is lost.
        self.share_seen = self._given_event[:, :n].sum(axis=1)[self._stratum]

    def _ending(self, rng: np.random.Generator, chances: Array, n_draws: int) -> Array:
        cumulative = (chances + 1e-300).cumsum(axis=1)
        lifted = cumulative / cumulative[:, -1:] + np.arange(len(chances))[:, None]
        found = lifted.ravel().searchsorted(rng.random((n_draws, len(self._p))) + self._stratum)
        return np.asarray(found % chances.shape[1])

    def draw(self, rng: np.random.Generator, y: Array, is_seen: bool) -> Fields:
        """``y`` marks the events; with ``is_seen``, only those that follow-up shows."""
        is_lost = np.arange(len(self._times)) >= len(self._times) // 2
        hidden_share = self._p * (1 - self.share_seen) / (1 - self._p * self.share_seen)
        u = rng.random(y.shape)
        seen, hidden = (y, u < hidden_share) if is_seen else (y & (u < self.share_seen), y)
        cases = self._given_event * ~is_lost, self._given_event * is_lost, self._given_none
        ending = np.select([seen, hidden, ~seen], [self._ending(rng, x, len(y)) for x in cases])
        return {"y": seen, "time": self._times[ending], "lost": is_lost[ending]}
