"""`--explain`: each row's strongest reasons, as columns."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distrf.table.adapters import Features, row_blocks
from distrf.table.arrays import HostArray
from distrf.table.targets import Labels
from distrf.training.predictor import Predictor

BLOCK_CELLS = 1 << 24  # of SHAP values that are held at once
_PARTS = {"column": pa.string(), "value": pa.string(), "contribution": pa.float64()}


def fields(tag: str, n_reasons: int) -> list[tuple[str, pa.DataType]]:
    ranks = range(1, n_reasons + 1)
    return [(f"reason{tag}_{rank}_{part}", kind) for rank in ranks for part, kind in _PARTS.items()]


def contributions(predictor: Predictor, features: Features) -> HostArray:
    """Return (n_outputs, n_rows, n_columns): to each mean, or to the predicted class's share."""
    schema = predictor.forest.schema
    targets, n_columns = schema.targets, len(schema.layout.columns)
    block_rows, parts = max(1, BLOCK_CELLS // n_columns // max(1, predictor.forest.width)), []
    for block in row_blocks(features, block_rows):
        found = predictor.shap_values(block)[:, :-1]
        if isinstance(targets, Labels):
            chosen = predictor.likeliest(block) + np.cumsum([0, *targets.n_classes[:-1]])
            found = np.take_along_axis(found, chosen[:, None], axis=2)
        parts.append(found)
    return np.concatenate(parts).transpose(2, 0, 1)


def strongest(found: HostArray, cells: pa.Table, n_reasons: int) -> list[pa.Array]:
    """Return the columns of `fields`, from one output's contributions and the rows' own cells."""
    names, columns = pa.array(cells.column_names, pa.string()), []
    for chosen in np.argsort(-np.abs(found), axis=1, kind="stable").T[:n_reasons]:
        texts = np.empty(len(chosen), object)
        for column in np.unique(chosen).tolist():
            rows = np.flatnonzero(chosen == column)
            texts[rows] = _as_text(cells.column(column).take(rows))
        amounts = found[np.arange(len(found)), chosen]
        columns += [names.take(chosen), pa.array(texts, pa.string()), pa.array(amounts)]
    return columns


def _as_text(cells: pa.ChunkedArray) -> list[str | None]:
    if pa.types.is_floating(cells.type):  # Python would spell out a float32's rounding
        return pc.if_else(pc.is_nan(cells), None, cells.cast(pa.string())).to_pylist()
    values = (own.decode() if isinstance(own, bytes) else own for own in cells.to_pylist())
    return [None if own is None else str(own) for own in values]
