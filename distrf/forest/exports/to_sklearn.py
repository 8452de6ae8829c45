"""A forest as a fitted scikit-learn estimator."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import sklearn.tree
from sklearn import ensemble
from sklearn.tree import _tree

from distrf.forest.exports import inputs
from distrf.forest.exports.impurities import class_impurities, value_impurities
from distrf.forest.exports.unpacking import Unpacked
from distrf.forest.forest import Forest
from distrf.forest.threads import for_each_tree
from distrf.table.arrays import HostArray
from distrf.table.targets import SHARE_ONE, Labels, Scale
from distrf.table.tiles import runs

FILLED_NODES = 1 << 14  # at a time, so that their records stay in cache from field to field
REUSED_BYTES = 32 << 20  # glibc gives a larger block straight back to the system
PAGE_BYTES = 4096
CONVERTING_THREADS = 6  # more wait on each other, for the GIL and for fresh pages
_FLOAT32_MAX = np.finfo(np.float32).max


def to_sklearn(forest: Forest, random_cuts: bool, parameters: Mapping[str, Any]) -> Any:
    schema, targets = forest.schema, forest.schema.targets
    model = _unfitted(forest, random_cuts, parameters)
    own: dict[str, Any] = {"n_features_in_": schema.n_features, "n_outputs_": targets.n_outputs}
    if schema.layout.names is not None:
        own["feature_names_in_"] = np.array(schema.feature_layout.names, object)
    if isinstance(targets, Labels):  # scikit-learn gives all predictions the first output's dtype
        own |= _class_attributes([classes.astype(targets.dtype) for classes in targets.classes])
    convert = SklearnTrees(forest, random_cuts, parameters).__getitem__
    trees = for_each_tree(convert, forest.trees, CONVERTING_THREADS)
    vars(model).update(own, estimator_=model.estimator, estimators_=trees)
    return model


class SklearnTrees(Sequence[Any]):
    """A forest's trees, each converted on first use. It does not keep the Forest itself alive."""

    def __init__(self, forest: Forest, random_cuts: bool, parameters: Mapping[str, Any]) -> None:
        schema, targets = forest.schema, forest.schema.targets
        unfitted = unfitted_tree(random_cuts, isinstance(targets, Labels))
        self._forest = Forest(schema, forest.trees, forest.origin)
        self._kind, self._made = type(unfitted), dict[int, Any]()
        self._parameters = _accepted(unfitted.get_params().keys() - {"class_weight"}, parameters)
        self._thresholds = _with_finite_extremes(inputs.thresholds(schema, np.dtype(np.float32)))
        self._missing_bins = inputs.missing_bins(schema)
        self._attributes = {"n_features_in_": schema.n_features, "n_outputs_": targets.n_outputs}
        if isinstance(targets, Labels):  # its trees know classes by their indexes
            self._attributes |= _class_attributes([np.arange(float(n)) for n in targets.n_classes])

    def __len__(self) -> int:
        return self._forest.n_trees

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(number := range(len(self))[index], range):
            return [self[own] for own in number]
        if number not in self._made:
            tree = Unpacked.of(self._forest.trees[number], self._thresholds, self._missing_bins)
            state = _state(tree, self._forest)
            del tree
            estimator = self._kind(**self._parameters)
            vars(estimator).update(self._attributes, tree_=_with_state(state, self._forest))
            self._made[number] = estimator
        return self._made[number]


def unfitted_tree(random_cuts: bool, classifies: bool) -> Any:
    role = "Classifier" if classifies else "Regressor"
    return getattr(sklearn.tree, ("ExtraTree" if random_cuts else "DecisionTree") + role)()


def _unfitted(forest: Forest, random_cuts: bool, parameters: Mapping[str, Any]) -> Any:
    family = "ExtraTrees" if random_cuts else "RandomForest"
    role = "Classifier" if isinstance(forest.schema.targets, Labels) else "Regressor"
    model = getattr(ensemble, family + role)()
    kept = _accepted(model.get_params(), parameters)
    return model.set_params(**kept | {"n_estimators": forest.n_trees, "verbose": 0})


