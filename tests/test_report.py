"""The HTML report."""

import re

import matplotlib.pyplot as plt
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
    page = written(cal, tmp_path, title=hostile)
    assert "<script" not in page
    assert "<i>" not in page
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 3
    slope = cal.summary()["slope"][0]
    for expected in (
        "{{ 7 * 7 }}",
        f">{slope:.2f} (",
        "prediction: 7.",
        "Prediction interval",
        "jackknife",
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


def test_groups_that_share_clusters_are_not_pooled(tmp_path):
    assert "so they are not pooled" in written(assess(DATA, by="g", cluster="c"), tmp_path)


def test_a_dataset(tmp_path):
    cal = calibframe.datasets.simulate_grid(40, 3, 3).calib(
        outcome="rain", pred="chance", by="lead"
    )
    assert "so they are not pooled" in written(cal, tmp_path)


def test_too_many_groups_are_refused(tmp_path):
    with pytest.raises(CalibrationError, match="2,000"):
        written(assess(simulated(2500), by="w"), tmp_path)


def test_more_models_than_colours(tmp_path):
    models = {f"m{i}": DATA["p"] ** (1 + i / 100) for i in range(41)}
    assert "m40" in written(assess(DATA.assign(**models), pred=list(models)), tmp_path)
