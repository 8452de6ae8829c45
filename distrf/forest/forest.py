"""A fitted forest."""

from __future__ import annotations

import hashlib
import json
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distrf.errors import ModelFileError
from distrf.forest import encoding
from distrf.forest.trees import LEAF, Packed, Tree, leaf_sums, value_width
from distrf.lazy import cached_property
from distrf.table.arrays import HostArray
from distrf.table.schema import Schema
from distrf.table.targets import Scale


@dataclass(frozen=True)
class Origin:
    """How a forest was grown, as far as adding trees or explaining them depends on it."""

    seed: int
    criterion: str
    bootstrap: bool
    checksum: str  # of the binned table; empty once its trees differ in origin
    directions: tuple[int, ...] = ()  # of `monotonic_cst`, by column; empty if all are 0


class Forest:
    """Trees, and the schema that turns raw rows into what they read.

    `n_trees`, `n_nodes` and `fingerprint()` are public; the rest may change.
    """

    def __init__(self, schema: Schema, trees: Sequence[Tree], origin: Origin) -> None:
        self.schema = schema
        self.trees = list(trees)
        self.origin = origin
        self.token = uuid.uuid4().hex  # names this forest in caches and task graphs

    @property
    def n_trees(self) -> int:
        return len(self.trees)

    @property
    def n_nodes(self) -> int:
        return sum(len(tree.nodes) for tree in self.trees)

    @property
    def width(self) -> int:
        return value_width(self.schema.targets.n_classes, self.schema.targets.n_outputs)

    @cached_property
    def packed(self) -> Packed:
        """The trees end to end. Until this is needed they stay in the buffers they arrived in."""
        packed = Packed.of(self.trees)
        self.trees = packed.trees()
        return packed

    @cached_property
    def mean_sums(self) -> HostArray:
        """(1, width or 1): the sum over the trees of their leaves' weighted means."""
        total = np.zeros((1, max(1, self.width)))
        for tree in self.trees:
            leaves = tree.nodes[:, 1] >= LEAF
            weights = tree.nodes[leaves, 0].astype(np.float64)
            total += weights @ leaf_sums(tree, leaves) / weights.sum()
        return total

    def fingerprint(self) -> str:
        """A hash of the bin edges, the levels, the views, the target's scale and every tree."""
        targets = self.schema.targets
        header = [
            [column.levels for column in self.schema.layout.columns],
            [targets.offsets, targets.exponent]
            if isinstance(targets, Scale)
            else targets.n_classes,
            [len(tree.nodes) for tree in self.trees],
        ]
        digest = hashlib.sha256(json.dumps(header).encode())
        for run in self.schema.bins.in_runs():
            digest.update(run.edges.data)
        if views := self.schema.views:
            digest.update(json.dumps(views.outline()).encode())
            for array in views.arrays():
                digest.update(array.data)
        for tree in self.trees:
            digest.update(tree.nodes.data)
            digest.update(tree.values.data)
        return digest.hexdigest()

    def rescaled(self, scale: Scale) -> Forest:
        """Return this regression forest with its leaves in the units of a wider scale."""
        old = self.schema.targets
        assert isinstance(old, Scale)

        def convert(values: HostArray) -> HostArray:
            return scale.encode(list(old.decode(values, 1).T)).astype(np.uint32)

        trees = []
        for tree in self.trees:
            if self.width:
                trees.append(tree._replace(values=convert(tree.values)))
                continue
            nodes, kept = tree.nodes.copy(), tree.leaf_targets
            leaves = nodes[:, 1] >= LEAF
            nodes[leaves, 1:] = convert(nodes[leaves, 1:] - LEAF) + LEAF
            if kept is not None:
                steps = np.hstack([convert(kept.steps[:, :1]), kept.steps[:, 1:]])
                kept = kept._replace(steps=steps)
            trees.append(tree._replace(nodes=nodes, leaf_targets=kept))
        return Forest(replace(self.schema, targets=scale), trees, self.origin)

    def encode(self) -> tuple[dict[str, Any], dict[str, HostArray]]:
        """Return the document and the arrays of the current format. Labels are not yet JSON."""
        document, arrays = encoding.encode_schema(self.schema)
        origin = {name: own for name, own in vars(self.origin).items() if own != ()}
        document |= {"format_version": encoding.FORMAT_VERSION, "origin": origin}
        return document, arrays | vars(self.packed)

    @classmethod
    def decode(cls, document: dict[str, Any], arrays: dict[str, HostArray]) -> Forest:
        packed = encoding.decode_trees(arrays)
        schema = encoding.decode_schema(document, arrays)
        origin = Origin(**document["origin"])
        forest = cls(schema, packed.trees(), replace(origin, directions=tuple(origin.directions)))
        forest.packed = packed
        return forest

    @classmethod
    def unpickle(cls, document: dict[str, Any], arrays: dict[str, HostArray]) -> Forest:
        """The first release lacks this name, and so cannot misread a later format."""
        if (version := document["format_version"]) > encoding.FORMAT_VERSION:
            raise ModelFileError(f"This pickle has format version {version}. Upgrade distrf.")
        return cls.decode(document, arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickles hold the file's encoding, and so stay readable as these classes change.
        return Forest.unpickle, self.encode(), {"token": self.token}

    def __repr__(self) -> str:
        return f"Forest(n_trees={self.n_trees}, n_nodes={self.n_nodes})"
