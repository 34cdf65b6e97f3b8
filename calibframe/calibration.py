"""The public methods: signatures and documentation. The arithmetic is in ``stats``."""

import os
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, Unpack, overload

import pandas as pd
import xarray as xr

from calibframe import pooling
from calibframe.containers import open_source
from calibframe.containers.base import Source
from calibframe.containers.results import adjust_p_values
from calibframe.core.errors import check_choice
from calibframe.core.parallel import hidden
from calibframe.core.roles import MODEL, Names, RoleArguments, Roles
from calibframe.core.schema import Job
from calibframe.jobs import arguments, tables
from calibframe.jobs import terms as term_jobs
from calibframe.plot.methods import Plots
from calibframe.recalibration import fitting
from calibframe.recalibration.model import Recalibration
from calibframe.report import overview
from calibframe.stats import hypotheses
from calibframe.stats.terms import DEFAULT_TERMS

if TYPE_CHECKING:
    import dask.dataframe as dd

DataT = TypeVar("DataT")

Terms: TypeAlias = str | Iterable[str] | None
Bins: TypeAlias = int | Iterable[float]
Strategy: TypeAlias = Literal["quantile", "uniform", "unique"]
Interval: TypeAlias = Literal["wilson", "jeffreys", "clopper_pearson", "agresti_coull", "normal"]
Smooth: TypeAlias = Literal["spline", "kernel", "lowess", "isotonic", "logistic"]
Kernel: TypeAlias = Literal["triangular", "epanechnikov", "gaussian"]
Method: TypeAlias = Literal["intercept", "logistic", "isotonic", "spline"]


