"""The record that holds all that is known about a term."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from calibframe.fits.bins import Binning
from calibframe.fits.curve import Smoother
from calibframe.inference.intervals import IDENTITY, Estimate, Scale
from calibframe.study.sample import Sample

T = TypeVar("T")

ANY, POSITIVE = (-float("inf"), float("inf")), (0, float("inf"))


@dataclass(frozen=True)
class Options:
    """The choices that some terms depend on."""

    smoother: Smoother = field(default_factory=Smoother)
    binning: Binning = field(default_factory=Binning)
    bias_correct: bool = False
    #: A constant forecast to measure skill against, in place of the event rate.
    reference: float | None = None


@dataclass(frozen=True)
class Term:
    """A term's facts. Called on the function that computes it, it becomes the whole record."""

    #: As a reader should see it; and in a figure's box, if that needs a shorter form.
    label: str
    short: str = ""
    #: Its value under perfect calibration, if that is known without the data.
    ideal: float | None = None
    bounds: tuple[float, float] = (0, 1)
    #: The scales of its interval, and of pooling.
    scale: Scale = IDENTITY
    pooling: Scale = IDENTITY
    #: What it needs beyond totals: ``"ranks"`` always, or for ``"bins"`` that follow the data.
    needs: Literal["totals", "bins", "ranks"] = "totals"
    has_variance: bool = True
    #: How noise inflates it: as a ``"binned"`` or an ``"isotonic"`` fit to the same rows does, or
    #: as the size of a noisy ``"gap"``. If that was ``"removed"``, a bootstrap would put it back.
    bias: Literal["none", "removed", "binned", "isotonic", "gap"] = "none"
    #: What a small cohort needs for it to be nearly unbiased: any ``"rows"``, both ``"classes"``,
    #: or several ``"events"``.
    rests_on: Literal["rows", "classes", "events"] = "rows"
    #: Whether only large values speak against calibration.
    is_error: bool = False
    #: The decimals to show; ``None`` follows the size of the value.
    decimals: int | None = None
    #: How many parameters its fit has.
    n_parameters: int = 1
    name: str = ""
    formula: Any = None

    def __call__(self, formula: "Callable[[Assessment], Estimate]") -> "Term":
        return replace(self, name=formula.__name__, formula=formula)

    def of(self, on: "Assessment") -> Estimate:
        estimate: Estimate = on.once(self.formula)
        return replace(estimate, scale=self.scale, ideal=self.ideal)


def need_whole_groups(terms: Iterable[Term], options: Options) -> bool:
    needs = {term.needs for term in terms}
    return "ranks" in needs or ("bins" in needs and options.binning.edges is None)


class Assessment:
    """A sample, the options, and whatever has been computed from them so far."""

    def __init__(self, sample: Sample, options: Options, terms: Iterable[Term] = ()) -> None:
        # If any term ranks the rows, all use those, and so share their clusters and weights.
        self.sample = sample.ranked if need_whole_groups(terms, options) else sample
        self.options, self._found = options, dict[Any, Any]()

    def once(self, function: "Callable[[Assessment], T]") -> T:
        """``function(self)``, for work that several terms share."""
        if function not in self._found:
            self._found[function] = function(self)
        result: T = self._found[function]
        return result
