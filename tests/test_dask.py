"""What is particular to dask frames: partitions, limits and a real cluster."""

import gc
import threading
import time
from functools import partial

import dask
import dask.dataframe as dd
import distributed
import pytest

import calibframe.dask  # noqa: F401  (registers the accessor)
from calibframe import CalibrationError, CalibrationWarning
from calibframe.data.dask import remote, workers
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


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as running:
        yield running


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        yield connected


@pytest.mark.usefixtures("client")
def test_on_a_cluster():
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


def test_persisted_input_stays_until_the_result_is_ready(client):
    future = client.compute(assess(dd.from_pandas(DATA, 4).persist(), **ROLES).metrics("slope"))
    gc.collect()
    assert_same(future.result(), assess(DATA, **ROLES).metrics("slope"), check_dtype=False)


@pytest.mark.usefixtures("client")
def test_a_setting_reaches_a_running_cluster():
    cal = assess(dd.from_pandas(DATA, 4))
    made_before = cal.metrics("auc")
    with dask.config.set({"calibframe.max-gathered-rows": 100}):
        for result in (made_before, cal.metrics("auc")):
            with pytest.raises(CalibrationError, match="the limit is 100 "):
                result.compute()
    assert len(cal.metrics("auc").compute()) == 1


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    "lazy", [partial(dd.from_pandas, npartitions=2), lambda d: d.to_xarray().chunk()]
)
def test_warnings_reach_the_user(lazy):
    data = DATA[["p", "y"]].assign(p=DATA["p"].mask(DATA.index < 20, 0))
    with pytest.warns(CalibrationWarning, match="contradict") as caught:  # noqa: PT031
        assess(lazy(data)).coefficients().compute()
        # They come on a channel of their own.
        for _ in range(100):
            if not any("contradict" in str(each.message) for each in caught):
                time.sleep(0.1)


def test_the_smallest_of_many_workers_sets_the_limit(client, monkeypatch):
    def scheduler_info(n_workers=5):
        limits = [10**9] * 6 + [10**6]
        shown = limits if n_workers == -1 else limits[:n_workers]
        return {"workers": {i: {"memory_limit": each} for i, each in enumerate(shown)}}

    monkeypatch.setattr(client, "scheduler_info", scheduler_info)
    assert workers.memory_limit() == 10**6


def test_the_synchronous_scheduler_is_honoured():
    threads = set()

    def piece(i):
        threads.add(threading.get_ident())
        return DATA[i::3]

    lazy = dd.from_map(piece, range(3), meta=DATA[:0])
    assess(lazy).summary().compute(scheduler="synchronous")
    assert threads == {threading.get_ident()}


def test_the_reference_does_not_follow_the_partitions():
    data = DATA.sort_values("g", ascending=False, ignore_index=True)
    lazy = dd.from_pandas(data, 4).astype({"g": "category"})
    assert_as_pandas(lambda cal: cal.compare("g"), lazy, data.astype({"g": "category"}), by="g")
