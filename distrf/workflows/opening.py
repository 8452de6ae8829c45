"""Open a saved model with the files that it is to predict."""

from __future__ import annotations

from typing import Any

from distrf.engines import devices
from distrf.estimators.loading import load
from distrf.files.dataset import Dataset
from distrf.workflows.specs import EvaluateSpec, PredictSpec


def open_model_and_data(spec: EvaluateSpec | PredictSpec, on_cluster: bool) -> tuple[Any, Dataset]:
    """Return the model, free to use every core, and the files, read with the flags that it kept."""
    if not on_cluster:
        devices.choose(spec.device)
    estimator = load(spec.model).set_params(device=spec.device, n_jobs=None)
    return estimator, Dataset(spec.data, spec.text.for_model(getattr(estimator, "_reading", {})))
