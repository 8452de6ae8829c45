"""The estimators' methods that hand a forest to other libraries."""

from __future__ import annotations

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from sklearn.utils.validation import check_is_fitted

from distrf.forest.exports import inputs
from distrf.forest.forest import Forest
from distrf.table.adapters import Features, as_features, as_records, feature_names, is_lazy
from distrf.table.arrays import Array, namespace
from distrf.training.predictor import Predictor, ResultShape


class ExportMixin:
    """docs/exports.md says what each export reads and gives."""

    forest_: Forest
    get_params: Callable[..., dict[str, Any]]
    _predict: Callable[..., Any]
    _random_cuts: ClassVar[bool]
    _out_of_bag_attribute: ClassVar[str]

    def to_sklearn(self) -> Any:
        """Return the fitted scikit-learn forest of the same name, with the same trees.

        It reads the rows that `encode_for_export` gives, and SHAP's TreeExplainer accepts it.
        """
        from distrf.forest.exports.to_sklearn import to_sklearn

        check_is_fitted(self)
        model = to_sklearn(self.forest_, self._random_cuts, self.get_params(deep=False))
        for name in ("oob_score_", self._out_of_bag_attribute):
            if hasattr(self, name):
                setattr(model, name, copy.copy(getattr(self, name)))
        return model

    def to_treelite(self, *, dtype: DTypeLike = "float32") -> Any:
        """Return a `treelite.Model`, which nvForest loads.

        It reads the rows that `encode_for_export` gives, in `dtype`: float32 or float64.
        """
        check_is_fitted(self)
        with _needing("treelite"):
            from distrf.forest.exports.to_treelite import to_treelite
        return to_treelite(self.forest_, _float_type(dtype))

    def as_treelite(self) -> Any:
        """cuML's name for `to_treelite`."""
        return self.to_treelite()

    @property
    def _treelite_model_bytes(self) -> bytes:
        """Scripts for cuML read this from a combined model."""
        return self.to_treelite().serialize_bytes()

    def to_onnx(self, *, dtype: DTypeLike = "float32") -> Any:
        """Return an `onnx.ModelProto`, which gives `label` and `probabilities`, or `prediction`.

        Its input `X` is the rows that `encode_for_export` gives, in `dtype`: float32 or float64.
        """
        check_is_fitted(self)
        with _needing("onnx"):
            from distrf.forest.exports.to_onnx import to_onnx
        return to_onnx(self.forest_, _float_type(dtype))

    def encode_for_export(self, X: Any, *, dtype: DTypeLike = "float32") -> Any:
        """Return X as the floats that an export reads: (n_rows, n_features) of `dtype`.

        Levels become their codes, and dates and durations their bins. Missing values and unseen
        levels become NaN. The views that `category_views` adds come after the columns. Named
        columns give a pandas frame, and Dask input stays lazy.
        """
        check_is_fitted(self)
        schema, floats = self.forest_.schema, _float_type(dtype)
        features = X if is_lazy(X) or as_records(X) else as_features(X)
        columns = ResultShape(floats, schema.feature_layout.names or range(schema.n_features))
        rows = self._predict(features, functools.partial(_encode, dtype=floats), columns)
        if (names := schema.layout.names if as_records(X) else feature_names(features)) is None:
            return rows
        names = (*names, *schema.views.added_names(schema.layout))
        index = features.index if isinstance(features, pd.DataFrame) else None
        return pd.DataFrame(rows, index, list(names), copy=False)


def _encode(predictor: Predictor, features: Features, dtype: np.dtype[np.floating]) -> Array:
    return namespace(features).asarray(inputs.encode(predictor.forest.schema, features, dtype))


def _float_type(dtype: Any) -> np.dtype[np.floating]:
    for allowed in (np.float32, np.float64):
        if dtype in (allowed, allowed.__name__):
            return np.dtype(allowed)
    raise ValueError(f'dtype must be "float32" or "float64", not {dtype!r}.')


@contextlib.contextmanager
def _needing(library: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This export needs {library}. Install distrf with its export extra.",
            name=error.name,
        ) from error
