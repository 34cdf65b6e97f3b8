"""The version, which needs no package metadata."""

__version__ = "0.2.0"
