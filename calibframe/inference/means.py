"""The weighted mean of anything that depends on each row's outcome."""

from collections.abc import Callable

from calibframe.engine.arrays import Array, times
from calibframe.inference.intervals import Estimate
from calibframe.inference.variance import Equation, Influence
from calibframe.study.rows import Rows
from calibframe.study.sample import Sample


def binomial_variance(rows: Rows, jump: Array) -> Array:
    """The variance of a row's score if y has the chance p, and its value changes by ``jump``."""
    return times((1 - rows.p) * rows.p * jump * jump, rows.outcome_weight, rows.subject_weight)


def outcome_mean(
    sample: Sample, values: Callable[[Rows], Array], jump: Callable[[Rows], Array] | None = None
) -> Estimate:
    """With ``jump``, the degrees of freedom allow for a few high risks carrying the variance."""
    pieces = sample.pieces.map(lambda rows: (rows, values(rows)), keep=False)
    total = pieces.total(lambda piece: {"sum": piece[0].total(piece[1])})["sum"]
    mean = total / sample.totals["outcome_weight"]

    def equation(piece: tuple[Rows, Array]) -> Equation:
        rows, own = piece
        M = None if jump is None else [binomial_variance(rows, jump(rows))]
        return Equation(
            rows, [rows.score(own - rows.each(mean))], [rows.filled(rows.outcome_weight)], M
        )

    return Estimate(mean, sample.status, Influence(sample, equation, pieces=pieces))
