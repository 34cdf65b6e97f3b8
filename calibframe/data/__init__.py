"""Roles, validation and containers: columns in, labelled results out. No statistics."""
