"""Fitting, applying and storing recalibrations, and keeping outcomes from leaking."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.special import logit
from sklearn import model_selection
from sklearn.ensemble import RandomForestClassifier
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import calibframe
import calibframe.dask
from calibframe import CalibrationError
from tests.helpers import DESIGNS, assert_same, assess, refuse_to_compute, simulated

TRAIN = simulated(1200, seed=9).assign(fold=lambda d: d["c"] % 4)
NEW = simulated(150, seed=10)[["g", "p", "q"]].set_axis([7, 3, 7] * 50)
every_method = pytest.mark.parametrize("method", ["intercept", "logistic", "isotonic", "spline"])


def test_logistic_agrees_with_statsmodels():
    found = assess(TRAIN, by="g", weights="w").fit_recalibration().transform(NEW)
    assert_same(found[list(NEW)], NEW)
    assert found.index.equals(NEW.index)
    for g, rows in TRAIN.groupby("g"):
        fit = sm.GLM(
            rows["y"],
            sm.add_constant(logit(rows["p"])),
            sm.families.Binomial(),
            var_weights=rows["w"],
        ).fit()
        own = found[found["g"] == g]
        assert own["p_recalibrated"].tolist() == approx(
            fit.predict(sm.add_constant(logit(own["p"]))).tolist()
        )


def test_isotonic_agrees_with_scikit_learn_but_stays_off_0_and_1():
    found = (
        assess(TRAIN)
        .fit_recalibration("isotonic")
        .transform(TRAIN, in_sample=True)["p_recalibrated"]
    )
    expected = IsotonicRegression().fit_transform(TRAIN["p"], TRAIN["y"])
    inside = (expected > 0) & (expected < 1)
    assert not inside.all()
    assert found[inside].tolist() == approx(expected[inside])
    assert found.between(0, 1, inclusive="neither").all()
    assert found[TRAIN["p"].argsort()].is_monotonic_increasing


@pytest.mark.parametrize("roles", DESIGNS.values(), ids=DESIGNS)
def test_the_spline_map_is_the_spline_curve(roles):
    cal = assess(TRAIN, **roles)
    curve = cal.curve().rename(columns={"at": "p"})
    found = cal.fit_recalibration("spline").transform(curve, in_sample=True)
    assert found["p_recalibrated"].tolist() == approx(curve["observed"].tolist())


@every_method
def test_every_prediction_gets_a_probability(method):
    data = pd.DataFrame({"p": [0, 1e-300, 0.5, 1 - 1e-16, 1, np.nan]})
    found = assess(TRAIN).fit_recalibration(method).transform(data)["p_recalibrated"]
    assert found.between(0, 1).tolist() == [True] * 5 + [False]


@every_method
def test_every_container(method):
    roles = {"by": "g", "pred": ["p", "q"], "cluster": "c"}
    cal, new = assess(TRAIN, **roles), NEW.reset_index(drop=True)
    fitted, columns = cal.fit_recalibration(method), ["p_recalibrated", "q_recalibrated"]
    labels = {"g": ("index", TRAIN["g"].to_numpy(str)), "fold": ("index", TRAIN["fold"].to_numpy())}
    cube = TRAIN.to_xarray().assign(labels)
    for data in (dd.from_pandas(TRAIN, 3), cube, cube.chunk(index=500).assign(labels)):
        assert_same(
            assess(data, **roles).fit_recalibration(method).params, fitted.params, check_dtype=False
        )
        with dask.config.set(scheduler=refuse_to_compute):
            crossed = assess(data, **roles).cross_recalibrate("fold", method)
        for name in columns:
            assert np.asarray(crossed[name].compute()) == approx(
                cal.cross_recalibrate("fold", method)[name].to_numpy()
            )
    for data in (dd.from_pandas(new, 3), new.to_xarray().chunk(index=40)):
        with dask.config.set(scheduler=refuse_to_compute):
            found = fitted.transform(data)
        assert np.asarray(found[columns[1]].compute()) == approx(
            fitted.transform(new)[columns[1]].to_numpy()
        )


def test_unfitted_groups_are_named():
    fitted = assess(
        TRAIN.assign(y=TRAIN["y"].where(TRAIN["g"] != "b", 0)), by="g"
    ).fit_recalibration()
    with pytest.raises(CalibrationError, match=r"g='b' \(one_class\)"):
        fitted.transform(NEW)
    with pytest.raises(CalibrationError, match=r"g='z' \(not in the fitted data\)"):
        fitted.transform(NEW.assign(g="z"))
    assert "2 of 3 fitted" in repr(fitted)


def test_no_column_is_overwritten_unasked():
    fitted = assess(TRAIN).fit_recalibration()
    once = fitted.transform(NEW)
    with pytest.raises(CalibrationError, match="overwrite=True"):
        fitted.transform(once)
    assert_same(fitted.transform(once, overwrite=True), once)


@pytest.mark.parametrize(
    "rows",
    [
        TRAIN,
        TRAIN.sample(frac=1, random_state=0)[["g", "p"]],
        TRAIN[:300],
        pd.concat([NEW, TRAIN]),
        dd.from_pandas(TRAIN, 3),
    ],
    ids=["same", "shuffled", "subset", "superset", "dask"],
)
def test_the_fitted_rows_are_refused(rows):
    fitted = assess(TRAIN, by="g").fit_recalibration()
    with pytest.raises(CalibrationError, match=r"optimistic.*cross_recalibrate.*in_sample=True"):
        np.asarray(fitted.transform(rows)["p_recalibrated"])


def test_new_rows_with_the_same_few_predictions_are_accepted():
    first, second = (simulated(500, seed, decimals=1) for seed in (1, 2))
    assert assess(first).fit_recalibration().transform(second)["p_recalibrated"].notna().all()


def from_tables(data, method):
    training = pd.concat(data[data["fold"] != each].assign(fold=each) for each in range(4))
    return assess(training, by="fold").fit_recalibration(method).transform(data)


def cross_fitted(data, method):
    return assess(data, cluster="c").cross_recalibrate("fold", method)


def nested(data, method, **options):
    model = make_pipeline(StandardScaler(), LogisticRegression())
    options = options or {"fold": "fold", "cluster": "c"}
    data = data.rename(columns={"p": "x"})
    return calibframe.nested_predict(
        model, data, features=["x", "q"], outcome="y", method=method, name="p", **options
    )


@every_method
@pytest.mark.parametrize("route", [from_tables, cross_fitted, nested])
def test_a_folds_outcomes_do_not_reach_its_own_predictions(route, method):
    held_out = TRAIN["fold"] == 2
    before, after = (
        route(each, method)["p_recalibrated"]
        for each in (TRAIN, TRAIN.assign(y=TRAIN["y"] ^ held_out))
    )
    assert after[held_out].tolist() == approx(before[held_out].tolist(), rel=1e-9)
    assert (after - before)[~held_out].abs().mean() > 0.01


@every_method
def test_cross_fitting_equals_fitting_on_the_other_folds(method):
    assert_same(cross_fitted(TRAIN, method), from_tables(TRAIN, method))


@pytest.mark.parametrize("route", [cross_fitted, nested])
def test_a_cluster_that_spans_folds_is_refused_by_name(route):
    data = TRAIN.assign(fold=TRAIN["fold"].where(TRAIN["c"] != 17, TRAIN.index % 2))
    with pytest.raises(CalibrationError, match=r"span several folds \(1 in all\): 17\."):
        route(data, "logistic")


def test_nested_raw_predictions_are_scikit_learns():
    folds = model_selection.KFold(3)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    expected = model_selection.cross_val_predict(
        model, TRAIN[["p", "q"]], TRAIN["y"], cv=folds, method="predict_proba"
    )
    assert nested(TRAIN.drop(columns="fold"), "logistic", cv=folds)["p"].tolist() == approx(
        expected[:, 1]
    )


def test_repeated_cross_validation_keeps_clusters_whole_in_every_fit():
    seen = []

    class Watching(LogisticRegression):
        def fit(self, x, y):
            self.clusters_ = set(x["c"])
            return super().fit(x, y)

        def predict_proba(self, x):
            seen.append(self.clusters_ & set(x["c"]))
            return super().predict_proba(x)

    splitter = model_selection.RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)
    found = calibframe.nested_predict(
        Watching(),
        TRAIN.drop(columns="fold"),
        features=["p", "c"],
        outcome="y",
        cv=splitter,
        cluster="c",
    )
    assert seen == [set()] * (2 * 3 * 6)
    assert found["repeat"].value_counts().tolist() == [len(TRAIN)] * 2
    assert (found.groupby(["repeat", "c"])["fold"].nunique() == 1).all()


def test_the_guard_goes_by_the_rows_that_were_used():
    rounded = simulated(2000, decimals=2).assign(y=lambda d: d["y"].mask(d.index < 50))
    for fitted_on, rows in (
        (rounded, rounded.dropna()),
        (rounded.dropna(), rounded),
        (rounded, rounded[["p"]].astype("float32")),
    ):
        with pytest.raises(CalibrationError, match="in_sample=True"):
            assess(fitted_on).fit_recalibration().transform(rows)

    later = TRAIN.index >= 600
    for data in (TRAIN.assign(y=TRAIN["y"].mask(later)), TRAIN.assign(w=1.0 * ~later)):
        assert len(assess(data, weights="w").fit_recalibration().transform(TRAIN[later])) == 600
    repeated_design = TRAIN.assign(y=TRAIN["y"].to_numpy()[::-1])
    assert len(assess(TRAIN).fit_recalibration().transform(repeated_design)) == len(TRAIN)


def test_a_time_series_splitter_takes_clusters_in_the_order_of_the_rows():
    data = TRAIN.drop(columns="fold").assign(month=np.repeat(list("JFMAYUlgSOND"), 100))
    found = nested(data, "logistic", cv=model_selection.TimeSeriesSplit(3), cluster="month")
    assert found["fold"].fillna(-1).tolist() == np.repeat([-1, 0, 1, 2], 300).tolist()


def test_few_clusters_get_fewer_inner_folds():
    data = TRAIN.assign(y=TRAIN["y"] * (TRAIN["fold"] > 0))
    assert nested(data, "intercept", fold="fold", cluster="fold")["p_recalibrated"].notna().all()
    with pytest.raises(CalibrationError, match="cv= cannot split"):
        nested(
            data.rename(columns={"fold": "h"}),
            "intercept",
            cv=model_selection.GroupKFold(9),
            cluster="h",
        )


def test_partitions_can_share_a_recalibration_between_threads():
    data = pd.DataFrame({"g": np.arange(40_000) // 2, "p": 0.3, "y": np.arange(40_000) % 2})
    cal, new = assess(data, by="g"), dd.from_pandas(data[::100].drop(columns="y"), 16)
    for _ in range(8):
        found = cal.fit_recalibration("intercept").transform(new).compute(num_workers=8)
        assert found["p_recalibrated"].to_numpy() == approx(0.5)


def test_a_group_splitter_needs_clusters():
    data = TRAIN.drop(columns="fold")
    search = model_selection.GridSearchCV(
        LogisticRegression(), {"C": [1]}, cv=model_selection.GroupKFold(3)
    )
    with pytest.raises(CalibrationError, match=r"GroupKFold.*cluster="):
        nested(data, "logistic", cv=model_selection.GroupKFold(5))
    with pytest.raises(CalibrationError, match=r"GroupKFold.*cluster="):
        calibframe.nested_predict(search, data, features="q", outcome="y")


def test_splitters_get_the_groups_and_the_real_features():
    seen = []

    class Watching(model_selection.GroupKFold):
        def split(self, x, y, groups):
            seen.append(x["c"].tolist() == list(groups))
            return super().split(x, y, groups)

    search = model_selection.GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=Watching(2))
    found = calibframe.nested_predict(
        make_pipeline(StandardScaler(), search),
        TRAIN.drop(columns="fold"),
        features=["q", "c"],
        outcome="y",
        cluster="c",
        cv=Watching(2),
        inner_cv=2,
    )
    assert seen == [True] * (1 + 2 * 3)
    assert (found.groupby("c")["fold"].nunique() == 1).all()


def test_a_forest_works_by_default_and_repeats_with_its_seed():
    def run(data, seed=0):
        forest = RandomForestClassifier(5)
        return calibframe.nested_predict(
            forest, data, features="q", outcome="y", fold="fold", inner_cv=2, seed=seed
        )

    first, held_out = run(TRAIN), TRAIN["fold"] == 2
    assert first["pred"].isin([0, 1]).any()
    assert first["pred_recalibrated"].between(0.1, 0.7).all()
    assert first.equals(run(TRAIN))
    assert not first.equals(run(TRAIN, seed=1))
    flipped = run(TRAIN.assign(y=TRAIN["y"] ^ held_out))
    assert flipped["pred_recalibrated"][held_out].equals(first["pred_recalibrated"][held_out])
