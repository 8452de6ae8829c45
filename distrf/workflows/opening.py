"""Open a saved model with the files that it is to predict."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from distrf.engines import devices
from distrf.estimators.loading import load
from distrf.files.dataset import Dataset
from distrf.workflows.specs import EvaluateSpec, PredictSpec

if TYPE_CHECKING:
    from distrf.cluster.tracking import Tracker


def open_model_and_data(
    spec: EvaluateSpec | PredictSpec, on_cluster: bool, tracker: Tracker | None = None
) -> tuple[Any, Dataset]:
    """Return the model, free to use every core, and the files, read with the flags that it kept."""
    if not on_cluster:
        devices.choose(spec.device)
    estimator = load(spec.model).set_params(device=spec.device, n_jobs=None)
    if tracker:
        tracker.count_model(sum(tree.nbytes for tree in estimator.forest_.trees))
    return estimator, Dataset(spec.data, spec.text.for_model(getattr(estimator, "_reading", {})))
