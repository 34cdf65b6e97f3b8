"""One file for each kind of result table, which gives the job that computes it."""
