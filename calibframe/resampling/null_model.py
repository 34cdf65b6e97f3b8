"""Outcomes that a calibrated model would produce under the study's own design."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy

from calibframe.engine.arrays import Array, changes, logit, matrix_product, times
from calibframe.engine.groups import Groups
from calibframe.errors import CalibrationError
from calibframe.resampling.cells import Cells, stacked
from calibframe.resampling.dependence import latent_factors
from calibframe.resampling.draws import Population
from calibframe.resampling.follow_up import FollowUp
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample

_FEWEST_FOR_WEIGHTS = 20


def null_model(group: Sample) -> Population:
    """Draws for one ranked group, whose predictions are exactly right in the population."""
    return _CaseControl(group) if group.design.case_control else _Outcomes(group)


class _Outcomes:
    """New outcomes for the same subjects. A cluster shares a normal latent factor."""

    def __init__(self, group: Sample) -> None:
        group, factors = latent_factors(group)
        rows, self._event_weight = group.rows, _event_weight(group.rows)
        self.sides: Sequence[Rows] = [rows]
        # A fixed order, with interchangeable rows merged, makes draws independent of layout.
        if self._event_weight != 1:
            base = np.log(rows.filled(rows.weight) / self._event_weight**rows.y)
            rows = rows.replace(weight=np.exp(np.round(base, 9)))
        keys = [*(each.cluster for each in factors), rows.filled(rows.weight)]
        keys += [
            *rows.used_for("censoring").values(),
            rows.p if rows.risk is None else rows.risk,
            rows.p,
        ]
        order = np.lexsort(keys)
        first = np.any([changes(each[order]) for each in keys], axis=0)
        first |= group.design.censored or any(each.is_opposed for each in factors)
        alike = Groups.of_marks(first)
        self._trials = alike.sum(rows.filled(rows.count)[order]).astype(np.int64)
        kept, self.size = order[alike.starts], len(alike)
        self._rows = rows.take(kept, Groups.equal(1, self.size), count=None, identity=None)
        self._factors = [(each, each.cluster[kept]) for each in factors]
        self._follow_up = FollowUp(group.rows, kept) if group.design.censored else None
        seen = self._rows.p * (1 if self._follow_up is None else self._follow_up.share_seen)
        #: The chance of seeing an event, among the rows that were sampled.
        self._chance = seen / (seen + (1 - seen) * self._event_weight)
        if self._follow_up is not None and self._event_weight == 1:
            self._chance = self._rows.p
        self._threshold = scipy.special.ndtri(self._chance).astype(np.float32)

    def _events(self, rng: np.random.Generator, n_draws: int) -> Array:
        """The number of events in each row, as ``(draws, rows)``."""
        shape, is_single = (n_draws, self.size), not (self._trials > 1).any()
        if not self._factors:
            return (
                rng.random(shape) < self._chance
                if is_single
                else rng.binomial(self._trials, self._chance, shape)
            )
        correlations = np.array(
            [each.correlations(rng, n_draws)[:, None] for each, _ in self._factors]
        )
        correlations /= np.maximum(correlations.sum(axis=0), 1)
        room = self._threshold
        for (each, cluster), correlation in zip(self._factors, correlations, strict=True):
            room = room - each.values(rng, cluster, np.sqrt(correlation))
        room /= np.sqrt(np.maximum(1 - correlations.sum(axis=0), 1e-12)).astype(np.float32)
        if is_single:
            return np.asarray(rng.standard_normal(shape, np.float32) < room)
        return np.asarray(rng.binomial(self._trials, scipy.special.ndtr(room)))

    def in_cells(self, cells: list[Cells]) -> tuple[Callable[..., list[Array]], int]:
        rows, size = self._rows, len(cells[0].rows)
        within = Groups.of_codes(cells[0].of(rows.p), len(cells[0]))
        mass = within.sum(times(self._trials, rows.weight))
        is_plain = not self._factors and rows.weight is None

        def totals(rng: np.random.Generator, n_draws: int) -> list[Array]:
            if is_plain:
                events = rng.binomial(mass, cells[0].rows.p[::2], (n_draws, len(mass)))
            else:
                events = within.sum(times(self._events(rng, n_draws), rows.weight))
            others = np.where(mass - events > 1e-9 * mass, mass - events, 0)
            return [np.stack([events * self._event_weight, others], axis=-1).reshape(n_draws, -1)]

        return totals, size if is_plain else max(size, self.size // 20)

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Rows]:
        events = self._events(rng, n_draws)
        if (self._trials > 1).any():
            drawn = _by_outcome(self._rows, events, self._trials - events)
        else:
            outcome = {"y": events}
            if self._follow_up is not None:
                outcome = self._follow_up.draw(rng, outcome["y"], is_seen=self._event_weight != 1)
            index, groups = np.tile(np.arange(self.size), n_draws), Groups.equal(n_draws, self.size)
            drawn = self._rows.take(index, groups, **{k: v.ravel() for k, v in outcome.items()})
        if self._event_weight != 1:
            drawn = drawn.replace(weight=times(self._event_weight**drawn.y, drawn.weight))
        return [drawn.replace(is_ranked=bool(changes(self._rows.p).all()))]


def _by_outcome(rows: Rows, events: Array, others: Array) -> Rows:
    """Draws in which each row stands for so many events and so many non-events."""
    both = rows.take(
        np.arange(len(rows)).repeat(2), rows.groups, y=np.tile([True, False], len(rows))
    )
    return stacked(both, np.stack([events, others], axis=-1).reshape(len(events), -1).astype(float))


class _CaseControl:
    """As many cases and controls as the data has, from a population with its predictions.

    A calibrated model's mean prediction is the prevalence, so the weights are tilted to meet it.
    """

    def __init__(self, group: Sample) -> None:
        if group.design.clustered:
            raise CalibrationError(
                "With prevalence= and clusters, there is no sound way to simulate a calibrated "
                "model. Use the intervals of metrics(); or give the same weights as weights= "
                "instead."
            )
        rows, ties, self._design = group.rows, group.rows.ties, group.design
        p = rows.p[ties.starts]
        mass = ties.sum(rows.filled(rows.pred_weight))
        prevalence = group.observed[0]

        def tilted(tilt: float) -> Array:
            return np.asarray(
                scipy.special.softmax(np.log(mass) + tilt * np.sqrt(p) / np.sqrt(p[-1] + 1e-300))
            )

        def excess(tilt: float) -> float:
            return float(np.sum(tilted(tilt) * p) - prevalence)

        tilt = scipy.optimize.brentq(excess, -500, 500) if excess(-500) < 0 < excess(500) else 0
        shares = tilted(tilt) * np.array([p, 1 - p]) + 1e-300
        self._shares = shares / shares.sum(axis=1, keepdims=True)
        self._sizes = group.totals["events"][0], group.totals["non_events"][0]
        self._rows = rows.take(ties.starts, Groups.equal(1, len(p)), weight=None, identity=None)
        self.size = 2 * len(p)
        self.sides: Sequence[Rows] = [rows]

    def in_cells(self, cells: list[Cells]) -> tuple[Callable[..., list[Array]], int]:
        shares = Groups.of_codes(cells[0].of(self._rows.p), len(cells[0])).sum(self._shares)

        def totals(rng: np.random.Generator, n_draws: int) -> list[Array]:
            counts = [
                rng.multinomial(n, x, n_draws) for n, x in zip(self._sizes, shares, strict=True)
            ]
            return [np.stack(counts, axis=-1).reshape(n_draws, -1) / cells[0].scale]

        return totals, len(cells[0].rows)

    def draw(self, rng: np.random.Generator, n_draws: int) -> list[Rows]:
        counts = (
            rng.multinomial(n, x, n_draws) for n, x in zip(self._sizes, self._shares, strict=True)
        )
        return [self._design.reweighted(_by_outcome(self._rows, *counts))]


def _event_weight(rows: Rows) -> float:
    """How much more an event weighs than a like non-event, as in a case-control sample."""
    is_one_class = rows.y.all() or not rows.y.any()
    if rows.weight is None or is_one_class or rows.tally()[0] < _FEWEST_FOR_WEIGHTS:
        return 1.0
    x, count = logit(np.clip(rows.p, 1e-6, 1 - 1e-6)), rows.filled(rows.count)
    X, response = np.array([rows.y, np.ones(len(x)), x, x * x]), np.log(rows.weight)
    counted = X * count
    inverse = np.linalg.pinv(matrix_product(counted, X.T), 1e-12, hermitian=True)
    theta = inverse @ matrix_product(counted, response[:, None])[:, 0]
    residual = response - matrix_product(theta[None], X)[0]
    variance = inverse[0, 0] * np.average(residual**2, weights=count)
    # A difference within two standard errors is taken for chance.
    if theta[0] ** 2 <= 4 * variance + 1e-16:
        return 1.0
    return float(np.exp(theta[0] - 4 * variance / theta[0]))
