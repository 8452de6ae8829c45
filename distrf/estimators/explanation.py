"""What `explain` returns, and how it is cut from the engines' results."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse

from distrf.table.adapters import as_features, as_records, is_lazy, records_as_frame
from distrf.table.arrays import Array, to_host
from distrf.table.layout import Layout


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """SHAP values. A row's `values` add up, with its `base_values`, to its prediction.

    Attributes
    ----------
    values : (n_rows, n_columns), with a last axis for classes or for several outputs
    base_values : the mean prediction for the trees' own rows, as `values` without the columns' axis
    data : (n_rows, n_columns), as X had them: levels by their names
    feature_names : a name for each column
    """

    values: Any
    base_values: Any
    data: Any
    feature_names: list[str]

    def to_shap(self) -> Any:
        """Return a `shap.Explanation`, for shap's plots. Lazy values are computed."""
        import shap

        parts = self.values, self.base_values, self.data
        if is_lazy(self.values):
            import dask

            parts = (*dask.compute(*parts[:2]), self.data.compute())
        values, base_values, data = parts
        data = data.toarray() if scipy.sparse.issparse(data) else np.asarray(to_host(data))
        return shap.Explanation(
            to_host(values), to_host(base_values), data, feature_names=self.feature_names
        )

    def __repr__(self) -> str:
        return f"Explanation(shape={self.values.shape})"


def explanation_of(found: Any, X: Any, layout: Layout, last_axis: tuple[int, ...]) -> Explanation:
    """`found` is what `Predictor.explanations` gives, and may be lazy."""
    n_columns = len(layout.columns)
    if is_lazy(found):
        found = found.to_dask_array() if hasattr(found, "to_dask_array") else found
        shape, meta = (n_columns + 1, *last_axis), found._meta
        found = found.map_blocks(
            functools.partial(_unflattened, shape=shape),
            chunks=(found.chunks[0], *((size,) for size in shape)),
            new_axis=[2] if last_axis else None,
            meta=np.empty_like(meta, shape=(0, *shape)),
        )
    else:
        found = _unflattened(found, (n_columns + 1, *last_axis))
    names = list(layout.names or (f"x{at}" for at in range(n_columns)))
    return Explanation(found[:, :-1], found[:, -1], _as_given(X, layout), names)


def _unflattened(found: Array, shape: tuple[int, ...]) -> Array:
    return found.reshape(len(found), *shape)


def _as_given(X: Any, layout: Layout) -> Any:
    if is_lazy(X):
        return X
    records = as_records(X)
    rows = records_as_frame(records, layout.names or ()) if records else as_features(X)
    rows = rows.to_pandas() if isinstance(rows, pa.Table) else rows
    return rows.to_numpy() if isinstance(rows, pd.DataFrame) else rows
