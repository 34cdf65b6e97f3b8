"""What is particular to dask frames: partitions, limits and a real cluster."""

import dask
import dask.dataframe as dd
import distributed
import pytest

import calibframe.dask  # noqa: F401  (registers the accessor)
from calibframe import CalibrationError
from calibframe.containers import remote
from tests.helpers import METHODS, assert_same, assess, simulated

DATA = simulated(2000, seed=7)
ROLES = {"by": "g", "cluster": "c", "weights": "w"}


def assert_as_pandas(method, lazy, data=DATA, **roles):
    found = method(assess(lazy, **roles)).compute()
    assert_same(found, method(assess(data, **roles)), check_dtype=False, check_categorical=False)


@pytest.mark.parametrize("n_partitions", [1, 7])
@pytest.mark.parametrize("order", ["g", "c", "y"])
def test_any_partitioning(n_partitions, order):
    lazy = dd.from_pandas(DATA.sort_values(order, ignore_index=True), n_partitions)
    assert_as_pandas(lambda cal: cal.coefficients(), lazy, **ROLES)
    assert_as_pandas(lambda cal: cal.summary(), lazy, cluster=["g", "c"])


def test_keys_in_the_index_or_in_unknown_categories():
    lazy = dd.from_pandas(DATA, 4)
    assert_as_pandas(lambda cal: cal.bins(4, "uniform"), lazy.set_index("g"), **ROLES)
    assert_as_pandas(
        lambda cal: cal.coefficients(),
        lazy.astype({"g": "category"}),
        DATA.astype({"g": "category"}),
        **ROLES,
    )


def test_sums_need_no_group_on_one_worker_and_ranks_are_refused(monkeypatch):
    monkeypatch.setattr(remote, "MOST_MERGED", 100)
    lazy = dd.from_pandas(DATA, 5)
    with dask.config.set({"calibframe.max-gathered-rows": 100}):
        assert_as_pandas(lambda cal: cal.coefficients(), lazy, **ROLES)
        assert_as_pandas(lambda cal: cal.metrics(["oe_ratio", "brier"]), lazy, **ROLES)
        assert_as_pandas(lambda cal: cal.bins(3, "uniform"), lazy, **ROLES)
        with pytest.raises(CalibrationError, match="the limit is 100 "):
            assess(lazy).metrics("auc").compute()


@pytest.mark.parametrize("change", [{"p": 100 * DATA["p"]}, {"y": DATA["y"] + (DATA.index > 1500)}])
def test_bad_values_raise_the_same_error_when_computed(change):
    data = DATA.assign(**change)
    with pytest.raises(CalibrationError) as eager:
        assess(data)
    result = assess(dd.from_pandas(data, 5)).coefficients()
    with pytest.raises(CalibrationError) as lazy:
        result.compute()
    assert str(lazy.value) == str(eager.value)


def test_pooling_shared_clusters_is_refused_when_computed():
    result = assess(dd.from_pandas(DATA, 3), **ROLES).pool("g")
    with pytest.raises(CalibrationError, match="share clusters"):
        result.compute()


def test_on_a_cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster, distributed.Client(cluster):
        lazy = dd.from_pandas(DATA, 4)
        for each in (lazy, lazy.persist()):
            assert_as_pandas(lambda cal: cal.coefficients(), each, **ROLES)
            assert_as_pandas(lambda cal: cal.pool("g"), each, by="g", cluster="site")
        assert_as_pandas(METHODS["metrics_of_sums"], lazy, by="g")
        cube = assess(
            DATA.to_xarray().chunk(index=500).assign(g=("index", DATA["g"].to_numpy(str))), **ROLES
        )
        assert_same(cube.summary().calib.to_frame(), assess(DATA, **ROLES).summary())
        with pytest.raises(CalibrationError, match="percentages"):
            assess(lazy.assign(p=100 * lazy["p"])).bins().compute()
