"""The formulas of docs/methods.md for one group, written to be read and not to be fast.

Nothing here imports calibframe. Start with ``design`` and ``variance``. Every row is one subject,
and every prediction lies strictly between 0 and 1. Results are dicts, keyed like the library's
columns; a table is a list of them.
"""
