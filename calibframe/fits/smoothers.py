"""Every smoother by name."""

from calibframe.fits.curve import Curve, Smoother
from calibframe.fits.isotonic import IsotonicCurve
from calibframe.fits.kernel import KernelCurve
from calibframe.fits.lowess import LowessCurve
from calibframe.fits.spline import SplineCurve
from calibframe.study.sample import Sample

CURVES: dict[str, type[Curve]] = {
    "spline": SplineCurve,
    "kernel": KernelCurve,
    "lowess": LowessCurve,
    "isotonic": IsotonicCurve,
    "logistic": SplineCurve,
}


def fit_curve(sample: Sample, smoother: Smoother) -> Curve:
    return CURVES[smoother.method](sample, smoother)
