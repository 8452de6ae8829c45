"""The regressors."""

from __future__ import annotations

import functools
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from distrf.estimators.base import BaseForest
from distrf.table.arrays import to_host
from distrf.training.predictor import Predictor, ResultShape


@dataclass(repr=False, eq=False)
class ForestRegressor(RegressorMixin, BaseForest):
    _: KW_ONLY
    criterion: str = "squared_error"
    max_features: str | int | float | None = 1.0
    quantiles: bool = False

    _out_of_bag_attribute: ClassVar[str] = "oob_prediction_"

    def __post_init__(self) -> None:
        if isinstance(self.criterion, str) and self.criterion == "friedman_mse":
            message = 'criterion="friedman_mse" is deprecated, and is read as "squared_error".'
            warnings.warn(message, FutureWarning, stacklevel=3)
            self.criterion = "squared_error"

    def predict(self, X: Any) -> Any:
        """Return the mean of the trees' predictions: (n_rows,), or (n_rows, n_outputs)."""
        check_is_fitted(self)
        outputs = range(self.n_outputs_) if self.n_outputs_ > 1 else None
        return self._predict(X, Predictor.predictions, ResultShape(np.dtype(np.float64), outputs))

    def predict_quantiles(self, X: Any, q: Any) -> Any:
        """Return (n_rows, len(q)) quantiles of the training targets that share a row's leaves.

        It needs a forest fitted with `quantiles=True`. `q` is a number in [0, 1], or several.
        """
        check_is_fitted(self)
        if self.forest_.trees[0].leaf_targets is None:
            raise ValueError(
                "predict_quantiles needs a forest that was fitted with quantiles=True."
            )
        levels = np.array(to_host(q), np.float64, ndmin=1)
        if levels.ndim > 1 or len(levels) == 0 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"q must be one or more numbers from 0 to 1, not {q!r}.")
        method = functools.partial(Predictor.quantiles, levels=levels)
        return self._predict(X, method, ResultShape(np.dtype(np.float64), levels.tolist()))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², averaged over the outputs."""
        return self._measure(X, y, sample_weight).score()


@dataclass(repr=False, eq=False)
class RandomForestRegressor(ForestRegressor):
    """A random forest regressor, grown on a GPU, on the CPU or on a Dask cluster.

    It has scikit-learn's parameters, with `criterion` "squared_error", "poisson", "gamma" or
    "inverse_gaussian", the further ones of `RandomForestClassifier`, and this.

    Parameters
    ----------
    quantiles : keep each leaf's targets, for `predict_quantiles`
    """


@dataclass(repr=False, eq=False)
class ExtraTreesRegressor(ForestRegressor):
    """As `RandomForestRegressor`, with a random cut for each candidate and no bootstrap."""

    _: KW_ONLY
    bootstrap: bool = False

    _random_cuts: ClassVar[bool] = True
