"""A partition: some rows of X, y and the weights."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from distrf.lazy import cached_property
from distrf.table.adapters import Features, as_features, as_targets, as_weights, rows_of
from distrf.table.arrays import Array, Each, HostArray, in_turn, namespace, on_device, to_host
from distrf.table.checksum import content_checksum
from distrf.table.coded_labels import target_column
from distrf.table.frame import converted

TAKEN_CELLS = 1 << 18  # that one thread copies at a time


@dataclass(frozen=True, eq=False)
class Partition:
    """Its parts are in the user's containers until it is `converted`, as every step needs it."""

    features: Features
    targets: tuple[Any, ...]  # a column for each output
    weights: HostArray | None

    @property
    def n_rows(self) -> int:
        return int(self.features.shape[0])

    @cached_property
    def nbytes(self) -> int:
        features = self.features
        sparse = scipy.sparse.issparse(features)
        parts = [features.data, features.indices, features.indptr] if sparse else [features]
        return sum(own.nbytes for own in (*parts, *self.targets, self.weights) if own is not None)

    @property
    def is_on_device(self) -> bool:
        return any(map(on_device, (self.features, *self.targets)))

    @cached_property
    def checksum(self) -> int:
        return content_checksum(self.features, self.targets, self.weights)

    def converted(self, each: Each = in_turn) -> Partition:
        targets = tuple(target_column(column) for column in self.targets)
        return Partition(converted(self.features, each), targets, self.weights)

    def run(self, rows: slice) -> Partition:
        """Return a view of some rows."""
        targets = tuple(rows_of(column, rows) for column in self.targets)
        weights = None if self.weights is None else self.weights[rows]
        return Partition(rows_of(self.features, rows), targets, weights)

    def take(self, rows: Array, each: Each) -> Partition:
        """Copy some rows. Targets come to the host; features stay where they are."""
        device_rows = functools.cache(lambda xp: xp.asarray(rows))
        host_rows = functools.cache(lambda: to_host(rows))

        def taken(data: Any) -> Any:
            if on_device(data):
                return data[device_rows(namespace(data))]
            listed = host_rows()
            if not isinstance(data, np.ndarray):
                return data[listed]
            copy = np.empty((len(rows), *data.shape[1:]), data.dtype)
            step = max(1, TAKEN_CELLS // math.prod(data.shape[1:]))

            def fill(start: int) -> None:
                copy[start : start + step] = data[listed[start : start + step]]

            each(fill, range(0, len(rows), step))
            return copy

        targets = tuple(to_host(taken(column)) for column in self.targets)
        weights = None if self.weights is None else taken(self.weights)
        return Partition(taken(self.features), targets, weights)


def as_partition(X: object, y: object, sample_weight: object = None) -> Partition:
    features, targets = as_features(X), as_targets(y)
    n_rows = features.shape[0]
    if len(targets[0]) != n_rows:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: {n_rows} and {len(targets[0])} rows."
        )
    return Partition(features, targets, as_weights(sample_weight, n_rows))
