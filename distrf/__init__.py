"""Random forests on GPUs, CPUs and Dask clusters. Only the names below are public."""

from distrf import compat
from distrf._version import __version__
from distrf.engines.handle import Handle, get_handle
from distrf.errors import (
    ClusterError,
    DeviceError,
    DistrfError,
    FitCancelledError,
    MemoryLimitError,
    ModelFileError,
    TimeLimitError,
)
from distrf.estimators.classifiers import ExtraTreesClassifier, RandomForestClassifier
from distrf.estimators.loading import load
from distrf.estimators.regressors import ExtraTreesRegressor, RandomForestRegressor
from distrf.tuning.api import tune

__all__ = [
    "ClusterError",
    "DeviceError",
    "DistrfError",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "FitCancelledError",
    "Handle",
    "MemoryLimitError",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "TimeLimitError",
    "__version__",
    "compat",
    "get_handle",
    "load",
    "tune",
]
