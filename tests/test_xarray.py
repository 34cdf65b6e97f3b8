"""What is particular to Datasets: broadcasting, coordinates, masks, files and laziness."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import calibframe
from calibframe import CalibrationError
from tests.helpers import METHODS, assert_same, assess, refuse_to_compute, simulated

GRID = calibframe.datasets.simulate_grid(80, 3, 4, n_leads=2)
ROLES = {"outcome": "rain", "pred": "chance"}


@pytest.mark.filterwarnings("error")
def test_maps_keep_their_coordinates_and_mask():
    result = GRID.calib(**ROLES, dim="time").coefficients()
    assert result["estimate"].dims == ("lead", "lat", "lon", "term")
    xr.testing.assert_identical(result["lat"], GRID["lat"])
    masked = result.isel(lat=-1, lon=0)
    meanings = result["status"].attrs["flag_meanings"].split()
    assert masked["estimate"].isnull().all()
    assert (masked["status"] == meanings.index("empty")).all()
    assert result["estimate"].sel(term="slope", lead=1).plot().get_array().shape == (3, 4)


@pytest.mark.parametrize(
    ("roles", "keys"),
    [
        ({"dim": "time"}, ["lead", "lat", "lon"]),
        ({"dim": ["time", "lat", "lon"], "weights": "area", "cluster": "time"}, ["lead"]),
        ({"by": "lat", "cluster": ["time", "lon"]}, ["lat"]),
        ({"dim": ["time", "lon"], "by": "season"}, ["lead", "lat", "season"]),
    ],
)
@pytest.mark.parametrize("chunks", [None, {"time": 17, "lon": 3}, {"lead": 1, "lat": 1}])
def test_broadcast_roles_equal_the_long_frame(roles, keys, chunks):
    grid = GRID.assign_coords(season=GRID["time"].dt.season)
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = grid if chunks is None else grid.chunk(chunks).assign_coords(season=grid["season"])
        result = lazy.calib(**ROLES, **roles).summary()
    implied = {} if roles.get("cluster") == ["time", "lon"] else {"serial": "time"}
    expected = (
        grid.to_dataframe()
        .reset_index()
        .calib(**ROLES, **implied | roles | {"dim": None, "by": keys})
    )
    assert_same(result.calib.to_frame(), expected.summary())


@pytest.mark.filterwarnings("ignore:.*(Zarr|Consolidated|size changed)")
@pytest.mark.parametrize("name", ["summary", "coefficients", "bins", "spline", "kernels", "check"])
def test_results_survive_netcdf_and_zarr(name, tmp_path):
    result = METHODS[name](GRID.calib(**ROLES, dim=["time", "lon"]))
    result.to_netcdf(tmp_path / "result.nc")
    result.to_zarr(tmp_path / "result.zarr")
    for stored in (xr.load_dataset(tmp_path / "result.nc"), xr.open_zarr(tmp_path / "result.zarr")):
        assert_same(stored.calib.to_frame(), result.calib.to_frame())


def test_a_selection_of_a_result_is_still_a_frame():
    result = GRID.calib(**ROLES, dim=["time", "lon"]).coefficients()
    expected = result.calib.to_frame().query("lead == 2 and term == 'slope'")
    assert_same(result.sel(lead=2, term="slope").calib.to_frame(), expected)


def test_models_along_a_dimension_are_paired():
    cal = GRID.calib(**ROLES, dim=["time", "lat", "lon"])
    wide = GRID["chance"].to_dataset("lead").rename({1: "one", 2: "two"}).assign(rain=GRID["rain"])
    expected = wide.calib(outcome="rain", pred=["one", "two"]).compare()
    np.testing.assert_allclose(cal.compare("lead")["se"], expected["se"])
    with pytest.raises(CalibrationError, match="share their outcomes"):
        cal.pool("lead")


def test_bad_lazy_values_fail_when_computed():
    with dask.config.set(scheduler=refuse_to_compute):
        result = (
            (100 * GRID).assign(rain=GRID["rain"]).chunk(lat=1).calib(**ROLES, dim="time").bins()
        )
    with pytest.raises(CalibrationError, match="percentages"):
        result.compute()


def test_unknown_dimension():
    with pytest.raises(CalibrationError, match="Did you mean 'time'"):
        GRID.calib(**ROLES, dim="times")


@pytest.mark.parametrize("grid", [GRID.drop_vars("lat"), GRID.isel(lat=[2, 0, 1], lead=[1, 0])])
@pytest.mark.parametrize("over", ["lat", "lead"])
def test_compared_levels_keep_their_labels(grid, over):
    found = (
        grid.calib(**ROLES, by=over, cluster="time").compare(over, terms="citl").calib.to_frame()
    )
    expected = (
        grid.to_dataframe()
        .reset_index()
        .calib(**ROLES, by=over, cluster="time")
        .compare(over, terms="citl")
    )
    columns = [over, "reference", "estimate"]
    assert_same(found[columns], expected[columns])


DAYS = pd.date_range("2020", periods=3)
LABELS = {
    "object integers": np.array([2, 10, 1], dtype=object),
    "cftime": np.array(xr.date_range("2020", periods=3, calendar="noleap", use_cftime=True)),
    "time zone": DAYS.tz_localize("Europe/Berlin"),
    "periods": DAYS.to_period("D"),
    "intervals": pd.interval_range(8, 11),
    "categories": pd.Categorical(["c", "a", "b"], ["b", "c", "a"]),
    "dates": DAYS,
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_keep_their_type(labels):
    frame = simulated(300)[["p", "y"]]
    column = pd.Series(labels).take(frame.index % 3).reset_index(drop=True)
    cube = frame.to_xarray().assign(g=("index", pd.Index(column)))
    for method in (lambda cal: cal.summary(), lambda cal: cal.compare("g")):
        found = method(assess(cube, by="g")).calib.to_frame()
        expected = method(assess(frame.assign(g=column), by="g"))
        assert found.iloc[:, :2].to_numpy().tolist() == expected.iloc[:, :2].to_numpy().tolist()


def test_comparing_over_a_stacked_dimension():
    stacked = GRID.isel(lead=0, lat=[0, 1]).stack(place=["lat", "lon"])
    cal = stacked.calib(**ROLES, dim="time")
    found, each = cal.compare("place", terms="citl"), cal.metrics("citl")["estimate"].to_numpy()
    np.testing.assert_allclose(found["estimate"], each[1:] - each[0])
    assert found.calib.to_frame()["place"].tolist() == stacked["place"].to_numpy().tolist()[1:]
