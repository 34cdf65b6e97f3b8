"""The version, which needs no package metadata."""

__version__ = "0.1.0"
