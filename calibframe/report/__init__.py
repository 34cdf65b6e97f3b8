"""The HTML report, and the short overview that is a Calibration's repr."""
