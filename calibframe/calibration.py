"""``assess``, and the object that it returns."""

import os
from collections.abc import Hashable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Never, TypeAlias, TypeVar, cast

import pandas as pd

from calibframe.data.containers import source_of
from calibframe.data.roles import (
    CensoringOption,
    Given,
    Horizon,
    Names,
    RoleArguments,
    Roles,
    Vcov,
    as_names,
)
from calibframe.data.values import ARRAY_CALL
from calibframe.errors import CalibrationError
from calibframe.methods import Tables, Terms
from calibframe.plot.methods import Plots
from calibframe.recalibration import fitting
from calibframe.recalibration.model import Recalibration
from calibframe.report import overview
from calibframe.report.paper import Style, overall_of, paper_table
from calibframe.tables import arguments
from calibframe.tables.estimates import SUMMARY_TERMS

DataT = TypeVar("DataT")
Method: TypeAlias = Literal["intercept", "logistic", "isotonic", "spline"]


class Calibration(Tables[DataT]):
    """Data with its roles given. Make one with ``df.calib(...)`` or :func:`assess`.

    It never changes: later edits to the columns that have a role do not reach it. It keeps all
    of the data, so that any column can be given a role later; a pickle of it is a copy of that
    data, to be shared with the same care.

    Results come in the data's own container: a DataFrame with the keys first, a Dataset with the
    keys as dimensions, or a lazy one of either. A group that cannot be estimated gets NaN and a
    ``status``. ``progress=False`` hides the bar that slow work shows.

    Examples
    --------
    The examples below use these simulated cohorts.

    >>> import calibframe
    >>> data = calibframe.datasets.simulate_cohorts(n_cohorts=3, seed=1)
    >>> cal = data.calib(outcome="outcome", pred="risk", by="cohort", cluster="hospital")
    """

    __slots__ = ()

    def __repr__(self) -> str:
        return overview.text(self._source)

    def _repr_html_(self) -> str:
        return overview.html(self._source)

    def fit_recalibration(self, method: Method = "logistic") -> Recalibration:
        """Fit a map from predicted to recalibrated risk, for each group and model.

        Parameters
        ----------
        method
            With L = logit p: ``"intercept"`` is expit(a + L), and ``"logistic"`` is expit(a + bL).
            ``"spline"`` and ``"isotonic"`` are the curves of those names.

        Returns
        -------
        Recalibration
            Apply it to other rows with :meth:`Recalibration.transform`. Lazy data is computed.

        References
        ----------
        Steyerberg (2019), Clinical Prediction Models, chapter 20.

        Examples
        --------
        >>> cal(by=None).fit_recalibration().params["term"].tolist()
        ['intercept', 'slope']
        """
        return fitting.fit(self._source, method)

    def cross_recalibrate(
        self,
        fold: Hashable,
        method: Method = "logistic",
        *,
        name: Names = None,
        overwrite: bool = False,
    ) -> DataT:
        """Recalibrate each fold with a map that is fitted on the other folds of its group.

        No row's outcome enters its own map. The other folds' models did see it, though, so
        :func:`nested_predict` is stricter.

        Parameters
        ----------
        fold
            The column of folds. A cluster that spans folds is refused.
        method
            As in :meth:`fit_recalibration`.
        name, overwrite
            As in :meth:`Recalibration.transform`.

        Returns
        -------
        DataFrame or Dataset
            The data, with a column ``<pred>_recalibrated`` for each model.

        Examples
        --------
        >>> folds = calibframe.datasets.simulate_folds()
        >>> folds.calib(outcome="outcome", pred="risk").cross_recalibrate("fold").columns[-1]
        'risk_recalibrated'
        """
        return cast(DataT, fitting.cross_fit(self._source, fold, method, name, overwrite))

    @property
    def plot(self) -> Plots:
        """The figures. ``cal.plot()`` is ``cal.plot.reliability()``."""
        return Plots(self, self._source)

    def table(
        self,
        terms: Terms = None,
        over: Names = None,
        digits: int | Mapping[str, int] | None = None,
        interval: str = "{estimate} ({lower} to {upper})",
    ) -> pd.DataFrame:
        """The paper's table, as text for ``to_latex``, ``to_html`` and ``to_markdown``.

        Parameters
        ----------
        terms
            Default: those of :meth:`summary`.
        over
            Keys to pool over. It adds the rows "Pooled" and "New group", a prediction interval.
        digits
            The decimals, for all terms or by term. By default they suit each term.
        interval
            How to write an estimate with its interval.

        Returns
        -------
        pandas.DataFrame
            The keys are its index. It has the row "Overall", unless subjects would count twice.

        Examples
        --------
        >>> cal.table("slope", over="cohort").index.tolist()[-3:]
        ['Overall', 'Pooled', 'New group']
        """
        names = [each.name for each in arguments.terms(terms, SUMMARY_TERMS)]
        pooled_over, style = as_names("over", over), Style(digits, interval)
        return paper_table(self._source, overall_of(self._source), names, pooled_over, style)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Calibration report",
        over: Names = None,
        thresholds: float | Iterable[float] | None = None,
        along: Names = None,
        features: Names = None,
    ) -> Path:
        """Write one self-contained HTML page, with the overall result first.

        Parameters
        ----------
        path
            The file. An earlier one is replaced only when the new one is whole.
        title
            The page's heading.
        over
            The keys whose groups are separate studies, to be pooled.
        thresholds
            The risks at which a decision would be taken, for a table of net benefit.
        along, features
            Columns to draw calibration along, and to search for subgroups in.

        Returns
        -------
        pathlib.Path

        Examples
        --------
        >>> cal.report("validation.html").name  # doctest: +SKIP
        'validation.html'
        """
        from calibframe.report.page import write
        from calibframe.report.sections import Request

        named = as_names("over", over), as_names("along", along), as_names("features", features)
        return write(self._source, Path(path), title, Request(*named, thresholds))