def _accepted(names: Iterable[str], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the parameters that scikit-learn has, where it takes their values."""
    kept = {name: parameters[name] for name in names if name in parameters}
    if kept["criterion"] in ("gamma", "inverse_gaussian"):
        kept["criterion"] = "squared_error"
    if not (isinstance(kept["random_state"], numbers.Integral) and kept["random_state"] < 2**32):
        kept["random_state"] = None
    return copy.deepcopy(kept | {"monotonic_cst": None})  # the leaves are clipped already


def _class_attributes(classes: list[HostArray]) -> dict[str, Any]:
    if len(classes) == 1:
        return {"classes_": classes[0], "n_classes_": len(classes[0])}
    return {"classes_": classes, "n_classes_": [len(own) for own in classes]}


def _with_finite_extremes(thresholds: inputs.Thresholds) -> inputs.Thresholds:
    """scikit-learn refuses infinities, so let float32's least and greatest go where they go."""
    inside = np.clip(thresholds.values, -_FLOAT32_MAX, np.nextafter(_FLOAT32_MAX, 0))
    return thresholds._replace(values=np.where(thresholds.values == np.inf, np.inf, inside))


def _state(tree: Unpacked, forest: Forest) -> dict[str, Any]:
    """Return what scikit-learn's tree pickles."""
    values, impurities = _values_and_impurities(tree, forest)
    leaves = tree.leaves
    fields = {
        "left_child": tree.left.copy(),
        "right_child": tree.left + 1,
        "feature": tree.feature.copy(),
        "threshold": tree.threshold.copy(),
        "impurity": impurities,
        "n_node_samples": tree.weights,
        "weighted_n_node_samples": tree.weights,
        "missing_go_to_left": tree.missing_left,
    }
    fields["left_child"][leaves] = fields["right_child"][leaves] = _tree.TREE_LEAF
    fields["feature"][leaves] = fields["threshold"][leaves] = _tree.TREE_UNDEFINED
    nodes = np.zeros(len(values), _tree.NODE_DTYPE)
    for run in runs(len(nodes), FILLED_NODES):
        for name, own in fields.items():
            nodes[name][run] = own[run]
    return {"max_depth": tree.depth, "node_count": len(nodes), "nodes": nodes, "values": values}


def _with_state(state: dict[str, Any], forest: Forest) -> Any:
    targets = forest.schema.targets
    n_classes = np.array(targets.n_classes or [1] * targets.n_outputs, np.intp)
    converted = _tree.Tree(forest.schema.n_features, n_classes, targets.n_outputs)
    _warm(state["nodes"].nbytes + state["values"].nbytes)
    converted.__setstate__(state)
    return converted


def _warm(n_bytes: int) -> None:
    """Touch memory and free it, for the allocator to hand to this thread again.

    scikit-learn holds the GIL while it fills a tree, and fresh pages would take most of that time.
    """
    if n_bytes < REUSED_BYTES:
        np.empty(n_bytes, np.uint8)[::PAGE_BYTES].fill(0)


def _values_and_impurities(tree: Unpacked, forest: Forest) -> tuple[HostArray, HostArray]:
    """Values are (n_nodes, n_outputs, most classes): the weighted means of the leaves below."""
    targets, criterion = forest.schema.targets, forest.origin.criterion
    sums = tree.add_up_leaves(tree.leaf_sums() * tree.leaf_weights[:, None])
    means = sums / tree.weights[:, None]
    if isinstance(targets, Scale):
        impurities = value_impurities(tree, means * targets.step, criterion)
        return targets.decode(means, 1)[:, :, None], impurities
    shares = _shares(means, targets)
    return shares, class_impurities(shares, criterion)


def _shares(means: HostArray, labels: Labels) -> HostArray:
    shares = np.zeros((len(means), labels.n_outputs, max(labels.n_classes)))
    if labels.n_classes == (2,):  # as `decode`, without its slow sum along a short axis
        sums = SHARE_ONE - means[:, 0], means[:, 0]
        total = sums[0] + sums[1]
        for label, own in enumerate(sums):
            np.divide(own, total, out=shares[:, 0, label])
        return shares
    for output, own in enumerate(labels.decode(means, 1)):
        shares[:, output, : own.shape[1]] = own
    return shares
