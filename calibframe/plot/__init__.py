"""Figures from result tables, which may be filtered or merged first.

Every function takes the options of :class:`FacetOptions`, and returns a seaborn ``FacetGrid``;
with ``ax=`` it draws one panel there and returns that. ``cal.plot.<kind>()`` also computes the
tables.
"""

from calibframe.plot.along import along
from calibframe.plot.arrangement import FacetOptions
from calibframe.plot.diagram import reliability
from calibframe.plot.estimates import forest
from calibframe.plot.findings import subgroups
from calibframe.plot.histogram import distribution
from calibframe.plot.lines import cumulative, net_benefit
from calibframe.plot.scores import components

__all__ = [
    "FacetOptions",
    "along",
    "components",
    "cumulative",
    "distribution",
    "forest",
    "net_benefit",
    "reliability",
    "subgroups",
]
