"""The methods that give tables: their signatures and documentation."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar, Unpack, cast, get_args

import numpy as np

from calibframe.along import Along, subgroups
from calibframe.combine import pool as pooling
from calibframe.combine.compare import comparison
from calibframe.data.containers import source_of
from calibframe.data.labels import label_hashes
from calibframe.data.reading import read_reference
from calibframe.data.results import adjust_p_values, adjustment
from calibframe.data.roles import MODEL, Names, RoleArguments, as_names
from calibframe.data.source import Source
from calibframe.engine.arrays import Array
from calibframe.engine.results import Contrast, Job
from calibframe.engine.threads import hidden
from calibframe.errors import CalibrationError, check_between
from calibframe.tables import arguments, estimates
from calibframe.tables.bins import bin_sensitivity, bin_table
from calibframe.tables.checks import CHECKING
from calibframe.tables.cumulative import cumulative_table
from calibframe.tables.curves import curve_table
from calibframe.tables.distribution import distribution_table
from calibframe.tables.estimates import SUMMARY_TERMS
from calibframe.tables.hypotheses import hypothesis_table
from calibframe.tables.net_benefit import net_benefit_table
from calibframe.tables.simulation import SIMULATED_TERMS, simulation
from calibframe.terms import TermName, UsualTerm
from calibframe.terms.term import Options

DataT = TypeVar("DataT")

Terms: TypeAlias = TermName | Iterable[TermName] | None
BinsOption: TypeAlias = int | str | Iterable[Any]
Strategy: TypeAlias = Literal["quantile", "uniform", "unique"]
Interval: TypeAlias = Literal["wilson", "jeffreys", "clopper_pearson", "agresti_coull", "normal"]
Smooth: TypeAlias = Literal["spline", "kernel", "lowess", "isotonic", "logistic"]
Kernel: TypeAlias = Literal["triangular", "epanechnikov", "gaussian"]

# Where cohorts' curves are pooled by default: finer towards 0, for rare events.
_POOLING_GRID = np.r_[np.arange(1, 10) / 10_000, np.arange(1, 50) / 1000, np.arange(5, 100) / 100]


class Tables(Generic[DataT]):
    """The part of :class:`~calibframe.Calibration` that figures and reports are made from."""

    __slots__ = ("_source",)

    def __init__(self, source: Source) -> None:
        self._source = source

    def __call__(self, **roles: Unpack[RoleArguments]) -> Self:
        """The same data with only the given roles changed.

        Parameters
        ----------
        **roles
            As in :func:`~calibframe.assess`; ``None`` removes a role.

        Returns
        -------
        Calibration

        Examples
        --------
        >>> len(cal.summary()), len(cal(by=None).summary())
        (3, 1)
        """
        return type(self)(source_of(self._source.data, self._source.roles, roles))

    def _delivered(self, result: Any) -> DataT:
        return cast(DataT, self._source.delivered(result))

    def _run(self, job: Job, progress: bool = True) -> DataT:
        with hidden(not progress):
            return self._delivered(self._source.run(job))

    def _reading(self, use: str, names: Sequence[Hashable], read: Callable[[Any], Array]) -> Self:
        """The same, with further columns that a job will find in its rows."""
        roles = self._source.roles.reading_also(use, names, read)
        return type(self)(self._source.with_roles(roles)) if names else self

    def metrics(
        self,
        terms: Terms = None,
        smooth: Smooth = "spline",
        n_boot: int = 0,
        seed: int = 0,
        *,
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        progress: bool = True,
    ) -> DataT:
        """Estimates of any terms, one row each. :doc:`/methods` has the formula of each.

        Parameters
        ----------
        terms
            Default: ``observed, predicted, difference, oe_ratio, citl, intercept, slope, brier,
            reliability, resolution, uncertainty, brier_skill, log_loss, auc, ici, e50, e90,
            emax, ece, mce``. Also ``log_loss_reliability, log_loss_resolution,
            log_loss_uncertainty, binned_reliability, binned_resolution, within_variance,
            within_covariance, discrimination_slope, debiased_reliability``.
        smooth, bandwidth, kernel
            The curve behind ``ici``, ``e50``, ``e90`` and ``emax``; see :meth:`curve`.
        bins, strategy
            The bins behind ``ece``, ``mce`` and the binned components; see :meth:`bins`.
        n_boot, seed
            Take intervals from this many bootstrap draws of whole clusters. Without it,
            calibration errors, reliability and resolution have no interval.
        progress
            ``False`` hides the bar that slow work shows.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``term, estimate, se, lower, upper, p_value, dof, n, events, n_clusters,
            n_missing, n_boundary, status``. ``p_value`` tests the ideal value, if there is one.

        References
        ----------
        DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, for the AUC. Austin and Steyerberg
        (2019), Statistics in Medicine 38, for the ICI.

        Examples
        --------
        >>> cal(by=None).metrics(["oe_ratio", "auc"])["term"].tolist()
        ['oe_ratio', 'auc']
        """
        options = arguments.options(smooth, bandwidth, kernel, bins, strategy)
        chosen, draws = arguments.terms(terms, get_args(UsualTerm)), arguments.draws(n_boot, seed)
        return self._run(estimates.estimates(chosen, options, draws), progress)

    def summary(
        self,
        terms: Terms = None,
        *,
        n_boot: int = 0,
        seed: int = 0,
        smooth: Smooth = "spline",
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        progress: bool = True,
    ) -> DataT:
        """The estimates of :meth:`metrics`, as one wide row for each group.

        Parameters
        ----------
        terms
            Default: ``oe_ratio, citl, slope, brier, auc``.
        n_boot, seed, smooth, bins, strategy, bandwidth, kernel, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The keys, the counts, ``observed``, ``predicted``, then ``T``, ``T_lower`` and
            ``T_upper`` for each term, and the ``status`` of the first term that has a problem.

        Examples
        --------
        >>> cal.summary("slope").columns[-4:].tolist()
        ['slope', 'slope_lower', 'slope_upper', 'status']
        """
        options = arguments.options(smooth, bandwidth, kernel, bins, strategy)
        chosen, draws = arguments.terms(terms, SUMMARY_TERMS), arguments.draws(n_boot, seed)
        return self._run(estimates.summary(chosen, options, draws), progress)

    def coefficients(self, *, n_boot: int = 0, seed: int = 0, progress: bool = True) -> DataT:
        """Calibration-in-the-large, and the intercept and slope.

        With L = logit p, ``citl`` is the a that solves sum w (y - expit(L + a)) = 0; it is
        negative if risks are too high. ``intercept`` and ``slope`` are the joint maximum
        likelihood fit of expit(a + bL); a slope below 1 means that risks are too extreme.

        Parameters
        ----------
        n_boot, seed, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The columns of :meth:`metrics`.

        References
        ----------
        Cox (1958), Biometrika 45, 562-565.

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
        return self._run(estimates.coefficients(arguments.draws(n_boot, seed)), progress)

    def brier(
        self,
        method: Literal["isotonic", "binned"] = "isotonic",
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        *,
        reference: Hashable | float = None,
        bias_correct: bool = False,
        n_boot: int = 0,
        seed: int = 0,
        progress: bool = True,
    ) -> DataT:
        """The weighted mean of (y - p)^2, its components, and the skill 1 - brier / uncertainty.

        Parameters
        ----------
        method
            ``"isotonic"`` needs no bins: brier = reliability - resolution + uncertainty.
            ``"binned"`` adds ``within_variance`` - ``within_covariance``, so that it is exact too.
        reference
            A column of other predictions, or one probability, for ``brier_skill`` to be measured
            against, row by row. Default: each group's own event rate.
        bias_correct
            Remove the sampling variance of the bins' rates from the binned components.
        bins, strategy, n_boot, seed, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The columns of :meth:`metrics`.

        References
        ----------
        Dimitriadis, Gneiting and Jordan (2021), PNAS 118. Ferro and Fricker (2012), Quarterly
        Journal of the Royal Meteorological Society 138.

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
        binning, draws = arguments.binning(bins, strategy), arguments.draws(n_boot, seed)
        if reference is not None and bias_correct:
            raise CalibrationError("bias_correct= is for the event rate, not for reference=.")
        if not isinstance(reference, Hashable):
            raise CalibrationError("reference= takes the name of a column, or one probability.")
        is_number = isinstance(reference, float | np.floating)
        constant = check_between("reference", reference, 0, 1) if is_number else None
        job = estimates.brier(
            method, Options(binning=binning, bias_correct=bias_correct, reference=constant), draws
        )
        columns = [] if reference is None or constant else [reference]
        return self._reading("reference", columns, read_reference)._run(job, progress)

    def log_loss(self, *, n_boot: int = 0, seed: int = 0, progress: bool = True) -> DataT:
        """The weighted mean of -log(chance given to the outcome), and its isotonic components.

        log_loss = reliability - resolution + uncertainty. A wrong prediction of exactly 0 or 1
        makes it infinite, unless ``clip`` is set.

        Parameters
        ----------
        n_boot, seed, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The columns of :meth:`metrics`.

        References
        ----------
        Dimitriadis, Gneiting and Jordan (2021), PNAS 118.

        Examples
        --------
        >>> four = pd.DataFrame({"p": [0.1, 0.4, 0.6, 0.8], "y": [0, 0, 1, 1]})
        >>> four.calib(outcome="y", pred="p").log_loss()["estimate"].round(3).tolist()
        [0.338, 0.338, 0.693, 0.693]
        """
        return self._run(estimates.log_loss(arguments.draws(n_boot, seed)), progress)

    def bins(
        self,
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        interval: Interval = "wilson",
        *,
        along: Hashable = None,
    ) -> DataT:
        """The weighted means of y and of p, in bins of the predictions.

        Parameters
        ----------
        bins
            A number of bins, or edges that run from 0 to 1. Bins are closed on the right, and the
            first on both sides.
        strategy
            ``"quantile"``: equal weight within each group, never splitting ties. ``"uniform"``:
            equal width; empty bins stay. ``"unique"``: one for each distinct prediction.
        interval
            The binomial interval. Clusters and weights act through an effective sample size.
        along
            A column of numbers, dates or labels that takes the place of the prediction as the
            ordering. For dates, ``bins`` may be a frequency such as ``"MS"``. Missing values make
            the last bin. It adds ``at``, the bin's mean or label, and ``expected_lower`` and
            ``expected_upper``, between which a calibrated model's ``observed`` would fall.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``bin, left, right, n, events, predicted, observed, difference, se, lower,
            upper, status, binning``. ``n`` and ``events`` are unweighted counts.

        References
        ----------
        Korn and Graubard (1998), Survey Methodology 24, 193-201.

        Examples
        --------
        >>> table = pd.DataFrame({"p": [0.1, 0.6], "events": [6, 32], "size": [50, 50]})
        >>> table = table.calib(outcome="events", pred="p", trials="size").bins()
        >>> table[["bin", "n", "predicted", "observed", "lower", "upper"]].round(3)
           bin   n  predicted  observed  lower  upper
        0    1  50        0.1      0.12  0.056  0.238
        1    2  50        0.6      0.64  0.501  0.759
        """
        if along is not None:
            return self._delivered(Along(self._source, along).bins(bins, strategy, interval))
        return self._run(bin_table(arguments.binning(bins, strategy), interval))

    def bin_sensitivity(
        self,
        bins: int | Iterable[int] = (5, 10, 20),
        strategies: str | Iterable[str] = ("quantile", "uniform"),
        interval: Interval = "wilson",
    ) -> DataT:
        """The tables of :meth:`bins` under several rules.

        Parameters
        ----------
        bins, strategies, interval
            As in :meth:`bins`; every number of bins is tried with every strategy.

        Returns
        -------
        DataFrame or Dataset
            The columns of :meth:`bins`, with the further keys ``strategy`` and ``n_bins``.

        Examples
        --------
        >>> cal(by=None).bin_sensitivity((2, 3), "quantile")["n_bins"].tolist()
        [2, 2, 3, 3, 3]
        """
        return self._run(bin_sensitivity(bins, strategies, interval))

    def curve(
        self,
        method: Smooth = "spline",
        at: Any = None,
        bandwidth: float | Sequence[float] | None = None,
        kernel: Kernel = "triangular",
        *,
        along: Hashable = None,
        seed: int = 0,
        progress: bool = True,
    ) -> DataT:
        """A smooth estimate of E[y | p], with a pointwise band.

        Parameters
        ----------
        method
            ``"spline"``: a logistic restricted cubic spline in logit p. ``"logistic"``: a line in
            it. ``"kernel"``: a local mean. ``"lowess"``: a local line. ``"isotonic"``: the best
            rising fit; its band shows where a calibrated model's curve would fall, from ``seed``.
        at
            The predictions at which to read the curve; NaN outside a group's range.
            Default: up to 100 points across each group's range.
        bandwidth, kernel
            The kernel's half-width (Gaussian: its standard deviation) and shape; or the share of
            rows in a lowess window (default 2/3). A list adds the key ``bandwidth``.
        along
            As in :meth:`bins`. ``at`` and ``bandwidth`` are then on that column's scale, with
            days for dates, and ``predicted`` is the same smooth of the predictions.
        seed, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``at, predicted, observed, se, lower, upper, n, status, parameter,
            smoother``. ``parameter`` is the number of knots, the bandwidth or the span, and ``n``
            counts the subjects near the point. ``"spline"`` and ``"logistic"`` add
            ``simultaneous_lower`` and ``simultaneous_upper``.

        References
        ----------
        Harrell (2015), Regression Modeling Strategies. Cleveland (1979), JASA 74, 829-836.

        Examples
        --------
        >>> six = pd.DataFrame({"p": [0.12, 0.16, 0.19, 0.22, 0.25, 0.34], "y": [0, 0, 1, 0, 1, 1]})
        >>> point = six.calib(outcome="y", pred="p").curve("kernel", at=0.2, bandwidth=0.1)
        >>> point[["at", "observed", "n"]].round(3)
            at  observed  n
        0  0.2     0.467  5
        """
        if along is not None:
            return self._delivered(Along(self._source, along).curve(method, at, bandwidth, kernel))
        return self._run(curve_table(method, at, bandwidth, kernel, seed), progress)

    def distribution(
        self, bins: int = 50, scale: Literal["linear", "log", "logit"] = "linear"
    ) -> DataT:
        """A histogram of each group's predictions, for events and for non-events.

        Parameters
        ----------
        bins, scale
            So many equal steps of this scale, across the group's range.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``bin, left, right, n, events, event_share, non_event_share, status``. The
            shares are weighted, and each adds up to 1.

        Examples
        --------
        >>> int(cal(by=None).distribution(5)["n"].sum())
        4500
        """
        return self._run(distribution_table(bins, scale))

    def cumulative(self, *, along: Hashable = None) -> DataT:
        """Cumulative differences: the sum of w (y - p) up to each prediction, over the sum of w.

        Its slope against ``share`` is the miscalibration there, and it ends at ``difference``.

        Parameters
        ----------
        along
            As in :meth:`bins`. Missing values come after the last point.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``at, share, estimate, se, lower, upper, status``, at each percentile.

        References
        ----------
        Arrieta-Ibarra, Gujral, Tannen, Tygert and Xu (2022), JMLR 23.

        Examples
        --------
        >>> four = pd.DataFrame({"p": [0.1, 0.4, 0.6, 0.8], "y": [0, 0, 1, 1]})
        >>> four.calib(outcome="y", pred="p").cumulative()["estimate"].round(3).tolist()
        [-0.025, -0.125, -0.025, 0.025]
        """
        if along is not None:
            return self._delivered(Along(self._source, along).cumulative())
        return self._run(cumulative_table())

    def net_benefit(self, thresholds: float | Iterable[float] | None = None) -> DataT:
        """(true positives - false positives * t / (1 - t)) / n, if risks from t up are treated.

        Parameters
        ----------
        thresholds
            The values of t. Default: 0.01 to 0.99.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``threshold, estimate, se, lower, upper, treat_all, status``.

        References
        ----------
        Vickers and Elkin (2006), Medical Decision Making 26, 565-574.

        Examples
        --------
        >>> four = pd.DataFrame({"p": [0.1, 0.4, 0.6, 0.8], "y": [0, 0, 1, 1]})
        >>> four.calib(outcome="y", pred="p").net_benefit(0.2)["estimate"].tolist()
        [0.4375]
        """
        return self._run(net_benefit_table(thresholds))

    def tests(
        self,
        adjust: str | None = None,
        *,
        along: Hashable = None,
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        progress: bool = True,
    ) -> DataT:
        """Four tests of E[y | p] = p, each of which allows for the design.

        ``spiegelhalter`` sums (y - p)(1 - 2p), ``hosmer_lemeshow`` sums the bins' squared
        standardized residuals, ``recalibration`` tests an intercept of 0 with a slope of 1, and
        ``cumulative`` takes the largest running sum of y - p.

        Parameters
        ----------
        adjust
            A method of statsmodels' ``multipletests``, such as ``"holm"``. It adjusts ``p_value``
            across groups, for each test and model, and adds ``p_unadjusted``.
        along
            As in :meth:`bins`. ``recalibration`` then tests the level and a trend along it.
            Spiegelhalter's test is left out, and labels get only Hosmer and Lemeshow's.
        bins, strategy, progress
            As in :meth:`metrics`, with up to 100 bins.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``test, statistic, dof, p_value, status``.

        References
        ----------
        Spiegelhalter (1986), Statistics in Medicine 5. Hosmer and Lemeshow (1980), Communications
        in Statistics A 9. Cox (1958), Biometrika 45.

        Examples
        --------
        >>> cal(by=None).tests()["test"].tolist()
        ['spiegelhalter', 'hosmer_lemeshow', 'recalibration', 'cumulative']
        """
        method = None if adjust is None else adjustment(adjust)
        if along is None:
            result = self._run(hypothesis_table(arguments.binning(bins, strategy)), progress)
        else:
            result = self._delivered(Along(self._source, along).tests(bins, strategy))
        return result if method is None else adjust_p_values(result, self._source.keys, method)

    def subgroups(self, features: Names, depth: int = 2, alpha: float = 0.05) -> DataT:
        """Search for the subgroups in which the model is wrong.

        It tries the features' levels and ranges, their intersections, and the lower and the
        higher risks within each. A fault of the whole sample is reported once.

        Parameters
        ----------
        features
            Columns of numbers, dates or labels. Missing values are a level.
        depth
            How many features a subgroup may combine, from 1 to 3.
        alpha
            The most that the chance of any false finding may be, over all groups and models.

        Returns
        -------
        DataFrame or Dataset
            A row for each finding, strongest first: the keys, ``subgroup, n, events, observed,
            predicted, oe_ratio, lower, upper, p_value, status``. ``subgroup`` is a condition for
            ``DataFrame.query``. The interval and p-value allow for the search. If there is no
            row, see :meth:`subgroup_power`.

        Examples
        --------
        >>> cal(by=None, pred="true_risk").subgroups(["sex", "cohort"]).empty
        True
        """
        return self._delivered(subgroups(self._source, features, depth, alpha, power=False))

    def subgroup_power(self, features: Names, depth: int = 2, alpha: float = 0.05) -> DataT:
        """How many subgroups :meth:`subgroups` tries, and how large a fault it could miss.

        Parameters
        ----------
        features, depth, alpha
            As in :meth:`subgroups`.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``share, n, odds_ratio, candidates, status``. In a subgroup with that share
            of the subjects, odds that are wrong by about this factor are found 4 times in 5.

        Examples
        --------
        >>> cal(by=None).subgroup_power(["sex", "cohort"])["share"].tolist()
        [0.01, 0.04, 0.1, 0.25]
        """
        return self._delivered(subgroups(self._source, features, depth, alpha, power=True))

    def simulate(
        self,
        terms: Terms = None,
        n_sim: int = 1000,
        seed: int = 0,
        *,
        smooth: Smooth = "spline",
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        progress: bool = True,
    ) -> DataT:
        """Each term beside what a calibrated model with these predictions would show.

        Outcomes are drawn with the chance p, keeping the dependence within clusters and the
        pattern of censoring. If your own outcomes were simulated from the model, agreement checks
        the implementation, not the model.

        Parameters
        ----------
        terms
            Default: ``oe_ratio, citl, slope, brier, reliability, ici, emax, ece``.
        n_sim
            The number of draws.
        seed, smooth, bins, strategy, bandwidth, kernel, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``term, estimate, expected, lower, upper, p_value, status``. The p-value is
            one-sided for calibration errors and reliability.

        Examples
        --------
        >>> cal(by=None).simulate("oe_ratio", 200)["expected"].round(1).tolist()
        [1.0]
        """
        options = arguments.options(smooth, bandwidth, kernel, bins, strategy)
        chosen = arguments.terms(terms, SIMULATED_TERMS)
        draws = arguments.draws(n_sim, seed, "n_sim")
        return self._run(simulation(chosen, options, draws), progress)

    def check(self, *, progress: bool = True) -> DataT:
        """Findings about the data and design, each of which says what to do.

        Parameters
        ----------
        progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The keys, ``check``, ``severity`` (``"note"`` or ``"warning"``) and ``message``. A
            group with no findings has no rows.

        Examples
        --------
        >>> four = pd.DataFrame({"p": [0.1, 0.4, 0.6, 0.8], "y": [0, 1, 0, 1]})
        >>> four.calib(outcome="y", pred="p").check()["check"][0]
        'few_events'
        """
        roles, found = self._source.roles, self
        if len(roles.cluster) > 1:
            found = found._reading("key", roles.cluster, label_hashes)
        return found._reading("merged", roles.merged, label_hashes)._run(CHECKING, progress)

    def compare(
        self,
        over: Hashable = MODEL,
        reference: object = None,
        terms: Terms = None,
        *,
        fold: Hashable = None,
        n_boot: int = 0,
        seed: int = 0,
        smooth: Smooth = "spline",
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        progress: bool = True,
    ) -> DataT:
        """Each level of a key minus a reference level.

        The variance is the sum over units of (influence on the level - influence on the
        reference)^2. So models are paired row by row, and groups through shared clusters.

        Parameters
        ----------
        over, reference
            The key, and its reference level (default: the first).
        terms
            Default: those of :meth:`summary`. Terms that noise inflates are refused; compare
            calibration error by ``debiased_reliability``.
        fold
            The column of folds, for out-of-fold predictions. The AUC is then taken within folds,
            and intervals allow for the training rows that the folds' models share.
        n_boot, seed, smooth, bins, strategy, bandwidth, kernel, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            ``reference``, and the columns of :meth:`metrics`; the counts are the level's own.

        References
        ----------
        DeLong, DeLong and Clarke-Pearson (1988), Biometrics 44, 837-845.

        Examples
        --------
        >>> cal(pred=["risk", "true_risk"], by=None).compare(terms="brier").iloc[0, :3].tolist()
        ['true_risk', 'risk', 'brier']
        """
        options = arguments.options(smooth, bandwidth, kernel, bins, strategy)
        chosen, draws = arguments.terms(terms, SUMMARY_TERMS), arguments.draws(n_boot, seed)
        job = comparison(Contrast(over, reference), chosen, options, draws)
        return self._reading("fold", as_names("fold", fold)[:1], label_hashes)._run(job, progress)

    def pool(
        self,
        over: Names,
        terms: Terms = None,
        *,
        method: pooling.PoolMethod = "auto",
        n_boot: int = 0,
        seed: int = 0,
        smooth: Smooth = "spline",
        bins: BinsOption = 10,
        strategy: Strategy = "quantile",
        bandwidth: float | None = None,
        kernel: Kernel = "triangular",
        progress: bool = True,
    ) -> DataT:
        """Pool terms over independent groups, for each other key.

        Each group's true value is taken as normal about a mean, with the variance ``tau2``. O:E
        is pooled on the log scale and the AUC on the logit scale, and their ``tau2`` stays there.

        Parameters
        ----------
        over
            The key or keys that tell the groups apart. Groups that share clusters are refused.
        terms
            Default: those of :meth:`summary`. Terms that noise inflates are refused; pool
            calibration error as ``debiased_reliability``.
        method
            ``"auto"`` fits one model to all groups, which is right also for small groups and
            those without events. ``"two_stage"`` is the textbook meta-analysis, as in metafor.
        n_boot, seed, smooth, bins, strategy, bandwidth, kernel, progress
            As in :meth:`metrics`.

        Returns
        -------
        DataFrame or Dataset
            The other keys, ``term, estimate, se, lower, upper, pi_lower, pi_upper, tau2, i2,
            n_groups, n_excluded, status``. The prediction interval is for a new group.

        References
        ----------
        Knapp and Hartung (2003), Statistics in Medicine 22. Riley, Higgins and Deeks (2011),
        BMJ 342.

        Examples
        --------
        >>> cal.pool("cohort", "slope")[["term", "n_groups", "status"]]
            term  n_groups status
        0  slope         3     ok
        """
        options = arguments.options(smooth, bandwidth, kernel, bins, strategy)
        chosen, draws = arguments.terms(terms, SUMMARY_TERMS), arguments.draws(n_boot, seed)
        with hidden(not progress):
            return self._delivered(
                pooling.pool_terms(self._source, over, chosen, options, draws, method)
            )

    def pool_curve(
        self,
        over: Names,
        at: float | Iterable[float] | None = None,
        *,
        method: pooling.PoolMethod = "auto",
    ) -> DataT:
        """The spline curve of the average group, and where a new group's would lie.

        Parameters
        ----------
        over, method
            As in :meth:`pool`.
        at
            Default: steps of 0.01, and finer below 0.05.

        Returns
        -------
        DataFrame or Dataset
            The columns of :meth:`pool`, with ``at`` for ``term``. ``n_groups`` counts the groups
            whose predictions reach the point; with under two there is no estimate.

        Examples
        --------
        >>> cal.pool_curve("cohort", [0.2, 0.4])["n_groups"].tolist()
        [3, 3]
        """
        points = _POOLING_GRID if at is None else at
        return self._delivered(pooling.pool_curve(self._source, over, points, method))
