"""Simulated cohorts: what should a new one expect?"""

import calibframe

data = calibframe.datasets.simulate_cohorts(n_cohorts=10)
cal = data.calib(outcome="outcome", pred="risk", by="cohort", cluster="hospital")

print(cal.pool("cohort").round(3).to_string(index=False))
cal.plot.forest(pooled=True).savefig("forest.png", dpi=110)
print("Saved forest.png and", cal.report("validation.html", over="cohort"))
