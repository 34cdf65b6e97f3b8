"""A histogram of the predictions, by outcome."""

import numpy as np

from calibframe.engine.results import HISTOGRAM, Axis, Job, Schema, Table
from calibframe.errors import check_choice, check_count
from calibframe.fits.bins import cut_at
from calibframe.inference.intervals import IDENTITY, LOG, LOGIT, Scale
from calibframe.study.sample import Sample
from calibframe.tables import arguments

_SCALES = {"linear": IDENTITY, "log": LOG, "logit": LOGIT}


def _table(sample: Sample, n_bins: int, scale: Scale) -> Table:
    """Equal steps of the scale across each group's range; its ends take in any 0 or 1."""
    rows, groups = sample.rows.ranked, sample.rows.groups
    lowest, highest = low, high = rows.range
    if scale != IDENTITY:
        inner = groups.search(rows.p, np.zeros(1), "right"), groups.search(rows.p, np.ones(1)) - 1
        low, high = (np.clip(groups.pick(rows.p, each), 1e-300, 1 - 1e-16) for each in inner)
    steps = np.linspace(scale.link(low), scale.link(np.maximum(low, high)), n_bins + 1)
    edges = np.clip([lowest, *scale.inverse(steps[1:-1]), highest], lowest, highest)
    totals = sample.of(cut_at(rows, edges[1:-1])).totals
    totals = {name: values.reshape(len(groups), n_bins).T for name, values in totals.items()}
    events = totals["observed"]
    others = np.maximum(totals["outcome_weight"] - totals["observed"], 0)
    shares = [np.nan_to_num(each / each.sum(axis=0)) for each in (events, others)]
    columns = (
        edges[:-1],
        edges[1:],
        *(np.round(totals[x] / sample.n_repeats) for x in ("n", "events")),
        *shares,
        sample.status,
    )
    return Table.from_grid(dict(zip(HISTOGRAM, columns, strict=True)))


def distribution_table(bins: int, scale: str) -> Job:
    check_choice("scale", scale, _SCALES)
    n_bins = check_count("bins", bins, 1, arguments.MAX_BINS)
    schema = Schema((Axis.numbered("bin", n_bins),), HISTOGRAM)
    return Job(schema, lambda sample: _table(sample, n_bins, _SCALES[scale]))
