"""`cuml.dask.ensemble`'s two forests, so that a script for them runs once its import is changed.

They only translate names and defaults for distrf's own estimators; docs/cuml.md has the table.
"""

from __future__ import annotations

import concurrent.futures
import copy
import functools
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from distrf.estimators import classifiers, placement, regressors
from distrf.estimators.base import BaseForest
from distrf.estimators.parameters import Parameters
from distrf.table.adapters import Features, is_lazy
from distrf.table.arrays import Array, HostArray, namespace, to_host
from distrf.table.bins import MAX_BINS
from distrf.training.predictor import Predictor, ResultShape

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["RandomForestClassifier", "RandomForestRegressor"]

# In the order of their fields below.
_REPLACED = {
    "handle": "each worker thread builds its own. Set n_streams, or see distrf.get_handle",
    "split_algo": "splits always come from bins of the whole table. Set n_bins",
    "quantile_per_tree": "all trees share one set of bins. Set n_bins, or for more varied cuts "
    "use distrf.ExtraTreesClassifier or ExtraTreesRegressor",
    "bootstrap_features": "each node draws features without replacement. Set max_features",
    "use_experimental_backend": "there is one way to grow trees. Leave it out",
    "accuracy_metric": "score gives R² or accuracy. Use sklearn.metrics for others",
}
# Each older name, with the later one and that one's default.
_RENAMED = {
    "rows_sample": ("max_samples", 1.0),
    "min_rows_per_node": ("min_samples_split", 2),
    "seed": ("random_state", None),
}
# These tune how cuML runs, and leave its results as they are.
_IDLE_PARAMETERS = ("max_batch_size", "ignore_empty_partitions", "output_type")
_IDLE_IN_FIT = ("broadcast_data", "convert_dtype")
_IDLE_IN_PREDICT = (
    *_IDLE_IN_FIT,
    *("layout", "default_chunk_size", "align_bytes", "algo", "predict_model", "fil_sparse_format"),
)
_TALKATIVE = (5, 6)  # cuML's levels for debugging; the lower ones report no progress


