"""The checklist, simulated references, the bootstrap and the progress bar."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, logit

import calibframe
from calibframe.engine import threads
from tests.helpers import assess, simulated, term

SOUND = calibframe.datasets.simulate_cohorts(
    1, 6000, intercept=0, slope=1, heterogeneity=0, correlation=0, seed=3
)
SOUND = SOUND.rename(columns={"risk": "p", "outcome": "y"})
ROW = np.arange(len(SOUND))


def wrong_and_sure(data):
    return pd.concat([data, pd.DataFrame({"p": [1e-9], "y": 1})])


def stretched(data):
    """Too extreme, but right on average."""
    data = data.assign(p=expit(2 * logit(data["p"])))
    return data.assign(p=expit(logit(data["p"]) + term(assess(data).coefficients(), "citl")))


FAULTS = {
    "missing_outcomes": (SOUND.assign(y=SOUND["y"].mask(ROW < 500)), {}),
    "few_events": (SOUND[:150], {}),
    "sparse_bins": (SOUND[:150], {}),
    "narrow_range": (SOUND[SOUND["p"].between(0.2, 0.3)], {}),
    "boundary_predictions": (SOUND.assign(p=SOUND["p"].mask((ROW < 9) & (SOUND["y"] == 0), 0)), {}),
    "influential_rows": (wrong_and_sure(SOUND[:500]), {}),
    "few_clusters": (SOUND.assign(c=ROW % 6), {"cluster": "c"}),
    "unequal_clusters": (SOUND.assign(c=np.minimum(ROW // 50, 40)), {"cluster": "c"}),
    "extreme_weights": (SOUND.assign(w=np.where(ROW < 20, 500, 1)), {"weights": "w"}),
    "opposite_errors": (stretched(SOUND), {}),
    "reversed_predictions": (SOUND.assign(p=1 - SOUND["p"]), {}),
    "not_estimable": (SOUND.assign(y=0), {}),
    "heavy_censoring": (SOUND.assign(t=ROW % 10), {"time": "t", "horizon": 8}),
    # A fault in one narrow stretch, which only fine bins isolate.
    "binning_sensitivity": (
        SOUND.assign(
            y=SOUND["y"]
            .mask(SOUND["p"].between(0.21, 0.22), 0)
            .mask(SOUND["p"].between(0.24, 0.2435), 1)
        ),
        {},
    ),
}


def test_sound_data_has_no_findings():
    assert assess(SOUND, cluster="hospital").check()["check"].tolist() == []


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_found(name):
    data, roles = FAULTS[name]
    assert name in assess(data, **roles).check()["check"].tolist()


def test_simulated_references_match_theory():
    data = SOUND[:400]
    found = assess(data).simulate(["observed", "brier"], 4000).set_index("term")
    sd = np.sqrt((data["p"] * (1 - data["p"])).sum()) / len(data)
    assert found["expected"].tolist() == approx(
        [data["p"].mean(), (data["p"] * (1 - data["p"])).mean()], abs=1e-3
    )
    assert found.loc["observed", "upper"] - found.loc["observed", "lower"] == approx(
        3.92 * sd, rel=0.06
    )


def test_a_simulated_p_value_is_never_zero():
    assert assess(stretched(SOUND)).simulate("ece", 99)["p_value"].item() == 0.01


def test_simulations_keep_the_dependence():
    data = calibframe.datasets.simulate_cohorts(
        1, 3000, n_hospitals=60, intercept=0, slope=1, heterogeneity=0, correlation=0.3
    )
    cal = data.calib(outcome="outcome", pred="risk", cluster="hospital")
    drawn, analytic = cal.simulate("difference").iloc[0], cal.metrics("difference").iloc[0]
    assert drawn["upper"] - drawn["lower"] == approx(
        analytic["upper"] - analytic["lower"], rel=0.15
    )


@pytest.mark.parametrize("thinned", [0, 1])
def test_simulations_keep_weights_that_follow_the_outcome(thinned):
    is_thinned = SOUND["y"] == thinned
    cal = assess(SOUND.assign(w=1 + 4 * is_thinned)[~is_thinned | (ROW % 5 == 0)], weights="w")
    drawn, analytic = cal.simulate("slope").iloc[0], cal.metrics("slope").iloc[0]
    assert drawn["expected"] == approx(1, abs=0.02)
    assert drawn["upper"] - drawn["lower"] == approx(3.92 * analytic["se"], rel=0.15)


@pytest.mark.parametrize("roles", [{}, {"cluster": "c"}, {"weights": "w"}])
def test_bootstrap_errors_are_near_the_analytic_ones(roles):
    cal = assess(simulated(1500, clusters=80), **roles)
    assert cal.coefficients(n_boot=1000)["se"].tolist() == approx(
        cal.coefficients()["se"].tolist(), rel=0.1
    )


def test_the_seed_decides_the_draws():
    first, again, other = (assess(SOUND[:300]).brier(n_boot=50, seed=each) for each in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


@pytest.mark.parametrize(
    ("delay", "progress", "is_shown"), [(0, True, True), (0, False, False), (60, True, False)]
)
def test_only_slow_work_shows_a_bar(monkeypatch, capsys, delay, progress, is_shown):
    monkeypatch.setattr(threads, "PROGRESS_DELAY", delay)
    assess(SOUND).coefficients(n_boot=50, progress=progress)
    assert ("calibframe" in capsys.readouterr().err) == is_shown


def test_ctrl_c_stops_the_work_and_leaves_the_library_usable(request):
    # A process started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    cal = assess(SOUND.assign(g=ROW % 40), by="g")
    threading.Timer(
        0.3, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]
    ).start()
    with pytest.raises(KeyboardInterrupt):
        cal.metrics(n_boot=1_000_000)
    assert cal.coefficients(n_boot=20)["se"].notna().all()


def test_importing_loads_no_heavy_library():
    heavy = {"seaborn", "matplotlib", "statsmodels", "scipy.stats", "dask", "sklearn"}
    code = f"import sys, calibframe; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
