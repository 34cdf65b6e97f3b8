"""Measured tables, printed and kept as Markdown for the manual to include."""

from pathlib import Path

RESULTS = Path(__file__).parents[1] / "docs" / "results"


def publish(name, table, save=True):
    print(f"\n{name}\n{table.to_string(index=False)}", flush=True)
    if save:
        rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
        RESULTS.mkdir(parents=True, exist_ok=True)
        text = "".join(f"| {' | '.join(map(str, row))} |\n" for row in rows)
        (RESULTS / f"{name}.md").write_text(text, encoding="utf-8")
