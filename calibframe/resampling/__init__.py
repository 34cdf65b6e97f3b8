"""The bootstrap, and outcomes simulated from a calibrated model."""
