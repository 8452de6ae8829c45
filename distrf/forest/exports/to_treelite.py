"""A forest as a Treelite model.

nvForest refuses a model of several Treelite targets. So there is always one, and its columns are
every output's mean or class shares, side by side.
"""

from __future__ import annotations

import json
import warnings
from typing import Any

import numpy as np
from treelite import model_builder

from distrf.forest.exports import description, inputs
from distrf.forest.exports.unpacking import Unpacked, baselines
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels, Scale

# Treelite's enumerations, from version 4 of its format.
LEAF_NODE, NUMERICAL_NODE = 0, 1
NO_OPERATOR, AT_MOST, AT_LEAST = 0, 3, 5

FEW_VALUES = 2**12  # of a dtype within y's range, below which predictions are visibly rounded


def to_treelite(forest: Forest, dtype: np.dtype[np.floating]) -> Any:
    targets = forest.schema.targets
    if isinstance(targets, Scale):
        _check_range(targets, forest.n_trees, dtype)
        base = baselines(targets)
    else:  # nvForest would take a lone column for the second of two classes
        base = np.zeros(max(2, sum(targets.n_classes)))
    thresholds = inputs.thresholds(forest.schema, dtype)
    model = _with_stumps(forest, base, dtype)
    for index, packed in enumerate(forest.trees):
        tree = Unpacked.of(packed, thresholds, inputs.missing_bins(forest.schema))
        accessor = model.get_tree_accessor(index)
        values = np.zeros((tree.is_leaf.sum(), len(base)), dtype)
        found = tree.leaf_values(targets)
        values[:, : found.shape[1]] = found - base[: found.shape[1]]
        for name, field in (_node_fields(tree) | _leaf_fields(tree, values)).items():
            accessor.set_field(name, field)
    attributes = {description.KEY: description.describe(forest)}
    model.get_header_accessor().set_field("attributes", json.dumps(attributes))
    return model


def _check_range(scale: Scale, n_trees: int, dtype: np.dtype[np.floating]) -> None:
    """Warn if `dtype`, in which Treelite adds up the leaves, cannot hold y's range well."""
    limits = np.finfo(dtype)
    for low, high in zip(scale.lows, scale.highs, strict=True):
        size = max(-low, high)
        spacing = max(size * float(limits.eps), float(limits.smallest_subnormal))
        if size * n_trees > float(limits.max) or 0 < high - low < FEW_VALUES * spacing:
            warnings.warn(
                f"y runs from {low!r} to {high!r}, which Treelite cannot predict well in {dtype}. "
                'Export with dtype="float64", or standardise y and fit again.',
                stacklevel=4,
            )


def _with_stumps(forest: Forest, base: HostArray, dtype: np.dtype[np.floating]) -> Any:
    """Return a model whose trees are single leaves: the builder takes a call for every node."""
    targets, n_trees, width = forest.schema.targets, forest.n_trees, len(base)
    classifies = isinstance(targets, Labels) and targets.n_outputs == 1
    builder = model_builder.ModelBuilder(
        threshold_type=dtype.name,
        leaf_output_type=dtype.name,
        metadata=model_builder.Metadata(
            num_feature=forest.schema.n_features,
            task_type="kMultiClf" if classifies else "kRegressor",
            average_tree_output=True,
            num_target=1,
            num_class=[width],
            leaf_vector_shape=(1, width),
        ),
        tree_annotation=model_builder.TreeAnnotation(
            num_tree=n_trees, target_id=[0] * n_trees, class_id=[-1 if width > 1 else 0] * n_trees
        ),
        postprocessor=model_builder.PostProcessorFunc(
            "identity_multiclass" if classifies else "identity"
        ),
        base_scores=base.tolist(),
    )
    for _ in range(n_trees):
        builder.start_tree()
        builder.start_node(0)
        builder.leaf([0.0] * width if width > 1 else 0.0)
        builder.end_node()
        builder.end_tree()
    return builder.commit()


def _node_fields(tree: Unpacked) -> dict[str, HostArray]:
    n_nodes, is_leaf = len(tree.is_leaf), tree.is_leaf
    # nvForest tests x <= t as x < nextafter(t), which fails for x = t = inf. A split that sends
    # every value left, and only missing ones right, is therefore written x >= -inf.
    every_value = tree.threshold == np.inf
    operators = np.where(is_leaf, NO_OPERATOR, np.where(every_value, AT_LEAST, AT_MOST))
    return {
        "num_nodes": np.array([n_nodes], np.int32),
        "node_type": np.where(is_leaf, LEAF_NODE, NUMERICAL_NODE).astype(np.int8),
        "cleft": np.where(is_leaf, -1, tree.left).astype(np.int32),
        "cright": np.where(is_leaf, -1, tree.left + 1).astype(np.int32),
        "split_index": np.where(is_leaf, -1, tree.feature).astype(np.int32),
        "default_left": tree.missing_left.astype(np.uint8),
        "threshold": np.where(every_value, -np.inf, tree.threshold),
        "cmp": operators.astype(np.int8),
        "category_list_right_child": np.zeros(n_nodes, np.uint8),
        "category_list_begin": np.zeros(n_nodes, np.uint64),
        "category_list_end": np.zeros(n_nodes, np.uint64),
        "data_count": tree.weights.astype(np.uint64),
        "data_count_present": np.ones(n_nodes, np.uint8),
    }


def _leaf_fields(tree: Unpacked, values: HostArray) -> dict[str, HostArray]:
    """Return Treelite's fields for (n_leaves, width) values: scalars, or else leaf vectors."""
    scalars, vectors = np.zeros(len(tree.is_leaf), values.dtype), values
    if values.shape[1] == 1:
        scalars[tree.is_leaf], vectors = values[:, 0], values[:, :0]
    lengths = tree.is_leaf * np.uint64(vectors.shape[1])
    ends = np.cumsum(lengths)
    fields = {"leaf_value": scalars, "leaf_vector_begin": ends - lengths, "leaf_vector_end": ends}
    return fields | ({"leaf_vector": vectors.ravel()} if vectors.size else {})
