"""Open a saved model."""

from __future__ import annotations

import os
from typing import Any

from distrf.estimators import storage
from distrf.estimators.classifiers import ExtraTreesClassifier, RandomForestClassifier
from distrf.estimators.regressors import ExtraTreesRegressor, RandomForestRegressor

_CLASSES = (
    RandomForestClassifier,
    RandomForestRegressor,
    ExtraTreesClassifier,
    ExtraTreesRegressor,
)


def load(path: str | os.PathLike[str]) -> Any:
    """Return the estimator that `save` wrote to a path or an fsspec URL.

    It needs no cluster and no GPU. The file holds no code, and is checked in full; a fault raises
    ModelFileError.
    """
    return load_with_versions(path)[0]


def load_with_versions(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    return storage.load(path, {cls.__name__: cls for cls in _CLASSES})
