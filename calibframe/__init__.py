"""Do these predicted risks match how often the event happens?

Importing the package registers ``df.calib`` and ``ds.calib``.
"""

from calibframe import accessors as accessors
from calibframe import datasets, plot
from calibframe.calibration import Calibration, assess
from calibframe.core.errors import CalibrationError, CalibrationWarning
from calibframe.core.parallel import set_threads
from calibframe.core.version import __version__ as __version__
from calibframe.pooling import pool
from calibframe.recalibration.model import Recalibration
from calibframe.recalibration.nested import nested_predict

__all__ = [
    "Calibration",
    "CalibrationError",
    "CalibrationWarning",
    "Recalibration",
    "assess",
    "datasets",
    "nested_predict",
    "plot",
    "pool",
    "set_threads",
]
