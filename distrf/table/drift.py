"""How rows differ from those that a model was trained on."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from distrf.table.adapters import Features
from distrf.table.arrays import HostArray, namespace, to_host
from distrf.table.frame import Frame
from distrf.table.layout import Layout, column_cells

if TYPE_CHECKING:
    from distrf.table.schema import Schema

LEAST_RISE = 0.05  # in a column's share of missing values
FEWEST_MISSING = 5  # so that a handful of rows raises no alarm


@dataclass(frozen=True)
class Drift:
    """Counts by feature."""

    n_rows: int
    missing: HostArray
    unseen: HostArray
    examples: dict[int, str]  # an unseen level

    @classmethod
    def of(cls, features: Features, layout: Layout) -> Drift:
        """Count converted features."""
        unseen = np.zeros(features.shape[1], np.int64)
        examples: dict[int, str] = {}
        for at, column in enumerate(layout.columns):
            if (column.levels is None and not column.spelt) or column.kind == "empty":
                continue
            cells = column_cells(features, at)
            is_unseen = np.isnan(column.encode(cells, layout.label(at)))
            unseen[at] = np.count_nonzero(is_unseen) - cells.count_missing()
            if unseen[at]:
                new = cells.take(np.flatnonzero(is_unseen)).as_coded()
                commonest = np.bincount(new.values[new.values >= 0]).argmax()
                examples[at] = str(new.levels()[commonest])
        return cls(features.shape[0], count_missing(features), unseen, examples)


def count_missing(features: Features) -> HostArray:
    """Count each column's missing values, in converted features."""
    data: Any = features.data if isinstance(features, Frame) else features
    if isinstance(data, tuple):
        return np.array([column.count_missing() for column in data])
    if scipy.sparse.issparse(data):
        return np.bincount(data.indices[np.isnan(data.data)], minlength=data.shape[1])
    return to_host(namespace(data).isnan(data).sum(axis=0))


def warn_of(drifts: Sequence[Drift], schema: Schema) -> None:
    if not (n_rows := sum(drift.n_rows for drift in drifts)):
        return
    missing = np.sum([drift.missing for drift in drifts], axis=0)
    unseen = np.sum([drift.unseen for drift in drifts], axis=0)
    examples = {at: level for drift in reversed(drifts) for at, level in drift.examples.items()}
    placed = {at for view in schema.views.added for at in view.group}
    for at in sorted(examples):
        but = ", except in its added views" if at in placed else ""
        warnings.warn(
            f"Column {schema.layout.label(at)} has levels that training did not see, such as "
            f"{examples[at]!r}, in {unseen[at]:,} of {n_rows:,} rows. They count as missing{but}.",
            stacklevel=2,
        )
    for at, then in enumerate(schema.missing_shares or ()):
        now = missing[at] / n_rows
        has_doubled = now >= 2 * then or 1 - then >= 2 * (1 - now)
        if has_doubled and now - then >= LEAST_RISE and missing[at] >= FEWEST_MISSING:
            warnings.warn(
                f"Column {schema.layout.label(at)} is missing in {now:.0%} of the rows, and was in "
                f"{then:.0%} in training.",
                stacklevel=2,
            )
