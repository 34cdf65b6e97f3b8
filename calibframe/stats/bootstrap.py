"""Bootstrap intervals for any term, resampling whole clusters within each group."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from calibframe.core import status
from calibframe.core.arrays import Array, Fields
from calibframe.core.sample import Sample
from calibframe.core.schema import IDEALS
from calibframe.stats.draws import Resampler, replicate
from calibframe.stats.estimate import critical_value, normal_quantile
from calibframe.stats.gap_noise import GapProfile, noise_sizes
from calibframe.stats.proportion import observed_rate
from calibframe.stats.terms import TERMS, Evaluator, Options

# If more draws than this have no estimate, the rest are no fair sample.
MOST_FAILED = 0.1
# A draw has twice the data's noise variance, and an isotonic fit's optimism grows only as the
# 2/3 power of that. So the draws show just this share of the bias.
_BIAS_SEEN = {"binned": 1.0, "isotonic": 2 ** (2 / 3) - 1}


@dataclass(frozen=True)
class Draws:
    """How many random draws to make, and from which seed."""

    n: int = 0
    seed: int = 0


def term_values(names: Sequence[str], options: Options) -> Callable[[Sample], Fields]:
    """A function that gives the estimates and statuses of terms, without their variances."""

    def evaluate(sample: Sample) -> Fields:
        terms = Evaluator(sample, options)
        return {
            "value": np.array([terms[name].value for name in names]),
            "status": np.array([terms[name].status for name in names]),
        }

    return evaluate


def usable(values: Array, codes: Array) -> tuple[Array, np.int8]:
    """The finite draws of one term, and a status if there are too few."""
    finite = np.isfinite(values)
    if finite.mean() >= 1 - MOST_FAILED and finite.sum() > 1:
        return values[finite], status.OK
    commonest = np.bincount(codes[~finite], minlength=1).argmax()
    return values[finite], np.int8(commonest or status.NOT_CONVERGED)


def design_dof(sample: Sample) -> Array:
    """The degrees of freedom that the clusters and weights leave for a mean."""
    settings = dataclasses.replace(sample.settings, vcov="jackknife")
    influence = observed_rate(dataclasses.replace(sample, settings=settings)).influence
    assert influence is not None
    return np.asarray(influence.variance.dof[0])


def bootstrap(terms: Evaluator, names: Sequence[str], draws: Draws) -> list[Fields]:
    """Fields for each term, with the bootstrap's standard error, interval and p-value."""
    sample, confidence = terms.sample, terms.sample.settings.confidence
    results = [
        {k: np.array(v) for k, v in terms[name].fields(confidence).items()} for name in names
    ]
    dof = design_dof(sample)
    # With few clusters the draws vary too little, and their spread is itself uncertain.
    inflation = np.sqrt(1 + 1 / dof)
    widening = inflation * critical_value(confidence, dof) / normal_quantile(confidence)
    for group in np.flatnonzero(sample.status == status.OK):
        if np.isnan(dof[group]):
            found = [_blank(status.ONE_CLUSTER)] * len(names)
        else:
            estimates = [float(each["estimate"][group]) for each in results]
            one = sample.ranked.select(np.array([group]))
            found = _one_group(one, names, estimates, terms.options, draws, widening[group])
        for result, fields in zip(results, found, strict=True):
            # Where every draw agrees, as with no events, the closed form says more.
            has_closed_form = fields["se"] == 0 and np.isfinite(result["upper"][group])
            if result["status"][group] in (status.OK, status.ONE_CLUSTER) and not has_closed_form:
                fields = fields | {"se": fields["se"] * inflation[group]}
                fields.setdefault("dof", dof[group])
                for name, value in fields.items():
                    result[name][group] = value
    return results


def _blank(code: np.int8) -> dict[str, float]:
    return dict.fromkeys(("se", "lower", "upper", "p_value", "dof"), np.nan) | {"status": int(code)}


def _quantile(draws: Array, level: float) -> float:
    return float(np.quantile(draws, level, method="weibull"))


def _one_group(
    group: Sample,
    names: Sequence[str],
    estimates: Sequence[float],
    options: Options,
    draws: Draws,
    widening: float,
) -> list[dict[str, float]]:
    values = term_values(names, options)
    profiles = {
        needs: GapProfile(group, options, from_bins=needs == "bins")
        for needs in {TERMS[name].needs for name in names if TERMS[name].bias == "gap"}
    }

    def evaluate(drawn: Sample) -> Fields:
        return values(drawn) | {needs: each.of(drawn) for needs, each in profiles.items()}

    drawn = replicate(Resampler([group.block]), evaluate, draws.n, draws.seed, group)
    tail = (1 - group.settings.confidence) / 2
    found = []
    for index, (name, estimate) in enumerate(zip(names, estimates, strict=True)):
        term = TERMS[name]
        replicates, code = usable(drawn["value"][index], drawn["status"][index])
        if code != status.OK or not np.isfinite(estimate):
            found.append(_blank(code))
            continue
        deviations = widening * (replicates - estimate)
        reach = _quantile(deviations - deviations.mean(), 1 - tail)
        if term.bias == "none":
            lower, upper = (estimate + _quantile(deviations, each) for each in (tail, 1 - tail))
        elif term.bias == "gap":
            noise = noise_sizes(name, profiles[term.needs].of(group), drawn[term.needs])
            lower, upper = estimate - widening * _quantile(noise, 1 - tail), estimate + reach
        else:
            centre = estimate - (replicates.mean() - estimate) / _BIAS_SEEN[term.bias]
            lower, upper = centre - reach, centre + reach
        p_value = np.nan
        if name in IDEALS:
            p_value = share_beyond(deviations, IDEALS[name] - estimate, both=True)
        found.append(
            {
                "se": 0.0 if np.ptp(replicates) == 0 else replicates.std(ddof=1),
                "lower": min(max(lower, term.bounds[0]), estimate),
                "upper": max(min(upper, term.bounds[1]), estimate),
                "p_value": p_value,
                "status": int(status.OK),
            }
        )
    return found


def share_beyond(draws: Array, value: float, both: bool) -> float:
    """A Monte Carlo p-value, which counts the value among the draws and so is never 0."""
    slack = 1e-12 * abs(value) if np.isfinite(value) else 0
    above = (np.count_nonzero(draws >= value - slack) + 1) / (len(draws) + 1)
    below = (np.count_nonzero(draws <= value + slack) + 1) / (len(draws) + 1)
    return float(min(2 * above, 2 * below, 1) if both else above)
