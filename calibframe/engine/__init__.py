"""Arrays, groups, threads and solvers. Every trick for speed lives here, and no statistics."""
