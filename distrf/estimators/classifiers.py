"""The classifiers."""

from __future__ import annotations

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from distrf.estimators.base import BaseForest
from distrf.estimators.scoring import Predictions
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels
from distrf.training.predictor import Predictor, ResultShape
from distrf.training.report import FitReport


@dataclass(repr=False, eq=False)
class ForestClassifier(ClassifierMixin, BaseForest):
    _: KW_ONLY
    criterion: str = "gini"
    max_features: str | int | float | None = "sqrt"
    class_weight: Any = None

    _out_of_bag_attribute: ClassVar[str] = "oob_decision_function_"

    def predict(self, X: Any) -> Any:
        """Return the likeliest class of each row: (n_rows,), or (n_rows, n_outputs)."""
        labels = self._labels()
        outputs = range(labels.n_outputs) if labels.n_outputs > 1 else None
        return self._predict(X, Predictor.predictions, ResultShape(labels.dtype, outputs))

    def predict_proba(self, X: Any) -> Any:
        """Return (n_rows, n_classes), in the order of `classes_`; a list for several outputs."""
        return self._by_output(X, log=False)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`."""
        return self._by_output(X, log=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. With several outputs, a row counts only if all are right."""
        return self._measure(X, y, sample_weight).score()

    def _by_output(self, X: Any, log: bool) -> Any:
        found = [
            self._predict(
                X,
                functools.partial(Predictor.probabilities, output=output, log=log),
                ResultShape(np.dtype(np.float64), classes.tolist()),
            )
            for output, classes in enumerate(self._labels().classes)
        ]
        return found[0] if len(found) == 1 else found

    def _labels(self) -> Labels:
        check_is_fitted(self)
        labels = self.forest_.schema.targets
        assert isinstance(labels, Labels)
        return labels

    def _adopt(self, forest: Forest, report: FitReport, scores: dict[str, Any]) -> None:
        super()._adopt(forest, report, scores)
        labels = self._labels()
        several = labels.n_outputs > 1
        self.classes_ = list(labels.classes) if several else labels.classes[0]
        self.n_classes_ = list(labels.n_classes) if several else labels.n_classes[0]

    @staticmethod
    def _out_of_bag_estimates(found: Predictions) -> HostArray:
        n_rows, n_outputs = found.truth.shape
        shares = np.zeros((n_rows, max(found.codec.n_classes), n_outputs))
        for output, own in enumerate(found.shares):
            shares[:, : own.shape[1], output] = own
        return shares

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(repr=False, eq=False)
class RandomForestClassifier(ForestClassifier):
    """A random forest classifier, grown on a GPU, on the CPU or on a Dask cluster.

    It has scikit-learn's parameters, with `criterion` "gini", "entropy" or "log_loss", and these.

    Parameters
    ----------
    n_bins : the most bins for a feature's values, up to 255
    categorical_features : names, indexes or a mask of columns whose numbers are categories
    category_views : give a category of many levels several features, for a better score
    forest_version : 1 grows the first release's forests; None is the newest
    device : "auto", "cpu" or "cuda"
    n_streams : the CUDA streams that each GPU grows batches of trees on
    client, workers : the Dask client to train with, and which of its workers
    row_groups : deal the rows into this many groups, and grow each tree on one of them
    max_memory : bytes, or a size such as "8GB", on each device that trains
    max_time : seconds, after which the fit returns the trees that it has
    checkpoint : a folder or fsspec URL from which an interrupted fit goes on

    Attributes
    ----------
    forest_ : has `n_trees`, `n_nodes` and `fingerprint()`
    fit_report_ : has `seconds`, `stopped_early` and `workers`
    """


@dataclass(repr=False, eq=False)
class ExtraTreesClassifier(ForestClassifier):
    """As `RandomForestClassifier`, with a random cut for each candidate and no bootstrap."""

    _: KW_ONLY
    bootstrap: bool = False

    _random_cuts: ClassVar[bool] = True
