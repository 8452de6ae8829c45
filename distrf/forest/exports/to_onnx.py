"""A forest as an ONNX graph.

One TreeEnsembleRegressor adds up the leaves, and standard operators make predictions of its sums.
TreeEnsembleClassifier has no room for several outputs or for most types of label, and the later
TreeEnsemble gives a leaf one value, so that every tree would be repeated for every class.
"""

from __future__ import annotations

import collections
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from distrf._version import __version__
from distrf.forest.exports import description, inputs
from distrf.forest.exports.unpacking import Unpacked, baselines
from distrf.forest.forest import Forest
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels, Scale, TargetCodec

ML_DOMAIN = "ai.onnx.ml"
OPSETS = {"": 15, ML_DOMAIN: 3}  # the earliest that takes thresholds in float64
MOST_BYTES = 2**31 - 1  # of a protobuf message
_MODES = np.array([b"BRANCH_LEQ", b"LEAF"], object)


def to_onnx(forest: Forest, dtype: np.dtype[np.floating]) -> onnx.ModelProto:
    schema, targets = forest.schema, forest.schema.targets
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    model = helper.make_model(
        helper.make_graph([], "forest", [_port("X", dtype, schema.n_features)], []),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="distrf",
        producer_version=__version__,
    )
    helper.set_model_props(model, {description.KEY: json.dumps(description.describe(forest))})
    graph, width = model.graph, sum(targets.n_classes) or targets.n_outputs
    _add(graph, "TreeEnsembleRegressor", ["X"], "sums", domain=ML_DOMAIN, n_targets=width)
    if isinstance(targets, Scale):
        _add_means(graph, targets, forest.n_trees)
    else:
        _add_labels(graph, targets, forest.n_trees)
    thresholds = inputs.thresholds(schema, dtype)
    _fill_ensemble(graph.node[0], forest, thresholds, MOST_BYTES - model.ByteSize())
    return model


def _add_means(graph: Any, scale: Scale, n_trees: int) -> None:
    """Add the nodes that turn sums into predictions. Sums are float32, so y's scale comes last."""
    _add(graph, "Cast", ["sums"], "steps", to=TensorProto.DOUBLE)
    _add(graph, "Mul", ["steps", np.array(scale.step / n_trees)], "from_baseline")
    _add(graph, "Add", ["from_baseline", baselines(scale)], "means")
    columns = [scale.n_outputs] if scale.n_outputs > 1 else []
    _add(graph, "Reshape", ["means", np.array([0, *columns], np.int64)], "prediction")
    graph.output.append(_port("prediction", np.dtype(np.float64), *columns))


def _add_labels(graph: Any, labels: Labels, n_trees: int) -> None:
    first = 0
    for output, classes in enumerate(map(description.plain_labels, labels.classes)):
        suffix = f"_{output}" if labels.n_outputs > 1 else ""
        votes, best, label, shares = (
            name + suffix for name in ("votes", "best", "label", "probabilities")
        )
        start, stop, axis = np.array([[first], [first + len(classes)], [1]], np.int64)
        _add(graph, "Slice", ["sums", start, stop, axis], votes)
        _add(graph, "ArgMax", [votes], best, axis=1, keepdims=0)
        _add(graph, "Gather", [classes, best], label)
        _add(graph, "Div", [votes, np.array(n_trees, np.float32)], shares)
        graph.output.append(_port(label, classes.dtype))
        graph.output.append(_port(shares, np.dtype(np.float32), len(classes)))
        first += len(classes)


def _add(
    graph: Any, operator: str, operands: list[str | HostArray], result: str, **attributes: Any
) -> None:
    """Append one operator to the graph. An operand is an earlier result's name, or a constant."""
    names = []
    for place, operand in enumerate(operands):
        names.append(operand if isinstance(operand, str) else f"{result}_operand_{place}")
        if not isinstance(operand, str):
            graph.initializer.append(numpy_helper.from_array(operand, names[-1]))
    graph.node.append(helper.make_node(operator, names, [result], result, **attributes))


def _port(name: str, dtype: np.dtype[Any], *columns: int) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(dtype)
    return helper.make_tensor_value_info(name, element, ["rows", *columns])


def _fill_ensemble(node: Any, forest: Forest, thresholds: inputs.Thresholds, room: int) -> None:
    """Write the trees into the ensemble's attributes, or raise ValueError past `room` bytes.

    Protobuf reads messages laid end to end as one, and joins their lists. So each tree is encoded
    alone, which keeps memory low and tells the size as it grows.
    """
    encoded: dict[str, list[bytes]] = collections.defaultdict(list)
    for index, tree in enumerate(forest.trees):
        unpacked = Unpacked.of(tree, thresholds, inputs.missing_bins(forest.schema))
        for name, field in _fields(unpacked, index, forest.schema.targets):
            encoded[name].append(_as_attribute(name, field).SerializeToString())
            room -= len(encoded[name][-1])
        if room < 0:
            raise ValueError(
                f"An ONNX model holds at most 2 GiB, which is {index} of these {forest.n_trees} "
                "trees. Export to Treelite, or grow fewer or smaller trees."
            )
    for name in list(encoded):
        attribute = node.attribute.add()
        attribute.MergeFromString(b"".join(encoded.pop(name)))
        if attribute.type == AttributeProto.TENSOR:
            attribute.t.dims.append(len(attribute.t.double_data))


def _fields(tree: Unpacked, index: int, targets: TargetCodec) -> Iterator[tuple[str, HostArray]]:
    n_nodes = len(tree.is_leaf)
    yield "nodes_treeids", np.full(n_nodes, index)
    yield "nodes_nodeids", np.arange(n_nodes)
    yield "nodes_modes", _MODES[tree.is_leaf.astype(np.intp)]
    yield "nodes_featureids", tree.feature
    yield "nodes_values", tree.threshold
    yield "nodes_truenodeids", tree.left
    yield "nodes_falsenodeids", tree.left + ~tree.is_leaf
    yield "nodes_missing_value_tracks_true", tree.missing_left.astype(np.int64)

    values = tree.leaf_values(targets)
    if isinstance(targets, Scale):
        values = (values - baselines(targets)) / targets.step
    leaves, columns = np.nonzero(values if targets.n_classes else np.ones(values.shape, bool))
    yield "target_treeids", np.full(len(leaves), index)
    yield "target_nodeids", tree.leaves[leaves]
    yield "target_ids", columns
    yield "target_weights", values[leaves, columns].astype(tree.threshold.dtype)


def _as_attribute(name: str, field: HostArray) -> AttributeProto:
    """As `helper.make_attribute`, but without a look at every element in Python."""
    items = field.tolist()
    if field.dtype == object:
        return AttributeProto(name=name, type=AttributeProto.STRINGS, strings=items)
    if field.dtype.kind == "i":
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=items)
    if field.dtype == np.float32:
        return AttributeProto(name=name, type=AttributeProto.FLOATS, floats=items)
    tensor = TensorProto(data_type=TensorProto.DOUBLE, double_data=items)
    return AttributeProto(name=f"{name}_as_tensor", type=AttributeProto.TENSOR, t=tensor)
