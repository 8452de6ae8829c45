"""Check a loaded forest, so that no kernel reads outside its arrays or loops for ever."""

from __future__ import annotations

from typing import get_args

import numpy as np

from distrf.forest.forest import Forest
from distrf.forest.threads import for_each_tree
from distrf.forest.trees import FEATURE_SHIFT, LEAF, MIXED, Tree
from distrf.table.arrays import HostArray
from distrf.table.bins import MAX_BINS, MISSING_BIN
from distrf.table.cells import Kind
from distrf.table.schema import Schema
from distrf.table.targets import Labels
from distrf.table.views.view import Kind as ViewKind


def validate(forest: Forest) -> None:
    """Raise ValueError, naming the fault."""
    packed, schema = forest.packed, forest.schema
    n_features, counts = schema.n_features, schema.bins.counts
    _validate_schema(schema)
    _require(counts.shape == (n_features,), "the bins do not match the columns")
    _validate_views(schema)
    _require(forest.n_trees > 0, "it has no trees")
    _require(
        packed.redraws.dtype == np.int64 and packed.redraws.ndim == 1,
        "the redraws have the wrong type",
    )
    for array, starts, width in (
        (packed.nodes, packed.node_starts, 2),
        (packed.values, packed.value_starts, forest.width),
        (packed.steps, packed.step_starts, 2),
    ):
        _require(array.dtype == np.uint32 and array.shape[1:] == (width,), "an array is misshapen")
        _require(starts.dtype == np.int64, "offsets have the wrong type")
        _require(_are_starts(starts, forest.n_trees, len(array)), "offsets do not fit their array")

    def validate_tree(index: int) -> None:
        tree = forest.trees[index]
        is_leaf = tree.nodes[:, 1] >= LEAF
        _validate_splits(tree, np.flatnonzero(~is_leaf), n_features, f"tree {index}")
        _validate_leaves(tree, np.flatnonzero(is_leaf), forest, f"tree {index}")

    for_each_tree(validate_tree, forest.trees)


def _validate_schema(schema: Schema) -> None:
    layout, targets = schema.layout, schema.targets
    _require(len(layout.columns) > 0 and targets.n_outputs > 0, "it has no columns or no outputs")
    names = layout.names or [""] * len(layout.columns)
    _require([*map(type, names)] == [str] * len(layout.columns), "the names do not fit the columns")
    for column in {id(column): column for column in layout.columns}.values():  # most are one object
        plain_levels = all(isinstance(level, str | int | float) for level in column.levels or ())
        has_levels = column.kind != "text" or column.levels is not None
        _require(column.kind in get_args(Kind) and plain_levels and has_levels, "a column is bad")
    for notes, kind, length in (
        (schema.missing_shares, float, len(layout.columns)),
        (schema.target_names, str, targets.n_outputs),
    ):
        _require(notes is None or [*map(type, notes)] == [kind] * length, "a note is bad")
    if isinstance(targets, Labels):
        _require(min(targets.n_classes) > 0, "an output has no classes")
        return
    bounds = (*targets.lows, *targets.highs)
    _require([*map(type, bounds)] == [float] * 2 * targets.n_outputs, "the scale has bad bounds")
    _require(type(targets.exponent) is int and -1071 < targets.exponent < 1024, "the scale is bad")


def _validate_views(schema: Schema) -> None:
    views, columns = schema.views, schema.layout.columns
    _require(type(schema.forest_version) is int and schema.forest_version > 0, "its version is bad")
    _require(type(views.n_bins) is int and 2 <= views.n_bins <= MAX_BINS, "its n_bins is bad")
    _require(all(len(view.group) == 1 for view in views.own), "a view is misplaced")
    by_feature = views.by_feature(len(columns))
    _require(len(by_feature) == len(views.own) + len(views.added), "a column has two own views")
    for feature, view in by_feature.items():
        is_placed = all(type(at) is int and at >= 0 and columns[at].levels for at in view.group)
        is_known = view.kind in get_args(ViewKind) and len(view.group) <= 1 + (view.kind != "name")
        _require(is_placed and is_known and view.bins.dtype == np.uint8, "a view is bad")
        has_bins = (view.bins < schema.bins.counts[feature]) | (view.bins == MISSING_BIN)
        _require(has_bins.all(), "a view has a bin that its feature lacks")
    for keys in views.pairs.values():
        is_ascending = len(keys) and keys[0] >= 0 and (keys[1:] > keys[:-1]).all()
        _require(keys.dtype == np.int64 and is_ascending, "a pair's keys are out of order")


def _validate_splits(tree: Tree, splits: HostArray, n_features: int, name: str) -> None:
    tests, children = np.ascontiguousarray(tree.nodes.take(splits, axis=0).T)
    _require(len(tree.nodes) == 2 * len(splits) + 1, f"{name} has the wrong number of nodes")
    are_inside = children.max(initial=0) < len(tree.nodes) and (children & 1).all()
    _require(are_inside, f"{name} has a bad child index")
    # Pair 0 is the root, and pair k is nodes 2k - 1 and 2k. There is a split for each other pair,
    # so if all have a parent they have one each, and a walk from the root ends.
    parents = np.full(len(splits) + 1, -1, np.intp)
    parents[0], parents[children.astype(np.intp) + 1 >> 1] = 0, splits + 1 >> 1
    _require(parents.min() == 0, f"{name} has a bad child index")
    _require(_all_reach_root(parents), f"{name} has a cycle of nodes that its root cannot reach")
    _require((tests >> FEATURE_SHIFT < n_features).all(), f"{name} reads an unknown feature")
    _require((tests & 0xFF < MISSING_BIN).all(), f"{name} has a bad cut")


def _all_reach_root(ancestors: HostArray) -> bool:
    """Follow every pair's parents upwards, twice as far in each round."""
    for _ in range(len(ancestors).bit_length()):
        if not ancestors.max():
            break
        ancestors = ancestors.take(ancestors)
    return not ancestors.max()


def _validate_leaves(tree: Tree, leaves: HostArray, forest: Forest, name: str) -> None:
    weights, links = tree.nodes.take(leaves, axis=0).T
    _require(weights.all(), f"{name} has a leaf of no weight")
    if forest.width:
        payloads = links - LEAF
        is_row = (payloads >= MIXED) & (payloads - MIXED < len(tree.values))
        is_class = payloads < min(forest.width, MIXED)
        _require((is_row | is_class).all(), f"{name} has a leaf that points nowhere")
    _require(bool(tree.leaf_targets) == bool(len(forest.packed.steps)), f"{name} lacks targets")
    if tree.leaf_targets:
        starts, steps = tree.leaf_targets
        fitting = starts.dtype == np.uint32 and _are_starts(starts, len(tree.nodes), len(steps))
        _require(fitting and np.diff(starts)[leaves].all(), f"{name} has bad leaf targets")
        rising = np.append(True, (steps[1:, 0] > steps[:-1, 0]) & (steps[1:, 1] > steps[:-1, 1]))
        rising[starts[leaves]] = True
        _require(rising.all() and steps[:, 1].all(), f"{name} has leaf targets out of order")


def _are_starts(starts: HostArray, n_parts: int, total: int) -> bool:
    if starts.shape != (n_parts + 1,):
        return False
    return bool(starts[0] == 0 and starts[-1] == total and (starts[1:] >= starts[:-1]).all())


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise ValueError(fault)
