"""Simulated data. Each set carries its truth, in names that start with ``true_``."""

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from calibframe.engine.arrays import Array, expit, logit
from calibframe.errors import check_between, check_count

_MOST_ROWS = 10**9


def _check_sizes(**sizes: int) -> None:
    total = np.prod(
        [check_count(name, size, 1, _MOST_ROWS) for name, size in sizes.items()], dtype=object
    )
    check_count(" * ".join(sizes), total, 1, _MOST_ROWS)


def _dependent_outcomes(
    rng: np.random.Generator, risk: Array, unit: Array, correlation: float
) -> Array:
    """Outcomes that share a latent factor within a unit, yet each keep exactly their own risk."""
    check_between("correlation", correlation, -1e-12, 1)
    shared = rng.standard_normal(unit.max() + 1)[unit]
    latent = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * rng.standard_normal(
        len(risk)
    )
    return np.asarray(scipy.special.ndtr(latent) < risk, dtype=np.int64)


def simulate_cohorts(
    n_cohorts: int = 6,
    n_per_cohort: int = 1500,
    *,
    n_hospitals: int = 30,
    typical_risk: float = 0.25,
    intercept: float = -0.1,
    slope: float = 0.85,
    heterogeneity: float = 0.15,
    correlation: float = 0.02,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulated patients in hospitals in cohorts, each cohort with its own miscalibration.

    logit(``true_risk``) = ``true_intercept`` + ``true_slope`` * logit(``risk``). Between cohorts
    the slope has standard deviation ``heterogeneity``, and the intercept twice that.
    ``correlation`` is the latent correlation of outcomes within a hospital.
    """
    _check_sizes(n_cohorts=n_cohorts, n_per_cohort=n_per_cohort)
    rng = np.random.default_rng(seed)
    cohort = np.repeat(np.arange(n_cohorts), n_per_cohort)
    hospital = cohort * n_hospitals + rng.integers(
        check_count("n_hospitals", n_hospitals, 1, _MOST_ROWS), size=len(cohort)
    )
    a, b = rng.normal([intercept, slope], [2 * heterogeneity, heterogeneity], (n_cohorts, 2))[
        cohort
    ].T
    score = logit(np.array(check_between("typical_risk", typical_risk, 0, 1))) + rng.normal(
        0, 1.1, len(cohort)
    )
    true_risk = expit(a + b * score)
    names = np.array([f"Cohort {each + 1:0{len(str(n_cohorts))}}" for each in range(n_cohorts)])
    return pd.DataFrame(
        {
            "cohort": names[cohort],
            "hospital": hospital,
            "sex": rng.choice(["female", "male"], len(cohort)),
            "risk": expit(score),
            "outcome": _dependent_outcomes(rng, true_risk, hospital, correlation),
            "true_risk": true_risk,
            "true_intercept": a,
            "true_slope": b,
        }
    )


def simulate_doses(
    n_patients: int = 600,
    doses: tuple[float, ...] = (50, 100, 200, 400),
    *,
    drift: float = -0.25,
    correlation: float = 0.6,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulated target attainment: every patient at every dose.

    The model is right at the first dose, and its log-odds are off by a further ``drift`` for
    each doubling (``true_intercept``; the true slope is 1).
    """
    _check_sizes(n_patients=n_patients, doses=len(doses))
    rng = np.random.default_rng(seed)
    patient, dose = np.repeat(np.arange(n_patients), len(doses)), np.tile(doses, n_patients)
    doublings = np.log2(dose / doses[0])
    score = -1.5 + doublings + rng.normal(0, 1.2, n_patients)[patient]
    true_risk = expit(score + drift * doublings)
    outcome = _dependent_outcomes(rng, true_risk, patient, correlation)
    truth = {"true_risk": true_risk, "true_intercept": drift * doublings + 0.0}
    return pd.DataFrame(
        {"patient": patient, "dose": dose, "risk": expit(score), "outcome": outcome, **truth}
    )


def simulate_folds(
    n: int = 2000, n_folds: int = 5, *, intercept: float = -0.3, slope: float = 0.6, seed: int = 0
) -> pd.DataFrame:
    """Simulated out-of-fold predictions of an overconfident model, and its features ``x1``-``x3``.

    logit(``true_risk``) = ``intercept`` + ``slope`` * logit(``risk``).
    """
    _check_sizes(n=n, n_folds=n_folds)
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((3, n))
    score = -0.8 + 1.4 * features[0] - 0.9 * features[1] + 0.5 * features[2]
    true_risk = expit(intercept + slope * score)
    return pd.DataFrame(
        {
            "fold": rng.permutation(n) % n_folds,
            **{f"x{i + 1}": each for i, each in enumerate(features)},
            "risk": expit(score),
            "outcome": (rng.random(n) < true_risk).astype(np.int64),
            "true_risk": true_risk,
        }
    )


def simulate_follow_up(
    n: int = 2000,
    *,
    horizon: float = 5,
    intercept: float = -0.2,
    slope: float = 0.9,
    censoring_rate: float = 0.08,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulated follow-up; ``state`` is ``"relapse"``, ``"death"`` (competing) or ``"censored"``.

    ``risk`` and ``true_risk`` are those of relapse by ``horizon``. Censoring is exponential and
    independent.
    """
    _check_sizes(n=n)
    rng = np.random.default_rng(seed)
    score = rng.normal(-1, 1, n)
    true_risk = expit(intercept + slope * score)
    relapses = rng.random(n) < true_risk
    end = np.where(relapses, horizon * rng.beta(1.3, 1.5, n), rng.exponential(6 * horizon, n))
    censored_at = rng.exponential(
        1 / check_between("censoring_rate", censoring_rate, 0, np.inf), n
    ).clip(max=2 * horizon)
    state = np.where(censored_at < end, "censored", np.where(relapses, "relapse", "death"))
    return pd.DataFrame(
        {
            "years": np.minimum(end, censored_at),
            "state": state,
            "risk": expit(score),
            "true_risk": true_risk,
        }
    )


def simulate_grid(
    n_times: int = 600, n_lat: int = 12, n_lon: int = 18, *, n_leads: int = 3, seed: int = 0
) -> xr.Dataset:
    """Simulated rain forecasts: ``chance`` by lead, time and place, against one ``rain`` field.

    Forecasts grow overconfident with lead and towards the equator; ``true_slope`` is their
    calibration slope. A corner of the grid is masked, and ``area`` holds area weights.
    """
    _check_sizes(n_times=n_times, n_lat=n_lat, n_lon=n_lon, n_leads=n_leads)
    rng = np.random.default_rng(seed)
    lead = np.arange(1, n_leads + 1)
    lat = np.linspace(-55, 55, n_lat)
    lon = np.linspace(0, 340, n_lon)
    rain = rng.random((n_times, n_lat, n_lon)) < 0.3
    # A normal signal whose mean differs by class has log-odds that are linear in it.
    separation = (1.8 * 0.85 ** (lead - 1))[:, None, None, None]
    signal = separation * (rain - 0.5) + rng.standard_normal((n_leads, *rain.shape))
    true_logit = logit(np.array(0.3)) + separation * signal
    tropical = np.exp(-((lat[:, None] / 30) ** 2)) * (0.75 + 0.25 * np.cos(np.radians(lon)))
    true_slope = 1.05 - 0.55 * tropical * (lead / n_leads)[:, None, None]
    masked = (lat[:, None] > 40) & (lon < 50)
    return xr.Dataset(
        {
            "chance": (("lead", "time", "lat", "lon"), expit(true_logit / true_slope[:, None])),
            "rain": (("time", "lat", "lon"), np.where(masked, np.nan, rain)),
            "true_slope": (("lead", "lat", "lon"), true_slope),
        },
        {
            "lead": ("lead", lead, {"long_name": "lead time", "units": "day"}),
            "time": pd.date_range("2001-01-01", periods=n_times),
            "lat": ("lat", lat, {"long_name": "latitude", "units": "degrees_north"}),
            "lon": ("lon", lon, {"long_name": "longitude", "units": "degrees_east"}),
            "area": ("lat", np.cos(np.radians(lat))),
        },
    )
