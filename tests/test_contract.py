"""Every statistic gives the same table through every container."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import calibframe
import calibframe.dask
from tests.helpers import DESIGNS, METHODS, assert_same, assess, refuse_to_compute, simulated

ACROSS_GROUPS = {
    "adjusted": lambda cal: cal.tests("holm"),
    "compare_groups": lambda cal: cal.compare("g", "b"),
    "compare_models": lambda cal: cal(pred=["p", "q"]).compare(),
    "compare_resampled": lambda cal: cal.compare("g", terms="slope", n_boot=20),
    "compare_errors": lambda cal: cal(pred=["p", "q"]).compare(
        terms=["debiased_reliability", "auc"], fold="s"
    ),
    "pool": lambda cal: cal(pred=["q", "p"]).pool("g"),
    "pool_curve": lambda cal: cal.pool_curve("g", at=[0.2, 0.4, 0.99]),
}
ALL = METHODS | ACROSS_GROUPS
CONTRACT_DESIGNS = {
    "plain": {},
    "survey": {"cluster": "site", "weights": "w"},
    "censored": DESIGNS["censored"],
}


@pytest.fixture(scope="module")
def frame():
    data = simulated(600, decimals=2).sort_values("g", ignore_index=True)
    data.loc[[3, 400], "p"] = np.nan
    return data


def as_cube(frame):
    """One cell for each group, padded with masked cases."""
    cube = frame.assign(case=frame.groupby("g").cumcount()).set_index(["g", "case"]).to_xarray()
    return cube.assign_coords(g=cube["g"].astype(str))


def through_labels(frame, roles, method):
    return method(assess(xr.Dataset.from_dataframe(frame), by="g", **roles)).calib.to_frame()


def through_cells(frame, roles, method):
    return method(assess(as_cube(frame), dim="case", **roles)).calib.to_frame()


def through_chunks(frame, roles, method):
    cube = as_cube(frame).chunk(g=2, case=70)
    with dask.config.set(scheduler=refuse_to_compute):
        result = method(assess(cube, dim="case", **roles))
    assert all(each.chunks is not None for each in result.data_vars.values())
    return result.calib.to_frame()


def through_partitions(frame, roles, method):
    shuffled = frame.sample(frac=1, random_state=0)
    pieces = [shuffled[:0], shuffled[:250], shuffled[250:251], shuffled[251:]]
    lazy = dd.from_map(lambda i: pieces[i], range(4), meta=frame[:0])
    with dask.config.set(scheduler=refuse_to_compute):
        result = method(assess(lazy, by="g", **roles))
    found = result.compute()
    assert list(result.columns) == list(found.columns)
    return found


@pytest.mark.parametrize("design", CONTRACT_DESIGNS)
@pytest.mark.parametrize(
    "container", [through_labels, through_cells, through_chunks, through_partitions]
)
@pytest.mark.parametrize("name", ALL)
def test_containers_agree(frame, name, container, design):
    roles = CONTRACT_DESIGNS[design]
    if container in (through_cells, through_chunks):
        # Padding counts as missing, so give the frame the same padding.
        frame = as_cube(frame).to_dataframe().reset_index()
    expected = ALL[name](assess(frame, by="g", **roles))
    assert len(expected)
    assert isinstance(expected.index, pd.RangeIndex)
    found = container(frame, roles, ALL[name])
    assert_same(found, expected, check_dtype=container is not through_partitions)


@pytest.mark.parametrize("name", METHODS)
def test_no_rows_give_the_usual_columns(frame, name):
    usual = METHODS[name](assess(frame, by="g"))
    empty = METHODS[name](assess(frame[:0], by="g"))
    assert_same(empty, usual[:0])
    assert list(METHODS[name](assess(frame[:0]))) == list(usual)[1:]


@pytest.mark.parametrize("name", METHODS)
def test_columns_do_not_depend_on_the_design(frame, name):
    usual = METHODS[name](assess(frame))
    other = METHODS[name](assess(frame, cluster="c", weights="w", confidence=0.8))
    assert other.dtypes.to_dict() == usual.dtypes.to_dict()


def test_assess_is_the_accessor(frame):
    direct = calibframe.assess(frame, outcome="y", pred="p", by="g").summary()
    assert_same(direct, assess(frame, by="g").summary())


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_result_can_be_edited_without_harm_to_the_next(method):
    cal = assess(simulated(200), by="g")
    first = method(cal)
    expected = first.copy(deep=True)
    for column in range(first.shape[1]):
        first.iloc[0, column] = first.iloc[-1, column]
    first.columns.name = "edited"
    assert_same(method(cal), expected)
