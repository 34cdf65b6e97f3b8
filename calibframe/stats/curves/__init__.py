"""Smooth calibration curves: one smoother a file, behind the interface in ``base``."""
