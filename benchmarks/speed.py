"""All the timings: ``python -m benchmarks.speed`` rewrites the tables in docs/results."""

import argparse
import warnings

import matplotlib
import pandas as pd

from benchmarks import features, out_of_core, sweeps, targets
from benchmarks.clock import ms, ratio
from benchmarks.output import publish


def beside_peers():
    for comparison in targets.COMPARISONS:
        for task, peer, ours, theirs, target in comparison():
            yield {
                "task": task,
                "peer": peer,
                "ours, ms": ms(ours),
                "peer, ms": ms(theirs),
                "times faster": ratio(theirs / ours, target),
                "target": f"{target:g}",
            }


TABLES = {
    "peers": beside_peers,
    "features": features.costs,
    "methods": sweeps.methods,
    "shapes": sweeps.shapes,
    "growth": sweeps.growth,
    "overheads": sweeps.overheads,
    "out_of_core": out_of_core.coefficients,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=TABLES)
    names = parser.parse_args().only
    matplotlib.use("Agg")
    # The peers warn about each degenerate group.
    warnings.simplefilter("ignore")
    for name in names:
        publish(f"speed_{name}", pd.DataFrame(TABLES[name]()))


if __name__ == "__main__":
    main()
