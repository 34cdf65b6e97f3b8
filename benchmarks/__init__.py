"""Timings beside the peers, and the simulation study. See docs/speed.md and docs/coverage.md."""
