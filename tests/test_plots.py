"""Figures: what they draw, where keys go, and that text and themes are left alone."""

import io

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import seaborn as sns
from matplotlib.collections import PathCollection
from pytest import approx

import calibframe
from calibframe import CalibrationError
from tests.helpers import assess, simulated
from tests.test_degenerate import degenerate_groups

DATA = simulated(900, seed=12).assign(half=lambda d: d.index % 2)
CAL = assess(DATA, by="g")
KINDS = ["reliability", "forest", "components", "distribution", "net_benefit", "cumulative"]
every_kind = pytest.mark.parametrize("kind", KINDS)


def texts(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return [each for each in figure.findobj(mpl.text.Text) if each.get_visible()]


def words(grid):
    return " ".join(each.get_text().replace("\n", " ") for each in texts(grid.figure))


def points(ax):
    return [each for each in ax.collections if isinstance(each, PathCollection)]


def test_the_default_diagram():
    grid = assess(DATA, by="g", pred=["p", "q"]).plot()
    assert isinstance(grid, sns.FacetGrid)
    assert (grid.col_names, grid.hue_names) == (["a", "b", "c"], ["p", "q"])
    assert [each.get_text() for each in grid.legend.get_texts()] == ["p", "q"]
    bins = CAL.bins().query("g == 'b'")
    drawn = np.asarray(points(grid.axes_dict["b"])[0].get_offsets())
    assert drawn == approx(bins[["predicted", "observed"]].to_numpy())
    for expected in ("10 quantile bins", "spline (4 knots)", f"n {bins['n'].sum()};", "95%"):
        assert expected in words(grid)


def test_layers_can_be_turned_off():
    ax = CAL.plot(curve=None, distribution=False, summary=False, intervals=False).axes.flat[0]
    assert (len(ax.lines), len(ax.collections), len(ax.texts)) == (1, 1, 0)
    assert not points(CAL.plot(bins=None).axes.flat[0])


def test_a_level_keeps_its_colour_where_another_is_absent():
    grid = assess(DATA.query("g != 'a' or half == 1"), by=["g", "half"]).plot(col="g")
    first, second = (points(ax)[-1].get_facecolor() for ax in grid.axes.flat[:2])
    assert first == approx(second)


@every_kind
def test_facet_options(kind):
    draw = getattr(assess(DATA, by="g").plot, kind)
    grid = draw(row="g", hue="half", row_order=["c", "a"], palette={0: "red", 1: "k"}, height=2)
    assert (grid.row_names, grid.hue_names) == (["c", "a"], [0, 1])
    assert mpl.colors.same_color(grid.legend.legend_handles[0].get_color(), "red")


@every_kind
def test_labels_show_as_typed_and_no_setting_changes(kind):
    names = {"a": r"$\nonsense$", "b": "<b> & {x}", "c": None}
    data = DATA.assign(g=DATA["g"].map(names)).rename(columns={"p": "_p", "q": "$q_$"})
    before = dict(mpl.rcParams)
    grid = getattr(assess(data, by="g", pred=["_p", "$q_$"]).plot, kind)()
    for expected in (r"$\nonsense$", "<b> & {x}", "(missing)", "_p", "$q_$"):
        assert expected in words(grid)
    assert dict(mpl.rcParams) == before


@every_kind
def test_one_panel_into_the_users_figure(kind):
    figure, (left, right) = plt.subplots(1, 2)
    options = {"terms": "slope"} if kind == "forest" else {}
    assert getattr(CAL.plot, kind)(ax=right, **options) is right
    assert right.has_data()
    assert not left.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.filterwarnings("ignore::calibframe.CalibrationWarning")
@pytest.mark.filterwarnings("error")
@every_kind
def test_groups_that_cannot_be_estimated_stay_and_say_why(kind):
    data = pd.concat([degenerate_groups(3, 7), pd.DataFrame({"g": [7], "y": 1, "c": 1})])
    grid = getattr(assess(data.astype({"g": str}), by="g", cluster="c").plot, kind)()
    assert "no usable rows" in words(grid)
    assert len(grid.axes.flat) == 8 or len(grid.axes.flat[0].get_yticks()) == 8


def test_the_theme_is_followed():
    with mpl.rc_context({"axes.prop_cycle": mpl.cycler(color=["purple", "green"])}):
        drawn = points(CAL.plot().axes.flat[0])[0]
    assert mpl.colors.same_color(drawn.get_facecolor()[0], "purple")


@pytest.mark.parametrize("scale", ["linear", "log", "logit"])
def test_rare_events_zoom(scale):
    ax = assess(simulated(20_000, rate=-6)).plot(scale=scale).ax
    assert ax.get_xscale() == ax.get_yscale() == scale
    assert ax.get_xlim()[1] < 0.1


def test_filtered_merged_and_stacked_tables():
    regions = pd.DataFrame({"g": list("abc"), "region": ["north", "north", "south"]})
    table = CAL.bins().query("bin > 2").merge(regions)
    grid = calibframe.plot.reliability(table, col="region")
    assert [len(points(ax)) for ax in grid.axes.flat] == [2, 1]
    stacked = pd.concat([table.assign(source="old"), table.assign(source="new")])
    assert calibframe.plot.reliability(stacked, col="g").hue_names == ["old", "new"]
    with pytest.raises(CalibrationError, match="repeats rows"):
        calibframe.plot.reliability(pd.concat([table, table]))
    with pytest.raises(CalibrationError, match=r"from bins\(\)"):
        calibframe.plot.reliability(CAL.coefficients())


def test_other_tables_in_the_diagram():
    assert calibframe.plot.reliability(CAL(by=None).bin_sensitivity()).axes.shape == (2, 3)
    assert "prediction bands" in words(calibframe.plot.reliability(CAL.pool_curve("g")))
    assert (
        len(
            calibframe.plot.reliability(
                CAL(by=None).curve("kernel", bandwidth=[0.1, 0.2])
            ).axes.flat
        )
        == 2
    )


def test_datasets():
    cal = calibframe.datasets.simulate_grid(60, 3, 3).calib(
        outcome="rain", pred="chance", by="lead"
    )
    assert cal.plot().col_names == calibframe.plot.reliability(cal.bins()).col_names == [1, 2, 3]
    assert cal.plot.forest().axes.flat[0].get_xlabel() == "lead"


def test_a_wild_cohort_does_not_squash_the_forest():
    table = assess(simulated(4000, groups=8), by="g").metrics("slope")
    pooled = calibframe.pool(table, "g")
    table.loc[0, ["estimate", "lower", "upper"]] = 40, -100, 180
    grid = calibframe.plot.forest(table, pooled=pooled)
    assert np.ptp(grid.ax.get_xlim()) < 2
    assert "40.00" in words(grid)
    assert grid.ax.patches[0].get_xy()[:3, 0] == approx(
        pooled[["lower", "estimate", "upper"]].iloc[0]
    )


def test_forests_of_other_tables():
    assert len(calibframe.plot.forest(CAL.summary()).axes.flat) == 5
    assert "Differences from a" in words(calibframe.plot.forest(CAL.compare("g")))
    assert "New group" in words(CAL.plot.forest(pooled=True))


def test_reliability_against_resolution():
    ax = CAL.plot.components("scatter").ax
    parts = CAL.brier().pivot(index="g", columns="term", values="estimate")
    drawn = {each.get_text(): each.xy for each in ax.texts if hasattr(each, "xy")}
    assert drawn == {
        g: approx((row["reliability"], row["resolution"])) for g, row in parts.iterrows()
    }


def test_hundreds_of_facets_are_refused():
    with pytest.raises(CalibrationError, match=r"300 facets.*forest"):
        assess(DATA.assign(many=DATA.index % 300), by="many").plot()
    assert not plt.get_fignums()


ONE_GROUP = CAL.bins().query("g == 'b'").drop(columns="g")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: calibframe.plot.reliability(ONE_GROUP, summary=CAL.summary()), "keys 'g'"),
        (lambda: calibframe.plot.reliability(CAL.bins(), curve=CAL(by=None).curve()), "keys 'g'"),
        (lambda: calibframe.plot.forest(CAL.simulate("citl", 20)), "no confidence intervals"),
        (lambda: calibframe.plot.forest(CAL.coefficients(), pooled=True), r"table from pool\(\)"),
        (lambda: CAL.plot.forest(row_order=["b", "a"]), "sort its table"),
        (lambda: CAL.plot(palette={"a": "red"}), "hue="),
        (lambda: CAL.plot(hue="half", palette=["red", "bleu"]), "'bleu'"),
        (lambda: CAL.plot(col="hlaf"), "Did you mean 'half'"),
        (lambda: CAL.plot(ax=plt.subplots(1, 2)[1]), "one matplotlib Axes"),
        (lambda: CAL.plot(limits=0.5), "pair"),
        (lambda: CAL.plot.forest(height=0), "height=0"),
    ],
)
def test_requests_that_would_mislead_are_refused(draw, message):
    with pytest.raises(CalibrationError, match=message):
        draw()


