"""pandas DataFrames."""