@dataclass(repr=False, eq=False)
class _Forest(BaseEstimator):
    n_estimators: int = 100
    _: KW_ONLY
    split_criterion: int | str = ""
    bootstrap: bool = True
    max_samples: float = 1.0
    max_depth: int | None = None
    max_leaves: int = -1
    max_features: str | int | float | None = None
    n_bins: int = 128
    min_samples_leaf: int | float = 1
    min_samples_split: int | float = 2
    min_impurity_decrease: float = 0.0
    max_batch_size: int = 4096
    random_state: Any = None
    n_streams: int = 4
    oob_score: Any = False
    verbose: int = False
    output_type: str | None = None
    workers: Any = None
    client: Client | None = None
    ignore_empty_partitions: bool | None = None
    rows_sample: float | None = None
    min_rows_per_node: int | float | None = None
    seed: int | None = None
    # Never kept, since a handle could not be cloned or pickled.
    handle: InitVar[Any] = None
    split_algo: InitVar[Any] = None
    quantile_per_tree: InitVar[Any] = None
    bootstrap_features: InitVar[Any] = None
    use_experimental_backend: InitVar[Any] = None
    accuracy_metric: InitVar[Any] = None

    _estimator: ClassVar[type[BaseForest]]
    _criteria: ClassVar[tuple[tuple[int, str, str], ...]]  # cuML's number and name, and ours

    def __post_init__(self, *replaced: Any) -> None:
        _warn_of_replaced(dict(zip(_REPLACED, replaced, strict=True)), stacklevel=4)

    def set_params(self, **parameters: Any) -> Self:
        _warn_of_replaced(parameters, stacklevel=3)
        return super().set_params(**{k: v for k, v in parameters.items() if k not in _REPLACED})

    def fit(self, X: Any, y: Any, *, sample_weight: Any = None, **options: Any) -> Self:
        """Grow the forest. Every tree sees every row, whatever `broadcast_data` says."""
        _refuse_unknown("fit", options, _IDLE_IN_FIT)
        self._model: Any = self._estimator(**self._translate()).fit(X, y, sample_weight)
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy, or a regressor's R²."""
        check_is_fitted(self)
        return self._model.score(X, y, sample_weight)

    def get_combined_model(self) -> Any:
        """Return the forest as a distrf estimator that needs no cluster; None before `fit`."""
        if not self.__sklearn_is_fitted__():
            return None
        return copy.copy(self._model).set_params(client=None, workers=None)

    internal_model = property(get_combined_model)

    @property
    def rfs(self) -> dict[str, Any]:
        """By the address of each worker of the fit, a future of the whole combined model."""
        if (model := self.get_combined_model()) is None:
            return {}
        if client := self.client or placement.default_client():
            (future,) = client.scatter([model], hash=False)
        else:
            (future := concurrent.futures.Future()).set_result(model)
        return {worker.address: future for worker in model.fit_report_.workers}

    def as_treelite(self) -> Any:
        """Return the forest as a `treelite.Model`."""
        check_is_fitted(self)
        return self._model.to_treelite()

    def _translate(self) -> dict[str, Any]:
        """Return the parameters of distrf's estimator. An error names the one that was given."""
        values = self.get_params(deep=False)
        given = Parameters(dict(values))
        for name in (*_REPLACED, *_IDLE_PARAMETERS, "split_criterion", "max_leaves"):
            del values[name]
        sources = {later: later for later, _ in _RENAMED.values()}
        for older, (later, default) in _RENAMED.items():
            if (value := values.pop(older)) is not None:
                if values[later] not in (default, value):
                    raise ValueError(f"{older} is an older name for {later}; give only one.")
                values[later], sources[later] = value, older
        if self.max_leaves != -1:
            values["max_leaf_nodes"] = given.whole("max_leaves", 2, expected="-1, or at least 2")
        if self.max_features == "auto":
            del values["max_features"]
        if self.min_impurity_decrease:
            warnings.warn(
                "min_impurity_decrease is read as scikit-learn reads it, with a split's gain "
                "weighted by its node's share of the rows, so trees may stop sooner than cuML's.",
                stacklevel=3,
            )
        return values | {
            "criterion": self._criterion(given),
            "max_depth": None if self.max_depth == -1 else self.max_depth,
            "max_samples": _max_samples(given, sources["max_samples"]),
            "min_samples_split": given.count_or_fraction(sources["min_samples_split"], 2),
            "n_bins": _n_bins(given),
            "verbose": self.verbose is True or self.verbose in _TALKATIVE,
        }

    def _criterion(self, given: Parameters) -> str:
        spellings = {str(key): ours for *keys, ours in self._criteria for key in keys}
        if str(self.split_criterion) not in spellings:
            choices = ", ".join(f"{name!r} ({number})" for number, name, _ in self._criteria)
            given.refuse("split_criterion", f"one of {choices}")
        return spellings[str(self.split_criterion)]

    def _deliver(self, predictions: Any, delayed: bool) -> Any:
        """As in cuML, `delayed=False` starts the work and still gives a Dask collection."""
        if delayed or not is_lazy(predictions):
            return predictions
        from distrf.cluster.dask_internals import submitting

        with submitting():
            return self.client.persist(predictions) if self.client else predictions.persist()

    def _for_predicting(self, options: Mapping[str, Any]) -> Any:
        _refuse_unknown("predict", options, _IDLE_IN_PREDICT)
        check_is_fitted(self)
        return self._model

    def __getattr__(self, name: str) -> Any:
        """Fitted attributes, such as `classes_`, are those of distrf's estimator."""
        if name.endswith("_") and not name.startswith("_") and self.__sklearn_is_fitted__():
            return getattr(self._model, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Any:
        return self._estimator().__sklearn_tags__()

    __sklearn_clone__ = BaseForest.__sklearn_clone__

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}


