"""Large groups have like rows merged. That must leave no trace that a reader could see."""

import numpy as np
import pytest
from pytest import approx

from calibframe.resampling import draws
from calibframe.study import merging
from tests.helpers import DESIGNS, METHODS, assess, simulated

# Events weigh little, which makes the effective sample size exceed Kish's.
DATA = simulated(30_000, seed=14).assign(
    g=lambda d: d.index < 500,
    w=lambda d: d["w"] * (3 - 2 * d["y"]),
    family=lambda d: d["p"].rank() // 3,
)
ROLES = {name: DESIGNS[name] for name in ("plain", "weighted", "censored")}
ROLES["large clusters"] = DESIGNS["clustered"]
ROLES["small clusters"] = {"cluster": "family"}
ROLES["small clusters, weights"] = {"cluster": "family", "weights": "w"}
ROLES["crossed"] = {"cluster": "family", "crossed": "c"}
ROLES["strata"] = {"strata": "c"}
ROLES["strata, clusters"] = {"cluster": "family", "strata": "c", "weights": "w"}
ROLES["censored by risk"] = DESIGNS["censored"]
ROLES["censored"] = DESIGNS["censored"] | {"censoring": "overall"}
ROLES["both"] = DESIGNS["weighted"] | ROLES["censored"]


@pytest.mark.parametrize("roles", ROLES.values(), ids=ROLES)
@pytest.mark.parametrize(
    "name", ["bins", "bins_uniform", "kernels", "lowess", "net_benefit", "cumulative", "tests"]
)
def test_merged_rows_give_what_single_rows_give(monkeypatch, name, roles):
    cal = assess(DATA, by="g", **roles)
    found = METHODS[name](cal)
    monkeypatch.setattr(merging, "EXACT_ROWS", np.inf)
    monkeypatch.setattr(merging, "EXACT_WEIGHTED_ROWS", np.inf)
    exact = METHODS[name](cal)
    assert found["status"].tolist() == exact["status"].tolist()
    if name == "tests":
        # Within strata of risk the variances, too, rest on merged rows.
        close = 0.01 if roles is ROLES["censored by risk"] else 2e-3
        assert found["statistic"].tolist() == approx(exact["statistic"].tolist(), rel=close)
        return
    value = "estimate" if "estimate" in exact else "observed"
    assert (np.abs(found[value] - exact[value]) <= 0.02 * exact["se"]).all()
    assert found["se"].tolist() == approx(exact["se"].tolist(), rel=0.01)
    widths = [(each["upper"] - each["lower"]).tolist() for each in (found, exact)]
    assert widths[0] == approx(widths[1], rel=0.01)


@pytest.mark.parametrize("roles", [{}, {"weights": "w"}, {"cluster": "day"}], ids=str)
def test_draws_in_cells_match_draws_of_rows(roles):
    """On the very same draws, so that only the cells differ."""
    found, usual = [], draws.Draws.of

    def both(self, population, evaluate, group, as_rows=False):
        def totals(cells):
            return lambda rng, n: [cells[0].totals(population.draw(rng, n)[0])], population.size

        exact = usual(self, population, evaluate, group, as_rows=True)
        fast = usual(self, population, evaluate, group)
        population.in_cells = totals
        found.append([x["value"] for x in (exact, usual(self, population, evaluate, group), fast)])
        return exact

    cal = assess(DATA[:8000], **roles)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(draws.Draws, "of", both)
        cal.metrics(n_boot=150)
        cal.simulate(n_sim=150)
    for exact, in_cells, fast in found:
        sd = exact.std(axis=1) + 1e-12
        assert (np.abs((in_cells - exact).mean(axis=1)) < 0.1 * sd).all()
        assert (np.abs(in_cells.std(axis=1) - sd) < 0.05 * sd + 1e-11).all()
        # Other random numbers: within four Monte Carlo errors.
        assert (np.abs(fast.mean(axis=1) - exact.mean(axis=1)) < 4 * sd * (2 / 150) ** 0.5).all()
        assert (np.abs(fast.std(axis=1) - sd) < 0.35 * sd + 1e-11).all()