def test_a_mean_over_the_colours_is_drawn_once():
    table = CAL.summary("slope").assign(region=["north", "north", "south"])
    grid = calibframe.plot.forest(table, hue="region", over="g", pooled=CAL.pool("g", "slope"))
    (diamond,) = grid.ax.patches
    assert mpl.colors.same_color(diamond.get_facecolor(), "black")


def test_identifiers_get_rows_and_dates_a_profile():
    data = DATA.assign(day=pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(DATA["half"], "D"))
    assert len(assess(data, by="c").plot.forest("citl").ax.get_yticks()) == data["c"].nunique()
    assert assess(data, by="day").plot.forest("citl").ax.get_xlabel() == "day"


def test_a_forest_shows_its_numbers_or_ranks_many_groups():
    row, text = CAL.metrics("slope").iloc[0], words(CAL.plot.forest("slope", pooled=True))
    assert "{estimate:.2f} ({lower:.2f} to {upper:.2f})".format(**row) in text
    assert f"{row['events']}/{row['n']}" in text
    assert "\N{GREEK SMALL LETTER TAU}\N{SUPERSCRIPT TWO} = " in text
    assert "ranked" in words(assess(simulated(4000), by="day").plot.forest("citl"))


def test_the_grids_own_methods_still_work():
    grid = CAL.plot(hue="half").set_titles("Cohort {col_name}").add_legend(title="Half")
    (legend,) = grid.figure.legends
    assert [each.get_marker() for each in legend.legend_handles] == ["o", "s"]
    assert "Cohort a" in words(grid)


