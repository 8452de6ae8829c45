"""How rows differ from those that a model was trained on."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse

from distrf.table.adapters import Features
from distrf.table.arrays import HostArray, to_host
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
    def of(cls, features: Features, schema: Schema) -> Drift:
        if scipy.sparse.issparse(features):
            features = pd.DataFrame.sparse.from_spmatrix(features)
        features = pd.DataFrame(to_host(features))
        unseen = np.zeros(features.shape[1], np.int64)
        examples: dict[int, str] = {}
        for at, column in enumerate(schema.layout.columns):
            if column.levels is not None:
                counts = features.iloc[:, at].value_counts()
                codes = column.encode(counts.index.to_series(), schema.layout.label(at))
                new = counts[np.isnan(codes) & (counts.to_numpy() > 0)]
                unseen[at] = new.sum()
                if len(new):
                    examples[at] = str(new.index[0])
        return cls(len(features), features.isna().sum().to_numpy(), unseen, examples)


def warn_of(drifts: Sequence[Drift], schema: Schema) -> None:
    if not (n_rows := sum(drift.n_rows for drift in drifts)):
        return
    missing = np.sum([drift.missing for drift in drifts], axis=0)
    unseen = np.sum([drift.unseen for drift in drifts], axis=0)
    examples = {at: level for drift in reversed(drifts) for at, level in drift.examples.items()}
    for at in sorted(examples):
        warnings.warn(
            f"Column {schema.layout.label(at)} has levels that training did not see, such as "
            f"{examples[at]!r}, in {unseen[at]:,} of {n_rows:,} rows. They count as missing.",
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
