"""Do these predicted risks match how often the event happens?

Importing the package registers ``df.calib`` and ``ds.calib``.
"""

from calibframe import accessors as accessors
from calibframe import datasets, plot
from calibframe.calibration import Calibration, assess
from calibframe.combine.pool import pool
from calibframe.engine.threads import set_threads
from calibframe.errors import CalibrationError, CalibrationWarning
from calibframe.recalibration.model import Recalibration
from calibframe.recalibration.nested import nested_predict
from calibframe.scoring import scorer
from calibframe.version import __version__ as __version__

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
    "scorer",
    "set_threads",
]
