"""From an estimating equation to a standard error, an interval and a p-value."""
