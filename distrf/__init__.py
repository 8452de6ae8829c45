"""Random forests on GPUs, CPUs and Dask clusters. Only the names below are public."""

import importlib
from typing import TYPE_CHECKING, Any

from distrf._version import __version__
from distrf.errors import (
    ClusterError,
    DeviceError,
    DistrfError,
    FitCancelledError,
    MemoryLimitError,
    ModelFileError,
    TimeLimitError,
)

if TYPE_CHECKING:
    from distrf import compat
    from distrf.engines.handle import Handle, get_handle
    from distrf.estimators.classifiers import ExtraTreesClassifier, RandomForestClassifier
    from distrf.estimators.evaluation import evaluate
    from distrf.estimators.explanation import Explanation
    from distrf.estimators.loading import load
    from distrf.estimators.regressors import ExtraTreesRegressor, RandomForestRegressor
    from distrf.files.dask_frame import read_table
    from distrf.service.api import Job, get_job, list_jobs, submit
    from distrf.tuning.api import tune

__all__ = [
    "ClusterError",
    "DeviceError",
    "DistrfError",
    "Explanation",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
    "FitCancelledError",
    "Handle",
    "Job",
    "MemoryLimitError",
    "ModelFileError",
    "RandomForestClassifier",
    "RandomForestRegressor",
    "TimeLimitError",
    "__version__",
    "compat",
    "evaluate",
    "get_handle",
    "get_job",
    "list_jobs",
    "load",
    "read_table",
    "submit",
    "tune",
]

# Each is imported on first use, since scikit-learn and Dask take seconds to import.
_MODULES = {
    "Explanation": "estimators.explanation",
    "ExtraTreesClassifier": "estimators.classifiers",
    "ExtraTreesRegressor": "estimators.regressors",
    "Handle": "engines.handle",
    "Job": "service.api",
    "RandomForestClassifier": "estimators.classifiers",
    "RandomForestRegressor": "estimators.regressors",
    "compat": "compat",
    "evaluate": "estimators.evaluation",
    "get_handle": "engines.handle",
    "get_job": "service.api",
    "list_jobs": "service.api",
    "load": "estimators.loading",
    "read_table": "files.dask_frame",
    "submit": "service.api",
    "tune": "tuning.api",
}

if not TYPE_CHECKING:  # so that a type checker still reports a mistyped name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'distrf' has no attribute {name!r}")
        module = importlib.import_module(f"distrf.{_MODULES[name]}")
        globals()[name] = module if name == "compat" else getattr(module, name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
