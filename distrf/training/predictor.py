"""Predictions for rows in memory: bin them, route them, and decode the leaves' sums."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from distrf.engines import devices
from distrf.engines.engine import Engine
from distrf.engines.opening import open_engine
from distrf.forest.forest import Forest
from distrf.host import on_worker
from distrf.table.adapters import Features, row_blocks
from distrf.table.arrays import Array, HostArray, namespace, on_device, to_host
from distrf.table.binned import Table
from distrf.table.schema import Schema
from distrf.table.sparse import SparseBins, sparse_bytes
from distrf.table.targets import SHARE_ONE, Labels, Scale
from distrf.table.weights import Sampling
from distrf.training.passes import assign_bins, is_kept_sparse
from distrf.training.settings import Resources

GPU_VISITS = 1 << 20  # rows times trees from which host rows are worth sending to a GPU
SHAP_VISITS = 64  # so a few hundred rows are explained on a GPU
BLOCK_CELLS = 1 << 28  # bytes of bins and of sums that are held at once


@dataclass(frozen=True)
class ResultShape:
    """What a method gives for each row: one value or, with `labels`, a value for each of them."""

    dtype: np.dtype[Any]
    labels: Sequence[Any] | None = None


@dataclass(frozen=True, eq=False)
class Predictor:
    """Results are CuPy arrays for CuPy rows, and otherwise NumPy's. Devices agree to the bit."""

    forest: Forest
    resources: Resources

    def probabilities(self, features: Features, output: int, log: bool) -> Array:
        labels = self.forest.schema.targets
        assert isinstance(labels, Labels)

        def decode(engine: Engine, bins: Array) -> Array:
            return labels.decode(*engine.leaf_sums(bins, self.forest))[output]

        shares = self._by_block(features, decode)
        with np.errstate(divide="ignore"):
            return namespace(shares).log(shares) if log else shares

    def predictions(self, features: Features) -> Array:
        """Return (n_rows,) labels or means; with several outputs, (n_rows, n_outputs)."""
        targets = self.forest.schema.targets

        def decode(engine: Engine, bins: Array) -> Array:
            return targets.decode(*engine.leaf_sums(bins, self.forest))

        if isinstance(targets, Labels):
            found = as_labels(self.likeliest(features), targets)
        else:
            found = self._by_block(features, decode)
        return found[:, 0] if targets.n_outputs == 1 else found

    def likeliest(self, features: Features) -> Array:
        """Return (n_rows, n_outputs) indexes into the classes."""
        return self._by_block(features, lambda *block: self._classify(*block)[0])

    def classify(self, features: Features) -> Array:
        """Return the columns of `likeliest`, as floats, and then each output's probabilities."""

        def join(engine: Engine, bins: Array) -> Array:
            likeliest, shares = self._classify(engine, bins)
            return namespace(likeliest).concatenate([likeliest.astype(np.float64), *shares], axis=1)

        return self._by_block(features, join)

    def _classify(self, engine: Engine, bins: Array) -> tuple[Array, list[Array]]:
        labels = self.forest.schema.targets
        assert isinstance(labels, Labels)
        shares = labels.decode(*engine.leaf_sums(bins, self.forest))
        return namespace(shares[0]).stack([own.argmax(axis=1) for own in shares], axis=1), shares

    def leaves(self, features: Features) -> Array:
        return self._by_block(
            features, lambda engine, bins: engine.leaves(bins, self.forest), 4 * self.forest.n_trees
        )

    def sums(self, features: Features) -> Array:
        """Add up the leaves that each row meets, for the schema's targets to decode."""
        return self._by_block(features, self._add_leaves)

    def sums_of_bins(self, bins: HostArray | SparseBins) -> HostArray:
        """As `sums`, for rows that the forest's schema has binned already."""

        def adopt(engine: Engine, block: HostArray | SparseBins, schema: Schema) -> Array:
            if isinstance(block, SparseBins):
                return block
            piece = Table(block, np.zeros((len(block), 1), np.int32), None)
            return engine.load([piece], schema.bins, Sampling()).bins

        return self._by_block(bins, self._add_leaves, to_bins=adopt)

    def _add_leaves(self, engine: Engine, bins: Array) -> Array:
        return engine.leaf_sums(bins, self.forest)[0]

    def quantiles(self, features: Features, levels: HostArray) -> Array:
        scale = self.forest.schema.targets
        assert isinstance(scale, Scale)

        def find(engine: Engine, bins: Array) -> Array:
            return scale.decode(engine.quantiles(bins, self.forest, levels), 1)

        return self._by_block(features, find, 4 * self.forest.n_trees)

    def shap_values(self, features: Features) -> Array:
        """Return (n_rows, n_columns + 1, n_values), with the base value after the columns.

        The values are the outputs' means, or every output's classes side by side.
        """
        forest, schema = self.forest, self.forest.schema
        targets, n_columns = schema.targets, len(schema.layout.columns)
        is_labels = isinstance(targets, Labels)
        base = np.concatenate(targets.decode(forest.mean_sums, forest.n_trees), axis=None)
        unit = (targets.step if isinstance(targets, Scale) else 1 / SHARE_ONE) / forest.n_trees

        def decode(engine: Engine, bins: Array) -> Array:
            credits = engine.explain(bins, forest).T * unit
            xp = namespace(credits)
            for player, pair in enumerate(schema.views.pairs, n_columns):
                for column in pair:
                    credits[:, column] += credits[:, player] / len(pair)
            found = xp.empty((len(bins), n_columns + 1, len(base)))
            found[:, :-1], found[:, -1] = credits[:, :n_columns], xp.asarray(base)
            if is_labels and not forest.width:  # leaves hold the second class's share
                found[:, :-1, 0] *= -1
            return found

        more_bytes = 3 * 8 * len(base) * (schema.n_players + 1)
        return self._by_block(features, decode, more_bytes, SHAP_VISITS)

    def explanations(self, features: Features, values: slice) -> Array:
        """Return some of `shap_values`, flattened to a row for each row."""
        found = self.shap_values(features)[:, :, values]
        return found.reshape(len(found), found.shape[1] * found.shape[2])

    def importances(self) -> HostArray:
        """Each column's share of the fall in impurity, as a mean over the trees."""
        with open_engine(replace(self.resources, device="cpu").handle()) as engine:
            total = self.forest.schema.views.by_column(engine.importances(self.forest).sum(axis=0))
        return total / (total.sum() or 1.0)

    def _by_block(
        self,
        features: Features,
        compute: Callable[[Engine, Array], Array],
        more_bytes: int = 0,  # that `compute` holds for each row
        visits: int = 1,  # that a row in a tree costs
        to_bins: Callable[[Engine, Features, Schema], Array] = assign_bins,
    ) -> Array:
        resources, results = replace(self.resources, device=self._device(features, visits)), []
        with open_engine(resources.handle(on_worker())) as engine:
            deliver = namespace(features).asarray if on_device(features) else engine.export
            row_bytes = self._bin_bytes(features) + 16 * self.forest.width + 48 + more_bytes
            for block in row_blocks(features, max(1, BLOCK_CELLS // row_bytes)):
                results.append(deliver(compute(engine, to_bins(engine, block, self.forest.schema))))
        return results[0] if len(results) == 1 else namespace(features).concatenate(results)

    def _bin_bytes(self, features: Features) -> int:
        """Return what a row's bins take, on average."""
        schema, n_rows = self.forest.schema, max(1, features.shape[0])
        if isinstance(features, SparseBins):
            return features.nbytes // n_rows
        if is_kept_sparse(features, schema):
            return sparse_bytes(n_rows, features.nnz) // n_rows
        return schema.n_features

    def _device(self, features: Features, visits: int) -> str:
        """A model fitted with device="cuda" must still predict on a host that has no GPU."""
        worth_it = (
            on_device(features) or visits * features.shape[0] * self.forest.n_trees >= GPU_VISITS
        )
        usable = self.resources.device != "cpu" and worth_it and devices.gpu_problem() is None
        return "cuda" if usable else "cpu"


Method: TypeAlias = Callable[[Predictor, Features], Array]


def as_labels(indexes: Array, labels: Labels) -> Array:
    """Labels that are not numbers cannot live on a GPU, and come back on the host."""
    if labels.dtype.kind not in "biuf":
        indexes = to_host(indexes)
    xp = namespace(indexes)
    found = xp.empty(indexes.shape, labels.dtype)
    for output, classes in enumerate(labels.classes):
        found[:, output] = xp.asarray(classes)[indexes[:, output]]
    return found
