"""What a Calibration shows at the prompt and in a notebook."""

from html import escape

from calibframe.data.results import as_frame
from calibframe.data.source import Source
from calibframe.tables.estimates import COUNTING


def _facts(source: Source) -> dict[str, str]:
    facts = {role: repr(value) for role, value in source.in_force.shown().items()}
    if source.is_lazy:
        return facts | {"data": "lazy; nothing is counted until a result is computed"}
    counts = as_frame(source.run(COUNTING))
    counts = counts.iloc[:: len(source.roles.pred)]
    n, events, missing = (int(counts[name].sum()) for name in ("n", "events", "n_missing"))
    unit = "rows" if source.roles.trials is None else "trials"
    groups = f"{len(counts):,} group{'s' * (len(counts) != 1)}"
    return facts | {
        "data": f"{n:,} {unit}, {events:,} events, {groups}, {missing:,} left out as missing"
    }


def text(source: Source) -> str:
    return "\n".join(
        ["Calibration", *(f"  {name:<11}{value}" for name, value in _facts(source).items())]
    )


def html(source: Source) -> str:
    cell = 'style="text-align: left"'
    rows = "".join(
        f"<tr><th {cell}>{name}</th><td {cell}>{escape(value)}</td></tr>"
        for name, value in _facts(source).items()
    )
    # The class stops a notebook from reading dollar signs in column names as mathematics.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore"><caption>Calibration</caption>{rows}</table>'
    )