def test_the_box_shows_the_terms_asked_for():
    shown = words(CAL(by=None).plot(summary=["auc", "slope"]))
    assert f"AUC {CAL(by=None).summary()['auc'].item():.3f} (" in shown
    assert "slope" in shown
    assert "O:E" not in shown


def test_titles_on_the_left_stay_when_the_numbers_move_up():
    with mpl.rc_context({"axes.titlelocation": "left"}):
        grid = assess(DATA.assign(p=DATA["p"] ** 4), by="g").plot()
    assert grid.headroom
    assert [ax.get_title("left") for ax in grid.axes.flat] == ["a", "b", "c"]


@pytest.mark.filterwarnings("error")
@every_kind
def test_themes_with_mathtext_and_their_own_layout(kind):
    theme = {"axes.formatter.use_mathtext": True, "figure.constrained_layout.use": True}
    with mpl.rc_context(theme):
        shown = texts(getattr(CAL.plot, kind)().figure)
    assert all(each.get_parse_math() for each in shown if "$" in each.get_text())


@pytest.mark.parametrize("kind", ["reliability", "forest"])
def test_characters_in_no_font_give_one_warning_and_stay_distinct(kind):
    # The first is unassigned; the second is in a font that comes with matplotlib.
    names = {"a": "\u0378", "b": "\u0379", "c": "\U0001d49c"}
    with pytest.warns(calibframe.CalibrationWarning, match="No font") as caught:
        shown = words(getattr(assess(DATA.replace({"g": names}), by="g").plot, kind)())
    assert len(caught) == 1
    assert all(each in shown for each in ("<U+0378>", "<U+0379>", names["c"]))


def test_long_labels_are_wrapped():
    grid = assess(DATA.replace({"g": {"a": "a long name " * 25}}), by="g").plot.forest()
    assert grid.axes.flat[0].get_position().x0 < 0.3


@pytest.mark.filterwarnings("ignore:.*labels that differ only")
def test_a_number_and_its_text_are_two_facets():
    grid = assess(DATA.assign(g=DATA["half"].map({0: 1, 1: "1"})), by="g").plot()
    assert [ax.get_title() for ax in grid.axes.flat] == ["1", "'1'"]
    assert [len(points(ax)) for ax in grid.axes.flat] == [1, 1]
