"""Simulated out-of-fold predictions: does recalibration help, judged without leakage?"""

import calibframe

data = calibframe.datasets.simulate_folds()
mended = data.calib(outcome="outcome", pred="risk").cross_recalibrate("fold")
cal = mended.calib(outcome="outcome", pred=["risk", "risk_recalibrated"])

print(cal.summary(["slope", "brier"]).round(3).to_string(index=False))
differences = cal.compare(terms=["brier", "log_loss", "debiased_reliability"], fold="fold")
print(differences[["term", "estimate", "lower", "upper", "p_value"]].round(4))
cal.plot().savefig("recalibration.png", dpi=110)
print("Saved recalibration.png")