@dataclass(repr=False, eq=False)
class RandomForestClassifier(_Forest):
    """`distrf.RandomForestClassifier` with the parameters and defaults of cuML's Dask forest."""

    _: KW_ONLY
    split_criterion: int | str = "gini"
    max_features: str | int | float | None = "sqrt"
    class_weight: Any = None

    _estimator = classifiers.RandomForestClassifier
    _criteria = ((0, "gini", "gini"), (1, "entropy", "entropy"))

    def predict(
        self, X: Any, threshold: float = 0.5, *, delayed: bool = True, **options: Any
    ) -> Any:
        """Return labels. Of two classes, the second needs a probability above `threshold`."""
        if not options.pop("output_class", True):
            raise ValueError("In place of output_class=False, call predict_proba.")
        model = self._for_predicting(options)
        Parameters({"threshold": threshold}).real("threshold", lambda p: 0 <= p <= 1, "from 0 to 1")
        if threshold == 0.5:
            return self._deliver(model.predict(X), delayed)
        if model.n_classes_ != 2:
            raise ValueError(f"threshold needs two classes, and y had {model.n_classes_}.")
        method = functools.partial(_by_threshold, classes=model.classes_, threshold=threshold)
        return self._deliver(model._predict(X, method, ResultShape(model.classes_.dtype)), delayed)

    def predict_proba(self, X: Any, delayed: bool = True, **options: Any) -> Any:
        """Return (n_rows, n_classes), in the order of `classes_`."""
        return self._deliver(self._for_predicting(options).predict_proba(X), delayed)


@dataclass(repr=False, eq=False)
class RandomForestRegressor(_Forest):
    """`distrf.RandomForestRegressor` with the parameters and defaults of cuML's Dask forest."""

    _: KW_ONLY
    split_criterion: int | str = "mse"
    max_features: str | int | float | None = 1.0

    _estimator = regressors.RandomForestRegressor
    _criteria = (
        (2, "mse", "squared_error"),
        (4, "poisson", "poisson"),
        (5, "gamma", "gamma"),
        (6, "inverse_gaussian", "inverse_gaussian"),
    )

    def predict(self, X: Any, *, delayed: bool = True, **options: Any) -> Any:
        """Return the mean of the trees' predictions."""
        return self._deliver(self._for_predicting(options).predict(X), delayed)


def _max_samples(given: Parameters, name: str) -> float | None:
    """To cuML even a whole number is a fraction, and it counts only with bootstrap."""
    if given.values[name] is None:
        return None
    fraction = given.real(name, lambda value: 0 < value < np.inf, "a fraction above 0")
    if fraction != 1 and not given.flag("bootstrap"):
        warnings.warn(f"{name} is ignored without bootstrap, as in cuML.", stacklevel=4)
        return None
    return None if fraction == 1 else fraction


def _n_bins(given: Parameters) -> int:
    if (n_bins := given.whole("n_bins", 2)) > MAX_BINS:
        warnings.warn(f"n_bins={n_bins} is lowered to distrf's most, {MAX_BINS}.", stacklevel=4)
    return min(n_bins, MAX_BINS)


def _by_threshold(
    predictor: Predictor, features: Features, classes: HostArray, threshold: float
) -> Array:
    second = predictor.probabilities(features, 0, log=False)[:, 1] > threshold
    labels = classes[to_host(second).astype(np.intp)]
    return namespace(second).asarray(labels) if classes.dtype.kind in "biuf" else labels


def _warn_of_replaced(values: Mapping[str, Any], stacklevel: int) -> None:
    for name, advice in _REPLACED.items():
        if values.get(name) is not None:
            warnings.warn(f"{name} is ignored: {advice}.", stacklevel=stacklevel)


def _refuse_unknown(method: str, options: Mapping[str, Any], known: tuple[str, ...]) -> None:
    if unknown := [name for name in options if name not in known]:
        raise TypeError(f"{method}() got an unexpected keyword argument {unknown[0]!r}")
