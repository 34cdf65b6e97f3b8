"""Roles, grouped samples, result schemas and scheduling, on NumPy alone."""