def assess(
    data: DataT | None = None,
    *positional: Never,
    outcome: Given = None,
    pred: Given = None,
    by: Given = None,
    cluster: Given = None,
    weights: Given = None,
    trials: Given = None,
    event: object = None,
    time: Given = None,
    horizon: Horizon | Mapping[Any, Horizon] | None = None,
    competing: object = None,
    censoring: CensoringOption = "risk",
    strata: Given = None,
    prevalence: Given = None,
    serial: Given = None,
    crossed: Given = None,
    repeat: Given = None,
    clip: float | None = None,
    vcov: Vcov = "auto",
    confidence: float = 0.95,
    dim: Names = None,
    progress: bool = True,
) -> Calibration[DataT]:
    """Give the data's columns their roles. The typed form of ``data.calib(...)``.

    A role takes a column's name; an array or list, by position; a Series or DataArray, by its
    labels; or a function of the data. With values alone, ``data`` can be left out.

    Parameters
    ----------
    data, positional
        A pandas, polars or dask DataFrame, an xarray Dataset, an Arrow Table or a DuckDB
        relation. Nothing else is given by position.
    outcome
        The 0/1 column; with ``trials``, the number of events; with ``time``, the status then.
    pred
        The probability column. A list, or a mapping from names, adds the key ``model``, and uses
        the rows complete in all.
    by
        Columns or index levels that form groups; also a ``pd.Grouper``, or ``"time.season"``.
    cluster
        The independent unit, such as the patient or hospital. A list means the combination.
    weights
        Sampling or area weights. Rescaling them changes nothing.
    trials
        The number of subjects in each aggregated row. With a bool or labelled outcome, all of
        them have that outcome.
    event
        The label of the event, if the outcome is not 0/1, yes/no or true/false.
    time, horizon, competing
        Follow-up time, the time that the risks refer to, and the labels of competing events.
        Time and horizon are numbers or durations; a mapping gives each ``pred`` its own horizon.
    censoring
        ``"risk"``: censoring may depend on the predicted risk. A list: on these columns too.
        ``"overall"``: one Kaplan-Meier curve for each group.
    strata
        Sampling strata, within which clusters are nested. Groups are domains of the whole design.
    prevalence
        For a case-control sample, each group's event rate in the population: a number or a column.
    serial
        The time order, where neighbouring times are correlated. xarray infers it from a dimension
        of dates, unless it is ``False``.
    crossed
        A second cluster key that crosses ``cluster``, as place crosses time.
    repeat
        Tells apart several copies of the same subjects, such as imputations. Results are combined
        by Rubin's rules.
    clip
        A prespecified bound on the predictions, for statistics on the log or logit scale only.
    vcov
        ``"model"``, ``"sandwich"`` or ``"jackknife"``. The default, ``"auto"``, is the
        jackknife with clusters, strata or weights, and otherwise the model's, with guards
        for few events and few clusters.
    confidence
        The level of every interval. Default 0.95.
    dim
        For xarray, the dimensions that hold the cases (default: all). The others are kept.
    progress
        ``False`` hides every progress bar.

    Returns
    -------
    Calibration

    Examples
    --------
    >>> two = pd.DataFrame({"y": [0, 1], "p": [0.2, 0.6]})
    >>> assess(two, outcome="y", pred="p").summary()["oe_ratio"].tolist()
    [1.25]
    """
    given = locals()
    if positional:
        raise CalibrationError(
            f"Give the roles by name: {ARRAY_CALL}, or assess(data, outcome='y', pred='p')."
        )
    return assess_as(
        data, cast(RoleArguments, {role: given[role] for role in RoleArguments.__annotations__})
    )


def assess_as(data: Any, given: RoleArguments) -> Calibration[Any]:
    return Calibration(source_of(data, Roles(), given))
