"""Simulated rain forecasts: where, and at which lead, are they overconfident?"""

import calibframe

grid = calibframe.datasets.simulate_grid(n_times=2000)
maps = grid.calib(outcome="rain", pred="chance", dim="time").coefficients()

slope = maps["estimate"].sel(term="slope", drop=True).rename("calibration slope")
print(slope.mean(["lat", "lon"]).to_series().round(2))
slope.plot(col="lead", center=1, cmap="RdBu", extend="neither", aspect=1.2).fig.savefig(
    "slope_map.png", dpi=100
)
print("Saved slope_map.png")
