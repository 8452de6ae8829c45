"""What the fork server loads once, so that each process that it forks starts at once."""

import gc
import importlib

import dask
import distributed  # noqa: F401  (which registers its settings)

from distrf.engines.warming import warm_cpu
from tests.processes import QUIET_DASK

MODULES = (
    "dask.array",
    "dask.dataframe",
    "distrf.cluster.runner",
    "distrf.estimators.classifiers",
    "distrf.estimators.regressors",
    "distrf.service.plugin",
    "distrf.workflows.evaluate",
    "distrf.workflows.predict",
    "distrf.workflows.train",
    "pytest",
    "tests.clusters",
    "tests.problems",
    "tests.streaming",
)

for name in (*MODULES, *dask.config.get("distributed.worker.http.routes")):
    importlib.import_module(name)
dask.config.set(QUIET_DASK)
warm_cpu()
gc.freeze()  # or a child's first collection would copy every page
