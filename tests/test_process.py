"""The user's process, notebook and files are left as they were; large requests end at once."""

import os
import re
import subprocess
import sys
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import matplotlib as mpl
import nbclient
import nbformat
import numpy as np
import pytest

from calibframe import CalibrationError
from calibframe.data.pandas import frames
from tests.helpers import assess, simulated

ROOT = Path(__file__).parents[1]
DATA = simulated(400, seed=2).assign(half=lambda d: d.index % 2)


def run_python(code):
    start = "import numpy as np, pytest, calibframe\nfrom tests.helpers import assess, simulated\n"
    done = subprocess.run(
        [sys.executable, "-c", start + textwrap.dedent(code)],
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done.stdout.strip()


def test_the_tutorial_shows_every_figure_in_a_notebook(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    cells = [
        code if kind == "python" else "\n".join(re.findall(r"^(?:>>>|\.\.\.) (.*)", code, re.M))
        for kind, code in re.findall(r"^```(pycon|python)\n(.*?)^```", text, re.M | re.S)
    ]
    cells += ["cal.plot.forest();", "import matplotlib.pyplot as plt; plt.plot([1, 2]);"]
    cells += ["calibframe.engine.threads.PROGRESS_DELAY = 0; few.simulate(n_sim=9);"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=100, kernel_name="python3")
    shown = [[list(each.get("data", ())) for each in cell.outputs] for cell in notebook.cells]
    figures = [sum("image/png" in kinds for kinds in own) for own in shown]
    assert figures == [each.count(".plot(") + each.count(".plot.") for each in cells]
    assert "widget" in str(shown[-1])


def test_reports_on_threads_change_no_setting_even_briefly(tmp_path, monkeypatch):
    cal = assess(DATA)
    cal.report(tmp_path / "first.html")
    settings, filters, changed = dict(mpl.rcParams), list(warnings.filters), []
    usual = mpl.RcParams.__setitem__

    def watch(self, key, value):
        changed.extend([key] * (self is mpl.rcParams and value != settings[key]))
        usual(self, key, value)

    monkeypatch.setattr(mpl.RcParams, "__setitem__", watch)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cal.report, [tmp_path / "a.html", tmp_path / "b.html"]))
    assert not changed
    assert not [each for each in warnings.filters if each not in filters and "Calib" in str(each)]


def test_without_stderr_and_after_the_main_thread():
    code = """
        import multiprocessing, sys, threading
        calibframe.engine.threads.PROGRESS_DELAY = 0
        cal = assess(simulated(200_000), by="g")
        cal.bins()
        print(multiprocessing.get_start_method(allow_none=True))
        stderr, sys.stderr = sys.stderr, None
        cal.bins()
        sys.stderr = stderr
        def late():
            threading.main_thread().join()
            print(len(cal.summary()))
        threading.Thread(target=late).start()
    """
    assert run_python(code).split() == ["None", "3"]


@pytest.mark.parametrize("container", ["pandas 2", "xarray"])
def test_edits_in_place_do_not_reach_a_calibration(container, monkeypatch):
    monkeypatch.setattr(frames, "_COPIES_ON_WRITE", False)
    p = DATA["p"].to_numpy(copy=True)
    data = type(DATA)({"p": p, "y": DATA["y"], "half": DATA["half"]}, copy=False)
    data = data if container == "pandas 2" else data.to_xarray().assign(p=("index", p))
    cal = assess(data)
    p /= 2
    for by in (None, "half"):
        found = np.ravel(cal(by=by).summary()["oe_ratio"])
        assert found.tolist() == assess(DATA, by=by).summary()["oe_ratio"].tolist()
    with pytest.raises(CalibrationError, match="in_sample"):
        cal.fit_recalibration().transform(DATA)


def test_a_report_that_fails_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "report.html"
    path.write_text("earlier")
    with pytest.raises(CalibrationError, match="title="):
        assess(DATA).report(path, title="caf\udce9")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        assess(DATA).report(path)
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "earlier")]


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.docx", r"end in \.html"), ("absent/a.html", "no folder"), ("", "not a file")],
)
def test_a_bad_path_is_refused(tmp_path, name, message):
    with pytest.raises(CalibrationError, match=message):
        assess(DATA).report(tmp_path / name)


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_limits_hold_under_a_cap_on_memory():
    code = """
        import resource, matplotlib
        matplotlib.use("Agg")
        calibframe.set_threads(1)
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        def refused(match):
            return pytest.raises(calibframe.CalibrationError, match=match)
        def keyed(n, levels):
            return simulated(n).eval(f"a = index % {levels}").eval("b = a").eval("d = a")
        with refused("mostly empty"):
            assess(keyed(20_000, 1000).to_xarray(), by=["a", "b", "d"]).summary()
        print(int(assess(keyed(20_000, 2000).to_xarray(), by=["a", "b"]).summary()["n"].sum()))
        lazy = keyed(200_000, 500)[["a", "p", "y"]].to_xarray().chunk()
        bins = assess(lazy, by="a").bins(strategy="unique")
        print(int(bins["n"].sum().compute(scheduler="synchronous")))
        with refused("200,000 facets"):
            assess(keyed(200_000, 200_000), by="a").plot.net_benefit()
        with refused("30,000 rows"):
            assess(keyed(50_000, 30_000), by="a").plot.forest(n_boot=1_000_000)
    """
    assert run_python(code).split() == ["20000", "200000"]


def test_ctrl_c_stops_dask_on_local_threads():
    code = """
        import signal, threading, calibframe.dask, dask.dataframe as dd
        signal.signal(signal.SIGINT, signal.default_int_handler)
        data = simulated(5000)
        for lazy in (dd.from_pandas(data, 2), data.to_xarray().chunk()):
            endless = assess(lazy).metrics(n_boot=1_000_000)
            threading.Timer(1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                endless.compute()
        print("stopped")
    """
    assert run_python(code) == "stopped"
