"""What the four estimators share: their parameters, `fit`, `apply`, importances and saving."""

from __future__ import annotations

import copy
import functools
import os
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from distrf.engines.forking import delaying_forks
from distrf.estimators import inputs, placement, storage
from distrf.estimators.explanation import explanation_of
from distrf.estimators.exporting import ExportMixin
from distrf.estimators.measuring import measure
from distrf.estimators.members import MembersMixin
from distrf.estimators.parameters import (
    Parameters,
    read_cluster,
    read_resources,
    read_settings,
)
from distrf.estimators.scoring import Predictions, flat_if_one
from distrf.forest.forest import Forest
from distrf.table.adapters import Features, as_features, as_records, feature_names, is_lazy
from distrf.table.arrays import HostArray
from distrf.table.records import read_records, read_short_frame
from distrf.training import checkpoint
from distrf.training.driver import LeafSums, Trained, train
from distrf.training.predictor import Method, Predictor, ResultShape
from distrf.training.report import FitReport
from distrf.training.settings import Settings
from distrf.training.source import Source

if TYPE_CHECKING:
    from distributed import Client


@dataclass(repr=False, eq=False)
class BaseForest(ExportMixin, MembersMixin, MultiOutputMixin, BaseEstimator):
    """The fields are the parameters; docs/estimators.md explains each."""

    n_estimators: int = 100
    _: KW_ONLY
    criterion: str = ""
    max_depth: int | None = None
    min_samples_split: int | float = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: str | int | float | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    oob_score: Any = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False
    ccp_alpha: float = 0.0
    max_samples: int | float | None = None
    monotonic_cst: Any = None
    n_bins: int = 255
    categorical_features: Any = None
    category_views: bool = False
    forest_version: int | None = None
    oob_importance: bool = False
    device: str = "auto"
    n_streams: int = 2
    client: Client | None = None
    workers: Any = None
    row_groups: int = 1
    max_memory: int | str | None = None
    max_time: float | None = None
    checkpoint: str | os.PathLike[str] | None = None

    _random_cuts: ClassVar[bool] = False
    _out_of_bag_attribute: ClassVar[str]

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest: on a cluster if `client` is set, or if X is lazy and there is one.

        Parameters
        ----------
        X : array, frame, sparse matrix or Dask collection of shape (n_rows, n_features)
        y : of shape (n_rows,) or (n_rows, n_outputs)
        sample_weight : of shape (n_rows,), optional

        If it fails, the estimator stays as it was.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        source = inputs.as_source(X, y, sample_weight)
        if source.n_outputs == 1 and inputs.has_columns(y):
            message = (
                "A column-vector y was passed when a 1d array was expected. It is read as one."
            )
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        return self._fit(source)

    def _fit(self, source: Source) -> Self:
        values = self.get_params(deep=False)
        resources = read_resources(values)
        client, workers = read_cluster(values)
        client = placement.choose_client(source.is_lazy, client, workers)
        earlier = getattr(self, "forest_", None) if Parameters(values).flag("warm_start") else None
        settings = read_settings(values, source.template, self._random_cuts, earlier)
        self._check_request(settings, source, earlier)

        with checkpoint.held():
            with placement.open_runner(client, workers, source, resources) as runner:
                trained = train(runner, settings, earlier)
            self._adopt(trained.forest, trained.report, self._out_of_bag_attributes(trained))
        return self

    def apply(self, X: Any) -> Any:
        """Return (n_rows, n_trees): the index, in its tree, of the leaf that each row meets."""
        check_is_fitted(self)
        return self._predict(
            X, Predictor.leaves, ResultShape(np.dtype(np.int32), range(self.forest_.n_trees))
        )

    def explain(self, X: Any) -> Any:
        """Return an `Explanation`: each column's exact, path-dependent SHAP value for each row.

        A classifier's are of its probabilities, and with several outputs it gives a list.
        """
        check_is_fitted(self)
        layout, targets = self.forest_.schema.layout, self.forest_.schema.targets
        found, first = [], 0
        for n_values in targets.n_classes or [targets.n_outputs]:
            method = functools.partial(
                Predictor.explanations, values=slice(first, first + n_values)
            )
            flat = ResultShape(np.dtype(np.float64), range((len(layout.columns) + 1) * n_values))
            last_axis = (n_values,) if targets.n_classes or n_values > 1 else ()
            found.append(explanation_of(self._predict(X, method, flat), X, layout, last_axis))
            first += n_values
        return found[0] if len(found) == 1 else found

    @property
    def feature_importances_(self) -> HostArray:
        """Each feature's share of the fall in impurity, as a mean over the trees."""
        check_is_fitted(self)
        return self._predictor().importances()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to a path or an fsspec URL, atomically, for `distrf.load`."""
        check_is_fitted(self)
        storage.save(self, path)

    def _check_request(self, settings: Settings, source: Source, earlier: Forest | None) -> None:
        if settings.quantiles and source.n_outputs > 1:
            raise ValueError("quantiles=True needs y to have one column.")
        if settings.quantiles and settings.directions:
            raise ValueError("quantiles=True cannot follow monotonic_cst, which bounds only means.")
        if earlier is None:
            return
        self._check_columns(source.template)
        kept = {
            "criterion": (earlier.origin.criterion, settings.criterion.name.lower()),
            "quantiles": (earlier.trees[0].leaf_targets is not None, settings.quantiles),
            "forest_version": (earlier.schema.forest_version, settings.forest_version),
            "category_views": (earlier.schema.views.are_all, settings.all_views),
            "monotonic_cst": (earlier.origin.directions or None, settings.directions or None),
            "number of outputs": (earlier.schema.targets.n_outputs, source.n_outputs),
        }
        for name, (before, now) in kept.items():
            if before != now:
                raise ValueError(f"warm_start cannot change the {name}, from {before} to {now}.")
        if settings.n_trees < earlier.n_trees:
            raise ValueError(
                f"With warm_start, n_estimators={settings.n_trees} must be at least the "
                f"{earlier.n_trees} trees that the forest has."
            )
        if settings.n_trees == earlier.n_trees:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.",
                stacklevel=4,
            )

    def _adopt(self, forest: Forest, report: FitReport, scores: dict[str, Any]) -> None:
        optional = "feature_names_in_", "oob_score_", self._out_of_bag_attribute
        for stale in (*optional, *storage.IMPORTANCES):
            self.__dict__.pop(stale, None)
        self.forest_, self.fit_report_ = forest, report
        layout = forest.schema.layout
        self.n_features_in_, self.n_outputs_ = len(layout.columns), forest.schema.targets.n_outputs
        if layout.names is not None:
            self.feature_names_in_ = np.array(layout.names, object)
        self.__dict__.update(scores)

    def _out_of_bag_attributes(self, trained: Trained) -> dict[str, Any]:
        found: dict[str, Any] = {"_bags": trained.bags}
        found |= zip(storage.IMPORTANCES, trained.importances or (), strict=False)
        if trained.out_of_bag is None or not self.oob_score:  # a search has them for itself
            return found
        return found | self._score_out_of_bag(trained.forest, trained.out_of_bag)

    def _score_out_of_bag(self, forest: Forest, found: LeafSums) -> dict[str, Any]:
        scored = found.votes[:, 0] > 0
        if not scored.all():
            warnings.warn(
                # Scripts filter scikit-learn's warning by these first words.
                f"Some inputs do not have OOB scores: {(~scored).sum()} of {len(scored)} rows were "
                "drawn by every tree, so they have no out-of-bag prediction and are left out of "
                "oob_score_. Grow more trees.",
                stacklevel=5,
            )
        kept = Predictions.of(forest.schema.targets, found.voted()._replace(weights=None))
        estimates = self._out_of_bag_estimates(kept)
        by_row = np.full((len(scored), *estimates.shape[1:]), np.nan)
        by_row[scored] = estimates
        if not scored.any():
            score = np.nan
        elif callable(self.oob_score):  # as in scikit-learn, it is given indexes into `classes_`
            score = self.oob_score(flat_if_one(kept.truth), flat_if_one(kept.predicted))
        else:
            score = kept.score()
        return {"oob_score_": score, self._out_of_bag_attribute: flat_if_one(by_row)}

    @staticmethod
    def _out_of_bag_estimates(found: Predictions) -> HostArray:
        """Return the rows' estimates, with the outputs on the last axis."""
        return found.predicted

    def _measure(self, X: Any, y: Any, sample_weight: Any, in_full: bool = False) -> Predictions:
        check_is_fitted(self)
        source = inputs.as_source(X, y, sample_weight)
        self._check_columns(source.template)
        client = placement.choose_client(True, self.client) if is_lazy(X) else None
        with placement.open_mapper(client, resources=self._predictor().resources) as mapper:
            return measure(self._predictor(), source, mapper, in_full)

    def _predictor(self) -> Predictor:
        return Predictor(self.forest_, read_resources(vars(self) | {"max_memory": None}))

    def _predict(self, X: Any, method: Method, columns: ResultShape) -> Any:
        if is_lazy(X):
            with delaying_forks():
                from distrf.cluster.predicting import lazily
                from distrf.cluster.source import template_of

            self._check_columns(template_of(X))
            return lazily(self._predictor(), method, columns, X, placement.default_client())
        schema = self.forest_.schema
        if records := as_records(X):
            return method(self._predictor(), read_records(schema, records))
        features = as_features(X)
        self._check_columns(features)
        return method(self._predictor(), read_short_frame(schema, features))

    def _check_columns(self, features: Features) -> None:
        layout, name = self.forest_.schema.layout, type(self).__name__
        names = feature_names(features)
        has_names = names is not None
        if has_names and layout.names is None:
            warnings.warn(
                f"X has feature names, but {name} was fitted without feature names", stacklevel=4
            )
        if not has_names and layout.names is not None:
            message = (
                f"X does not have valid feature names, but {name} was fitted with feature names"
            )
            warnings.warn(message, stacklevel=4)
        layout.check(features, names, name)

    @classmethod
    @functools.cache
    def _get_param_names(cls) -> list[str]:
        """scikit-learn would read the signature again in every fit."""
        return list(super()._get_param_names())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "forest_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_clone__(self) -> Self:
        """A Client cannot be copied, so a clone shares it."""
        twin = BaseEstimator.__sklearn_clone__(copy.copy(self))
        twin.client = self.client
        return twin

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "client": None}
