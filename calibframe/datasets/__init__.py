"""Example data that needs no download: one real set, and seeded simulators with known truth."""

from calibframe.datasets.rand_hie import load_rand_hie
from calibframe.datasets.simulated import (
    simulate_cohorts,
    simulate_doses,
    simulate_folds,
    simulate_follow_up,
    simulate_grid,
)

__all__ = [
    "load_rand_hie",
    "simulate_cohorts",
    "simulate_doses",
    "simulate_folds",
    "simulate_follow_up",
    "simulate_grid",
]
