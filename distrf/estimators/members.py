"""A forest as a sequence of scikit-learn's trees, as scripts written for its forests expect."""

from __future__ import annotations

import sys
import weakref
from abc import ABCMeta
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import scipy.sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from distrf.forest.forest import Forest
from distrf.forest.trees import LEAF, Tree, starts_of
from distrf.table.adapters import is_lazy
from distrf.table.arrays import HostArray, to_host
from distrf.training.bags import Bags, drawn_rows

if TYPE_CHECKING:
    from distrf.forest.exports.to_sklearn import SklearnTrees

# Not on the estimator, whose pickles and copies would carry them.
_converted: weakref.WeakKeyDictionary[Forest, SklearnTrees] = weakref.WeakKeyDictionary()


class _PointingToExplain(ABCMeta):
    def __str__(cls) -> str:
        """shap's refusal of a model that it does not know ends in this, and has no other hook."""
        if sys._getframe(1).f_globals.get("__name__", "").startswith("shap."):
            return f"{cls!r}. Call its explain(X), which gives the same values faster."
        return repr(cls)


class MembersMixin(metaclass=_PointingToExplain):
    forest_: Forest
    get_params: Callable[..., dict[str, Any]]
    apply: Callable[..., Any]
    _random_cuts: ClassVar[bool]
    _bags: Bags | None = None

    @property
    def estimator(self) -> Any:
        """The unfitted scikit-learn tree of the kind that `estimators_` holds."""
        from distrf.forest.exports.to_sklearn import unfitted_tree

        return unfitted_tree(self._random_cuts, hasattr(self, "predict_proba"))

    @property
    def estimators_(self) -> SklearnTrees:
        """The trees as scikit-learn's, each converted when it is first asked for.

        They read the rows that `encode_for_export` gives. Changing one does not change the forest.
        """
        from distrf.forest.exports.to_sklearn import SklearnTrees

        if not hasattr(self, "forest_"):
            raise _NoTreesError(f"This {type(self).__name__} is not fitted, so it has no trees.")
        if self.forest_ not in _converted:
            parameters = self.get_params(deep=False)
            _converted[self.forest_] = SklearnTrees(self.forest_, self._random_cuts, parameters)
        return _converted[self.forest_]

    @property
    def estimators_samples_(self) -> list[HostArray]:
        """For each tree, the numbers of its rows, ascending and as often as it drew them."""
        check_is_fitted(self)
        if self._bags is None:
            raise AttributeError(
                "This model does not keep what estimators_samples_ needs: its draws depend on "
                "sample_weight or class_weight, or its trees grew on different tables, or release "
                "0.1.0 fitted it."
            )
        return drawn_rows(self.forest_, self._bags)

    def decision_path(self, X: Any) -> tuple[scipy.sparse.csr_matrix, HostArray]:
        """Return (n_rows, n_nodes) ones where a row meets a node, and where each tree's start."""
        check_is_fitted(self)
        if is_lazy(X):
            raise TypeError("decision_path gives one sparse matrix, so compute X first.")
        trees, leaves = self.forest_.trees, to_host(self.apply(X))
        paths = scipy.sparse.hstack([*map(_paths, trees, leaves.T)], format="csr")
        return paths, starts_of([tree.nodes for tree in trees])

    def __len__(self) -> int:
        return len(self.estimators_)

    def __getitem__(self, index: int | slice) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.estimators_)

    def __bool__(self) -> bool:
        return True


class _NoTreesError(NotFittedError, TypeError):
    """Libraries that try `len` or `iter` on whatever they are given expect a TypeError."""


def _paths(tree: Tree, leaves: HostArray) -> scipy.sparse.csr_matrix:
    splits = np.flatnonzero(tree.nodes[:, 1] < LEAF)
    parents = np.zeros(len(tree.nodes), np.int64)
    parents[tree.nodes[splits, 1]] = parents[tree.nodes[splits, 1] + 1] = splits
    rows, nodes = [np.arange(len(leaves))], [leaves]
    while (is_below := nodes[-1] > 0).any():
        rows.append(rows[-1][is_below])
        nodes.append(parents[nodes[-1][is_below]])
    places = np.concatenate(rows), np.concatenate(nodes)
    ones = np.ones(len(places[0]), np.intp)
    return scipy.sparse.csr_matrix((ones, places), (len(leaves), len(tree.nodes)))
