"""The array routines whose method depends on the input, against pandas and plain NumPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from calibframe.engine.arrays import sum_by
from calibframe.engine.groups import Groups, running_total
from calibframe.inference.variance import critical_value
from calibframe.study import schedule
from calibframe.study.design import Design


@pytest.mark.parametrize("n_groups", [1, 2, 256, 257, 3000])
@pytest.mark.parametrize("in_order", [False, True])
def test_grouping_in_chunks_is_a_stable_sort(monkeypatch, n_groups, in_order):
    monkeypatch.setattr(schedule, "BLOCK_ROWS", 1000)
    codes = (n_groups * np.random.default_rng(0).random(25_001) ** 4).astype(int)
    codes = np.sort(codes) if in_order else codes
    rows = np.arange(len(codes))
    moved, runs, examples = schedule.sort_into_runs({"y": rows, "p.0": rows / 2}, codes, n_groups)
    places, groups = schedule.Study(Design(), moved, runs, runs[0]).index(np.arange(n_groups))
    assert_array_equal(moved["y"][places], np.argsort(codes, kind="stable"))
    assert_array_equal(moved["p.0"], moved["y"] / 2)
    assert_array_equal(groups.sizes, np.bincount(codes, minlength=n_groups))
    assert_array_equal(codes[examples], np.unique(codes))


LABELS = {
    "few and crossed": lambda group, draw: draw % 7,
    "many and nested": lambda group, draw: draw % 2000 * 5 + group,
    "many and crossed": lambda group, draw: draw % 10_000,
    "one stray": lambda group, draw: np.r_[draw[-1] % 2000 * 5 + 4, (draw % 2000 * 5 + group)[1:]],
    "sparse": lambda group, draw: draw % 500 * 10**6,
    "hashed": lambda group, draw: draw % 500 << 53,
}


@pytest.mark.parametrize("sizes", [[30, 0, 9, 1, 50], [9000, 0, 4000, 1, 12_000]])
@pytest.mark.parametrize("make", LABELS.values(), ids=LABELS)
def test_cluster_sums(make, sizes):
    rng, groups = np.random.default_rng(1), Groups.of_sizes(np.array(sizes))
    labels = make(groups.ids, rng.integers(10**6, size=groups.n_rows))
    values = rng.normal(size=(2, groups.n_rows))
    codes, examples, clusters = groups.distinct(labels)
    expected = pd.DataFrame(values.T).groupby([groups.ids, labels]).sum()
    assert clusters.n_rows == len(expected)
    expected = expected.loc[list(zip(clusters.ids, labels[examples], strict=True))]
    assert_allclose(sum_by(codes, values, clusters.n_rows), expected.T, atol=1e-10)


@pytest.mark.parametrize("shape", [(0,), (999,), (1000,), (1001,), (3, 20_001)])
def test_running_totals_and_sums(shape):
    values = np.random.default_rng(2).random(shape)
    assert_allclose(running_total(values), values.cumsum(axis=-1))
    assert_array_equal(running_total(values > 0.5), (values > 0.5).cumsum(axis=-1))
    bounds = (np.array([0, 0, 0.3, 0.3, 1, 1]) * shape[-1]).astype(int)
    pieces = np.split(values, bounds[1:-1], axis=-1)
    assert_allclose(Groups(bounds).sum(values).T, [each.sum(axis=-1) for each in pieces])


@pytest.mark.parametrize("confidence", [0.2, 0.8, 0.95, 0.999999])
def test_t_quantiles(confidence):
    dof = np.r_[np.geomspace(1, 1e5, 300), np.inf]
    assert_allclose(critical_value(confidence, dof), stats.t.ppf((1 + confidence) / 2, dof), 1e-9)
