"""Mending predictions without flattering them."""
