"""The HTML report."""

import re

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import calibframe
from calibframe import CalibrationError
from tests.helpers import DESIGNS, assess, simulated

DATA = simulated(600, seed=13)


def written(cal, folder, **options):
    return cal.report(folder / "report.html", **options).read_text(encoding="utf-8")


def test_a_full_report_is_self_contained_and_escaped(tmp_path):
    hostile = "<script>alert(1)</script>"
    data = DATA.assign(g=DATA["g"].replace("a", hostile), y=DATA["y"].mask(DATA.index < 7))
    cal = assess(
        data.rename(columns={"q": "{{ 7 * 7 }}<i>"}),
        pred=["p", "{{ 7 * 7 }}<i>"],
        by="g",
        cluster="site",
    )
    page = written(
        cal, tmp_path, title=hostile, over="g", thresholds=0.2, along="w", features=["g", "w"]
    )
    assert "<script" not in page
    assert "<i>" not in page
    assert set(re.findall(r'(?:src|href)="(#|.{10})', page)) == {"data:image", "#"}
    slope = cal.summary()["slope"][0]
    for expected in (
        "{{ 7 * 7 }}",
        f">{slope:.2f} (",
        "prediction: 7.",
        "Prediction interval",
        "jackknife",
        "Treat all",
        "subgroups were searched",
        "Differences between models",
    ):
        assert expected in page
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("design", "expected"),
    [("plain", "model-based"), ("survey", "weighted by"), ("censored", "Censored before")],
)
def test_the_methods_paragraph_follows_the_design(tmp_path, design, expected):
    page = written(assess(DATA, **DESIGNS[design]), tmp_path)
    assert expected in page
    assert "pooled" not in page


def test_it_pools_only_when_asked_and_leads_with_the_answer(tmp_path):
    page = written(assess(DATA, by="site"), tmp_path)
    first = page.partition("<body>")[2].partition("<nav")[0]
    assert "Pooled" not in page
    assert assess(DATA).table()["O:E ratio"].item() in first
    assert first.count("<img") == 1
    assert len(re.sub("<.*?>", " ", first).split()) < 400
    assert page.count("With under 100 of either") == 1


def test_no_overall_result_counts_subjects_twice(tmp_path):
    grid = calibframe.datasets.simulate_grid(40, 3, 3)
    doses = calibframe.datasets.simulate_doses(200)
    for cal in (
        grid.calib(outcome="rain", pred="chance", by="lead"),
        doses.calib(outcome="outcome", pred="risk", by="dose", cluster="patient"),
        assess(pd.concat([DATA.assign(copy=1), DATA.assign(copy=2)]), by="copy"),
    ):
        assert "Overall" not in cal.table().index
    assert "no overall result" in written(cal, tmp_path)


def test_the_papers_table():
    cal = assess(DATA.assign(g=DATA["g"].replace("a", "50% & $x_1$")), by="g")
    table = cal.table(["slope", "ici"], over="g")
    assert table.index.tolist()[2:] == ["c", "Overall", "Pooled", "New group"]
    for name, row in {
        "Overall": cal(by=None).metrics("slope"),
        "Pooled": cal.pool("g", "slope"),
    }.items():
        assert table.loc[
            name, "Calibration slope"
        ] == "{estimate:.2f} ({lower:.2f} to {upper:.2f})".format(**row.iloc[0])
    assert table.loc["Overall", "n"] == "600"
    assert r"50\% \& \$x\_1\$" in table.to_latex(escape=True)
    assert re.fullmatch(
        r"\d\.\d \[\d\.\d\]",
        cal.table("auc", digits=1, interval="{estimate} [{upper}]")["AUC"].iloc[0],
    )


def test_too_many_groups_are_refused(tmp_path):
    with pytest.raises(CalibrationError, match="2,000"):
        written(assess(simulated(2500), by="w"), tmp_path)


def test_more_models_than_colours(tmp_path):
    models = {f"m{i}": DATA["p"] ** (1 + i / 100) for i in range(41)}
    assert "m40" in written(assess(DATA.assign(**models), pred=list(models)), tmp_path)
