"""The mean squared calibration error, less what noise adds.

Kumar, Liang and Ma (2019), NeurIPS 32. Ferro and Fricker (2012), QJRMS 138.
"""

from dataclasses import replace

import numpy as np

from calibframe.engine.arrays import Fields, times
from calibframe.engine.results import flag, where_ok
from calibframe.errors import check_count
from calibframe.inference.intervals import Estimate
from calibframe.inference.proportions import design_dof
from calibframe.inference.quadratic import Quadratic
from calibframe.inference.variance import FEW_EVENTS, critical_value
from calibframe.terms.components import bins_of
from calibframe.terms.term import Assessment, Term

_MOST_BINS = 100


@Term("Debiased reliability", ideal=0, bounds=(-1, 1), needs="ranks", bias="removed", is_error=True)
def debiased_reliability(on: Assessment) -> Estimate:
    """Over bins, the mean product of the residuals y - p of two different units."""
    sample, bins = on.sample.ranked, on.once(bins_of)
    check_count("bins", max(bins.groups.longest, 1), 1, _MOST_BINS)
    rows, design = sample.rows, sample.design
    design = design if design.vcov == "model" else design.resampled
    ways, gaps, squares, sizes = [x.units(rows, True, U=[]) for x in design.ways], [], [], []
    # A few events cannot show their own variance, so a calibrated model's stands in.
    few = sample.effective_events[0] < FEW_EVENTS / (1 if design.censored else 3)
    typical = sample.totals["squared_weight"] / sample.totals["outcome_weight"]
    binomial = rows.p * (1 - rows.p) * rows.each(typical * few * sample.design.is_guarded)
    least = []
    for slot in range(max(bins.groups.longest, 1)):
        inside = bins.members(rows, slice(slot, slot + 1))[0]
        inside = inside / rows.each(rows.total(inside) + 1e-300)
        gap = rows.total(inside * (rows.y - rows.p))
        U = design.scores(rows, [rows.score(inside * (rows.y - rows.p - rows.each(gap)))])
        noise, is_known = 0 * gap, rows.total(inside) > 0
        for sign, way, kept in zip((1, 1, -1), design.ways, ways, strict=False):
            units = way.units(rows, U=U, share=[times(inside, rows.outcome_weight)])
            (own,), (share,) = units["U"], units["share"]
            # The share of all pairs that lie in different units.
            apart = 1 - units.total(share**2)
            is_known &= apart > 1e-9
            scale = np.where(apart > 1e-9, 1 if way.by_stratum else 1 / apart, 0)
            within = units.total(units.centred(own) ** 2) + 2 * gap * units.total(share * own)
            noise += sign * scale * within
            kept["U"].append(own * units.groups.spread(np.sqrt(scale)))
        gaps.append(gap)
        least.append(rows.total(inside**2 * binomial))
        squares.append(gap**2 - noise)
        sizes.append(rows.groups.sum(times(1.0 * (inside > 0), rows.pred_weight)) * is_known)
    weights = np.array(sizes) / np.sum(sizes, axis=0)
    status = flag(sample.status, (np.isnan(weights[0]), design.one_unit))
    value = where_ok(status, np.sum(weights * np.array(squares), axis=0))
    form, plain = Quadratic(np.array(gaps), weights, ways, np.array(least)), Estimate(value, status)

    def interval(_: Estimate) -> Fields:
        dof = design_dof(sample)
        found = form.interval(value, critical_value(design.confidence, dof), dof)
        found |= {"se": form.se, "dof": dof}
        found |= {end: found[end].clip(-1, 1) for end in ("lower", "upper")}
        return plain.wald() | {name: where_ok(status, x) for name, x in found.items()}

    return replace(plain, interval=interval, form=form)