class Calibration(Generic[DataT]):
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

    __slots__ = ("_source",)

    def __init__(self, source: Source) -> None:
        self._source = source

    def __call__(self, **roles: Unpack[RoleArguments]) -> "Calibration[DataT]":
        """The same data with only the given roles changed; ``None`` removes a role."""
        return Calibration(open_source(self._source.data, self._source.roles.updated(roles)))

    def __repr__(self) -> str:
        return overview.text(self._source)

    def _repr_html_(self) -> str:
        return overview.html(self._source)

    def _run(self, job: Job, progress: bool = True) -> DataT:
        with hidden(not progress):
            result: DataT = self._source.run(job)
        return result

    def summary(
        self, terms: Terms = None, *, n_boot: int = 0, seed: int = 0, progress: bool = True
    ) -> DataT:
        """One wide row for each group.

        The columns are the counts, ``observed``, ``predicted``, then ``T``, ``T_lower`` and
        ``T_upper`` for each term (default: ``oe_ratio``, ``citl``, ``slope``, ``brier``,
        ``auc``), and the ``status`` of the first term that has a problem.

        Examples
        --------
        >>> cal.summary("slope").columns[-4:].tolist()
        ['slope', 'slope_lower', 'slope_upper', 'status']
        """
        names = arguments.terms(terms, term_jobs.SUMMARY_TERMS)
        return self._run(
            term_jobs.summary(names, arguments.draws("n_boot", n_boot, seed)), progress
        )

    def coefficients(self, *, n_boot: int = 0, seed: int = 0, progress: bool = True) -> DataT:
        """Calibration-in-the-large, and the intercept and slope.

        With L = logit p, ``citl`` is the a that solves sum w (y - expit(L + a)) = 0; it is
        negative if risks are too high. ``intercept`` and ``slope`` are the joint maximum
        likelihood fit of expit(a + bL); a slope below 1 means that risks are too extreme.
        The columns are those of :meth:`metrics`.

        Examples
        --------
        >>> two_levels = pd.DataFrame({"p": [0.2, 0.6], "events": [1, 5], "size": [10, 10]})
        >>> fit = two_levels.calib(outcome="events", pred="p", trials="size").coefficients()
        >>> fit[["term", "estimate", "se"]].round(3)
                term  estimate     se
        0       citl    -0.522  0.526
        1  intercept    -0.497  0.544
        2      slope     1.226  0.686
        """
        return self._run(term_jobs.coefficients(arguments.draws("n_boot", n_boot, seed)), progress)

    def metrics(
        self,
        terms: Terms = None,
        smooth: Smooth = "spline",
        n_boot: int = 0,
        seed: int = 0,
        *,
        bins: Bins = 10,
        strategy: Strategy = "quantile",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        progress: bool = True,
    ) -> DataT:
        """Estimates of any terms, one row each.

        The columns are ``term, estimate, se, lower, upper, p_value, dof, n, events, n_clusters,
        n_missing, n_boundary, status``. ``p_value`` tests the ideal value, if there is one.

        Parameters
        ----------
        terms
            Default: ``observed, predicted, difference, oe_ratio, citl, intercept, slope, brier,
            reliability, resolution, uncertainty, brier_skill, log_loss, auc, ici, e50, e90,
            emax, ece, mce``. Also ``log_loss_reliability, log_loss_resolution,
            log_loss_uncertainty, binned_reliability, binned_resolution, within_variance,
            within_covariance``.
        smooth, bandwidth, kernel
            The curve behind ``ici``, ``e50``, ``e90`` and ``emax``; see :meth:`curve`.
        bins, strategy
            The bins behind ``ece``, ``mce`` and the binned components; see :meth:`bins`.
        n_boot, seed
            Take intervals from this many bootstrap draws of whole clusters. Without it,
            calibration errors, reliability and resolution have no interval.

        Examples
        --------
        >>> cal(by=None).metrics(["oe_ratio", "auc"])["term"].tolist()
        ['oe_ratio', 'auc']
        """
        names, options = (
            arguments.terms(terms, DEFAULT_TERMS),
            arguments.options(smooth, bandwidth, kernel, bins, strategy),
        )
        return self._run(
            term_jobs.estimates(names, options, arguments.draws("n_boot", n_boot, seed)), progress
        )

    def brier(
        self,
        method: Literal["isotonic", "binned"] = "isotonic",
        bins: Bins = 10,
        strategy: Strategy = "quantile",
        *,
        bias_correct: bool = False,
        n_boot: int = 0,
        seed: int = 0,
        progress: bool = True,
    ) -> DataT:
        """The weighted mean of (y - p)^2, its components and the skill score.

        ``"isotonic"`` needs no bins: brier = reliability - resolution + uncertainty.
        ``"binned"`` adds ``within_variance`` - ``within_covariance``, so that it is exact too;
        ``bias_correct`` applies Ferro and Fricker's correction. The columns are those of
        :meth:`metrics`.

        Examples
        --------
        >>> five = pd.DataFrame({"p": [0.2, 0.4, 0.6, 0.8, 0.7], "y": [0, 1, 1, 0, 1]})
        >>> five.calib(outcome="y", pred="p").brier()[["term", "estimate"]].round(3)
                  term  estimate
        0        brier     0.258
        1  reliability     0.108
        2   resolution     0.090
        3  uncertainty     0.240
        4  brier_skill    -0.075
        """
        draws = arguments.draws("n_boot", n_boot, seed)
        return self._run(
            term_jobs.brier(method, arguments.binning(bins, strategy), bias_correct, draws),
            progress,
        )

    def log_loss(self, *, n_boot: int = 0, seed: int = 0, progress: bool = True) -> DataT:
        """The weighted mean of -log(chance given to the outcome), and its isotonic components.

        log_loss = reliability - resolution + uncertainty. A wrong prediction of exactly 0 or 1
        makes it infinite, unless ``clip`` is set. The columns are those of :meth:`metrics`.
        """
        return self._run(term_jobs.log_loss(arguments.draws("n_boot", n_boot, seed)), progress)

    def bins(
        self, bins: Bins = 10, strategy: Strategy = "quantile", interval: Interval = "wilson"
    ) -> DataT:
        """Observed against mean predicted risk in bins of the predictions.

        The columns are ``bin, left, right, n, events, predicted, observed, difference, se,
        lower, upper, status, binning``. ``n`` and ``events`` are unweighted counts. Bins are
        closed on the right, and the first on both sides.

        Parameters
        ----------
        bins
            A number of bins, or edges that run from 0 to 1.
        strategy
            ``"quantile"``: equal weight within each group, never splitting ties. ``"uniform"``:
            equal width; empty bins stay. ``"unique"``: one for each distinct prediction.
        interval
            The binomial interval. Clusters and weights act through an effective sample size.

        Examples
        --------
        >>> table = pd.DataFrame({"p": [0.1, 0.6], "events": [6, 32], "size": [50, 50]})
        >>> table = table.calib(outcome="events", pred="p", trials="size").bins()
        >>> table[["bin", "n", "predicted", "observed", "lower", "upper"]].round(3)
           bin   n  predicted  observed  lower  upper
        0    1  50        0.1      0.12  0.056  0.238
        1    2  50        0.6      0.64  0.501  0.759
        """
        return self._run(tables.bins(arguments.binning(bins, strategy), interval))

    def bin_sensitivity(
        self,
        bins: int | Iterable[int] = (5, 10, 20),
        strategies: str | Iterable[str] = ("quantile", "uniform"),
        interval: Interval = "wilson",
    ) -> DataT:
        """The tables of :meth:`bins` under several rules, with keys ``strategy`` and ``n_bins``."""
        return self._run(tables.bin_sensitivity(bins, strategies, interval))

    def curve(
        self,
        method: Smooth = "spline",
        at: float | Iterable[float] | None = None,
        bandwidth: float | Sequence[float] | None = None,
        kernel: Kernel = "triangular",
        *,
        seed: int = 0,
        progress: bool = True,
    ) -> DataT:
        """A smooth curve of observed against predicted risk, with a pointwise band.

        The columns are ``at, predicted, observed, se, lower, upper, n, status, parameter,
        smoother``. ``parameter`` is the number of knots, the bandwidth or the span, and ``n``
        counts the subjects near the point. ``"spline"`` and ``"logistic"`` add
        ``simultaneous_lower`` and ``simultaneous_upper``. The band of ``"isotonic"`` lies around
        the diagonal: it shows where a calibrated model's curve would fall, from ``seed``.

        Parameters
        ----------
        at
            The predictions at which to read the curve; NaN outside a group's range.
            Default: up to 100 points across each group's range.
        bandwidth
            The kernel's half-width (Gaussian: its standard deviation), or the share of rows in
            a lowess window (default 2/3). A list adds the key ``bandwidth``.

        Examples
        --------
        >>> six = pd.DataFrame({"p": [0.12, 0.16, 0.19, 0.22, 0.25, 0.34], "y": [0, 0, 1, 0, 1, 1]})
        >>> point = six.calib(outcome="y", pred="p").curve("kernel", at=0.2, bandwidth=0.1)
        >>> point[["at", "observed", "n"]].round(3)
            at  observed  n
        0  0.2     0.467  5
        """
        return self._run(tables.curve(method, at, bandwidth, kernel, seed), progress)

    def distribution(
        self, bins: int = 50, scale: Literal["linear", "log", "logit"] = "linear"
    ) -> DataT:
        """A histogram of each group's predictions, in equal steps of ``scale`` across its range.

        The columns are ``bin, left, right, n, events, event_share, non_event_share, status``;
        the shares are weighted, and each adds up to 1.
        """
        return self._run(tables.distribution(bins, scale))

    def cumulative(self) -> DataT:
        """Cumulative differences: the sum of w (y - p) up to each prediction, over the sum of w.

        Its slope against ``share`` is the miscalibration there, and it ends at ``difference``.
        The columns are ``at, share, estimate, se, lower, upper, status``.
        """
        return self._run(tables.CUMULATIVE)

    def net_benefit(self, thresholds: float | Iterable[float] | None = None) -> DataT:
        """The net benefit of treating those whose risk is at or above each threshold t.

        That is (true positives - false positives * t / (1 - t)) / n. The default thresholds are
        0.01 to 0.99. The columns are ``threshold, estimate, se, lower, upper, treat_all, status``.
        """
        return self._run(tables.net_benefit(thresholds))

    def tests(
        self,
        adjust: str | None = None,
        *,
        bins: Bins = 10,
        strategy: Strategy = "quantile",
        progress: bool = True,
    ) -> DataT:
        """Four tests of perfect calibration, each of which allows for clusters and weights.

        They are ``spiegelhalter``, ``hosmer_lemeshow`` (on up to 100 ``bins``),
        ``recalibration`` and ``cumulative``. The columns are ``test, statistic, dof, p_value,
        status``. ``adjust`` is a method of statsmodels' ``multipletests``, such as ``"holm"``;
        it adjusts ``p_value`` across groups, for each test and model, and adds ``p_unadjusted``.
        """
        if adjust is not None:
            check_choice("adjust", adjust, hypotheses.adjustments())
        result = self._run(tables.tests(arguments.binning(bins, strategy)), progress)
        if adjust is not None:
            result = adjust_p_values(
                result, self._source.keys, partial(hypotheses.adjusted, method=adjust)
            )
        return result

    def simulate(
        self,
        terms: Terms = None,
        n_sim: int = 1000,
        seed: int = 0,
        *,
        smooth: Smooth = "spline",
        bins: Bins = 10,
        strategy: Strategy = "quantile",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        progress: bool = True,
    ) -> DataT:
        """Each term beside what a calibrated model with these predictions would show.

        Outcomes are drawn from the predictions, keeping the dependence within clusters and the
        pattern of censoring. The columns are ``term, estimate, expected, lower, upper, p_value,
        status``; the p-value is one-sided for calibration errors and reliability. The default
        terms are ``oe_ratio, citl, slope, brier, reliability, ici, emax, ece``.

        If your own outcomes were simulated from the model, agreement checks the
        implementation, not the model.
        """
        names = arguments.terms(terms, term_jobs.SIMULATED_TERMS)
        options = arguments.options(smooth, bandwidth, kernel, bins, strategy)
        draws = arguments.draws("n_sim", n_sim, seed, optional=False)
        return self._run(term_jobs.simulation(names, options, draws), progress)

    def check(self, *, progress: bool = True) -> DataT:
        """Findings about the data and design: ``check``, ``severity`` and a ``message``.

        Each says what to do. ``severity`` is ``"note"`` or ``"warning"``; a group with no
        findings has no rows.
        """
        return self._run(tables.CHECK, progress)

    def compare(
        self,
        over: Hashable = MODEL,
        reference: object = None,
        terms: Terms = None,
        *,
        n_boot: int = 0,
        seed: int = 0,
        smooth: Smooth = "spline",
        bins: Bins = 10,
        strategy: Strategy = "quantile",
        progress: bool = True,
    ) -> DataT:
        """Each level of the key ``over`` minus the ``reference`` level (default: the first).

        Models are paired row by row, and groups through the clusters that they share. The
        columns are ``reference`` and those of :meth:`metrics`; the counts are the level's own.
        The default terms are those of :meth:`summary`. Terms with no closed-form variance get
        a paired bootstrap of 500 draws, and ``n_boot`` gives one to all.

        Examples
        --------
        >>> cal(pred=["risk", "true_risk"], by=None).compare(terms="brier").iloc[0, :3].tolist()
        ['true_risk', 'risk', 'brier']
        """
        names = arguments.terms(terms, term_jobs.SUMMARY_TERMS)
        options = arguments.options(smooth, None, "triangular", bins, strategy)
        draws = arguments.draws("n_boot", n_boot, seed)
        return self._run(term_jobs.comparison(over, reference, names, options, draws), progress)

    def pool(
        self,
        over: Names,
        terms: Terms = None,
        *,
        n_boot: int = 0,
        seed: int = 0,
        progress: bool = True,
    ) -> DataT:
        """Pool terms over independent groups with a random-effects model, for each other key.

        The columns are ``term, estimate, se, lower, upper, pi_lower, pi_upper, tau2, i2,
        n_groups, n_excluded, status``. The prediction interval says what a new group should
        expect. O:E is pooled on the log scale and the AUC on the logit scale, and their ``tau2``
        stays there. The default terms are those of :meth:`summary`; those with no closed-form
        variance need ``n_boot``. Groups that share clusters are refused.

        Examples
        --------
        >>> cal.pool("cohort", "slope")[["term", "n_groups", "status"]]
            term  n_groups status
        0  slope         3     ok
        """
        job = term_jobs.poolable(
            arguments.terms(terms, term_jobs.SUMMARY_TERMS), arguments.draws("n_boot", n_boot, seed)
        )
        with hidden(not progress):
            result: DataT = pooling.pool_source(self._source, job, over)
        return result

    def pool_curve(self, over: Names, at: float | Iterable[float] | None = None) -> DataT:
        """Pool the groups' spline curves point by point, on the logit scale.

        The columns are those of :meth:`pool`, with ``at`` for ``term``. A group counts only
        within its own range, and ``n_groups`` says how many do. The default points are steps of
        0.01, and finer below 0.05.
        """
        job = tables.curve(
            "spline", tables.POOLING_GRID if at is None else at, None, "triangular", 0
        )
        result: DataT = pooling.pool_source(self._source, job, over)
        return result

    def fit_recalibration(self, method: Method = "logistic") -> Recalibration:
        """Fit a map from predicted to recalibrated risk, for each group and model.

        ``"intercept"`` shifts the log-odds, ``"logistic"`` also scales them, and ``"spline"``
        and ``"isotonic"`` bend. Apply it to other rows with :meth:`Recalibration.transform`.
        Lazy data is computed.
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
        """The data with ``<pred>_recalibrated``, from maps fitted on the other folds of each group.

        No row's outcome enters its own map. The other folds' models did see it, though, so
        :func:`nested_predict` is stricter. A cluster that spans folds is refused.
        """
        result: DataT = fitting.cross_fit(self._source, fold, method, name, overwrite)
        return result

    @property
    def plot(self) -> Plots:
        """The figures. ``cal.plot()`` is ``cal.plot.reliability()``."""
        return Plots(self, self._source)

    def report(
        self, path: str | os.PathLike[str], *, title: str = "Calibration report", over: Names = None
    ) -> Path:
        """Write one self-contained HTML page, and return its path.

        It has the counts, summary, figures, findings and methods. Results are pooled ``over``
        the given keys; by default over a single ``by`` key whose groups share no clusters.
        """
        from calibframe.report.page import write

        return write(self, self._source, Path(path), title, over)


@overload
def assess(data: pd.DataFrame, **roles: Unpack[RoleArguments]) -> Calibration[pd.DataFrame]: ...
@overload
def assess(data: xr.Dataset, **roles: Unpack[RoleArguments]) -> Calibration[xr.Dataset]: ...
@overload
def assess(data: "dd.DataFrame", **roles: Unpack[RoleArguments]) -> "Calibration[dd.DataFrame]": ...
def assess(data: Any, **roles: Unpack[RoleArguments]) -> Calibration[Any]:
    """Give the data's columns their roles. The typed form of ``data.calib(...)``.

    Parameters
    ----------
    data
        A pandas or dask DataFrame, or an xarray Dataset.
    outcome
        The 0/1 column; with ``trials``, the number of events; with ``time``, the status then.
    pred
        The probability column. A list adds the key ``model``, and uses the rows complete in all.
    by
        Columns or index levels that form groups.
    cluster
        The independent unit, such as the patient or hospital. A list means the combination.
    weights
        Sampling or area weights. Rescaling them changes nothing.
    trials
        The number of subjects in each aggregated row.
    event
        The label of the event, if the outcome is not 0/1, yes/no or true/false.
    time, horizon, competing
        Follow-up time, the time that the risks refer to, and the labels of competing events.
        Censoring is assumed to be independent within each group.
    clip
        A prespecified bound on the predictions, for statistics on the log or logit scale only.
    vcov
        ``"model"``, ``"sandwich"`` or ``"jackknife"``. The default, ``"auto"``, is the
        jackknife with clusters or weights, and otherwise the model's.
    confidence
        The level of every interval. Default 0.95.
    dim
        For xarray, the dimensions that hold the cases (default: all). The others are kept.
    progress
        ``False`` hides every progress bar.
    """
    return Calibration(open_source(data, Roles().updated(roles)))
