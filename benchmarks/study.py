"""The simulation study: ``python -m benchmarks.study`` rewrites the tables in docs/results."""

import argparse
import zlib
from concurrent.futures import ProcessPoolExecutor

import pandas as pd

import calibframe
from benchmarks import across_cohorts, measures, search
from benchmarks.designs import DESIGNS, FAMILIES
from benchmarks.output import publish
from benchmarks.truths import TRUTHS

_RESAMPLED_DESIGNS = (
    "independent",
    "n = 200",
    "8 unequal",
    "30 unequal",
    "weights",
    "censored",
    "games",
    "broadcast",
    "serial",
    "crossed",
    "strata",
    "case-control",
    "rising dropout",
    "case-cohort",
)
_MOST_ROWS = 8_000_000
#: Each measure's table, its share of the replicates, and its designs.
MEASURES = {
    "estimates": ("intervals", 1, DESIGNS),
    "equal_width_bins": ("intervals", 0.5, DESIGNS),
    "cut_offs": ("intervals", 0.5, DESIGNS),
    "differences": ("intervals", 0.5, DESIGNS),
    "curves": ("intervals", 0.5, DESIGNS),
    "along": ("intervals", 0.25, DESIGNS),
    "tests_along": ("tests", 0.5, DESIGNS),
    "statsmodels_default": ("intervals", 0.25, DESIGNS),
    "tests": ("tests", 1, DESIGNS),
    "simulations": ("resampled_tests", 0.25, _RESAMPLED_DESIGNS),
    "consistency_band": ("resampled", 0.25, _RESAMPLED_DESIGNS),
    "bootstrap": ("resampled", 0.25, _RESAMPLED_DESIGNS),
}


def measure(name, design, truth, n_reps, seed=0):
    """A row for each interval or test: the percentage that held, and how many were not given."""
    n_reps = min(n_reps, _MOST_ROWS // DESIGNS[design].n)
    data = DESIGNS[design].draw(truth, n_reps, [seed, zlib.crc32(f"{design} {truth}".encode())])
    return [
        {
            "name": label,
            "design": design,
            "truth": truth,
            "held": 100 * hits.mean(),
            "absent": hits.isna().sum(),
            "of": len(hits),
        }
        for label, hits in getattr(measures, name)(data, DESIGNS[design], truth)
    ]


def _marked(percentages, target=(93, 98.5)):
    """A figure outside its target is bold."""
    text = percentages.map("{:.1f}".format)
    return text.where(percentages.round(1).between(*target), "**" + text + "**")


def _table(rows, is_test):
    """Designs across."""
    text = _marked(100 - rows["held"], (3, 7)) if is_test else _marked(rows["held"])
    table = rows.assign(text=text).pivot_table("text", "name", "design", "first", sort=False)
    table = table[[each for each in DESIGNS if each in table]]
    counts = rows.groupby("name")[["absent", "of"]].sum()
    table["not given"] = counts.apply(lambda each: f"{each['absent']:,} of {each['of']:,}", axis=1)
    return table.fillna("").rename_axis(index="", columns=None).reset_index()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--reps", type=int, default=2000, help="replicates of the cheapest measures"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="*", default=[], help="print these measures; write nothing")
    parser.add_argument("--families", nargs="*", default=list(FAMILIES), help="of designs")
    parser.add_argument("--save", action="store_true", help="write the tables of --only too")
    arguments = parser.parse_args()
    reps, seed, only = arguments.reps, arguments.seed, arguments.only
    with ProcessPoolExecutor(initializer=calibframe.set_threads, initargs=(1,)) as pool:
        jobs = [
            ((table, family), pool.submit(measure, name, design, truth, int(reps * share), seed))
            for name, (table, share, designs) in MEASURES.items()
            if name in (only or MEASURES)
            for family in arguments.families
            for design in FAMILIES[family]
            for truth in TRUTHS
            # Both sides of a game cannot be too high.
            if design in designs and (design, truth) != ("games", "miscalibrated")
        ]
        pooled = [
            pool.submit(across_cohorts.pooling, design, varied, reps // 4, seed)
            for design in (across_cohorts.COHORTS if "pooling" in only or not only else ())
            for varied in (False, True)
        ]
        searches = []
        if "search" in only or not only:
            sizes = [(each, 8) for each in search.SEARCHED] + [("independent", 50)]
            searches = [pool.submit(search.false_findings, *x, reps // 10, seed) for x in sizes]
            searches += [pool.submit(search.located, *x, reps // 10, seed) for x in search.FAULTS]
        methods = ("logistic", "isotonic") if "optimism" in only or not only else ()
        routes = {
            each: pool.submit(across_cohorts.optimism, each, reps // 20, seed) for each in methods
        }
    rows = pd.DataFrame(
        [row | {"table": a, "family": b} for (a, b), job in jobs for row in job.result()]
    )
    for (table, family, truth), own in rows.groupby(["table", "family", "truth"]) if jobs else ():
        publish(
            f"{table}_{family}_{truth}",
            _table(own, table.endswith("tests")),
            save=not only or arguments.save,
        )
    if pooled:
        found = pd.DataFrame([row for job in pooled for row in job.result()])
        found["bias"] = found["bias"].map(
            lambda x: f"{x:.2f}" if abs(x) < 1 / 3 else f"**{x:.2f}**"
        )
        found["mean"], found["new"] = _marked(found["mean"], (93, 100)), _marked(found["new"])
        for name in ("bias", "mean", "new"):
            own = found[found["design"].str.endswith("varied")] if name == "new" else found
            table = own.pivot_table(name, "design", "term", "first", sort=False)
            publish(f"pooling_{name}", table.reset_index(names=""), save=not only or arguments.save)
    if searches:
        publish(
            "search",
            pd.DataFrame([job.result() for job in searches]).round(1),
            save=not only or arguments.save,
        )
    if routes:
        found = pd.DataFrame({method: job.result() for method, job in routes.items()})
        publish("optimism", found.reset_index(names="route"), save=not only or arguments.save)


if __name__ == "__main__":
    main()
