"""The rows, their weights and their design: what every statistic is given."""
