"""Does a model of doctor visits from a free-care plan hold when people share the cost?"""

import calibframe

data = calibframe.datasets.load_rand_hie()
cal = data.calib(outcome="visited", pred="risk", by="plan")

shown = ["plan", "n", "events", "oe_ratio", "citl", "slope", "brier", "auc", "status"]
print(cal.summary()[shown].round(3).to_string(index=False))
cal.plot().savefig("calibration.png", dpi=130)
print("Saved calibration.png")
