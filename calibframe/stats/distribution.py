"""A histogram of the predictions, by outcome."""

import numpy as np

from calibframe.core.sample import Sample
from calibframe.core.schema import Table
from calibframe.stats.bins import cut_at
from calibframe.stats.estimate import IDENTITY, LOG, LOGIT
from calibframe.stats.quantiles import pred_range

SCALES = {"linear": IDENTITY, "log": LOG, "logit": LOGIT}


def distribution_table(sample: Sample, n_bins: int, scale_name: str) -> Table:
    """Equal steps of the scale across each group's range; its ends take in any 0 or 1."""
    block, scale = sample.block.ranked, SCALES[scale_name]
    groups = block.groups
    lowest, highest = low, high = pred_range(block)
    if scale_name != "linear":
        ends = np.broadcast_to([[0.0], [1.0]], (2, len(groups)))
        inner = groups.search(block.p, ends[0], "right"), groups.search(block.p, ends[1]) - 1
        low, high = (np.clip(groups.pick(block.p, each), 1e-300, 1 - 1e-16) for each in inner)
    edges = scale.inverse(
        np.linspace(scale.link(low), scale.link(np.maximum(low, high)), n_bins + 1)
    )
    edges[0], edges[-1] = lowest, highest
    edges = np.clip(edges, lowest, highest)
    totals = Sample.of(cut_at(block, edges[1:-1])).totals
    totals = {name: values.reshape(len(groups), n_bins).T for name, values in totals.items()}
    events, others = (
        totals["observed"],
        np.maximum(totals["outcome_weight"] - totals["observed"], 0),
    )
    return Table.from_grid(
        {
            "left": edges[:-1],
            "right": edges[1:],
            "n": totals["n"],
            "events": totals["events"],
            "event_share": np.nan_to_num(events / events.sum(axis=0)),
            "non_event_share": np.nan_to_num(others / others.sum(axis=0)),
            "status": sample.status,
        }
    )
