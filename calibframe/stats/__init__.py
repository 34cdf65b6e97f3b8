"""One statistic a file, as functions of a grouped sample of NumPy arrays."""
