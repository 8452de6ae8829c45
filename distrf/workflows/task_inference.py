"""Whether a target asks for classification or regression."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from distrf.files.column_requests import ColumnRequest, kind_of
from distrf.files.dataset import FilePartition
from distrf.table.converting import cells_of
from distrf.training.mapping import Mapper
from distrf.workflows.labelled_rows import LabelledRows
from distrf.workflows.specs import Task


def infer_task(rows: LabelledRows, mapper: Mapper) -> Task:
    found = {_infer(request, rows, mapper) for request in rows.roles.targets}
    if len(found) > 1:
        raise ValueError("Some targets look like classes and some like amounts; pass --task.")
    return found.pop()


def _infer(target: ColumnRequest, rows: LabelledRows, mapper: Mapper) -> Task:
    arrow = rows.selection.types[target]
    if kind_of(arrow) in ("date", "duration"):
        raise ValueError(f"The target {target.name!r} holds dates or times; convert it to numbers.")
    if kind_of(arrow) != "number" or pa.types.is_boolean(arrow) or pa.types.is_dictionary(arrow):
        return "classification"
    if pa.types.is_decimal(arrow) and arrow.scale > 0:
        return "regression"
    are_flags = True
    for are_whole, own_are_flags in mapper.stream("task", _look, rows.selection.partitions, target):
        if not are_whole:
            return "regression"
        are_flags &= own_are_flags
    if are_flags or target.role == "category":
        return "classification"
    raise ValueError(
        f"The target {target.name!r} holds whole numbers, which could be classes or amounts. "
        "Say which with --task classification or --task regression."
    )


def _look(partition: FilePartition, target: ColumnRequest) -> tuple[bool, bool]:
    """Return whether all values are whole, and whether all are 0 or 1."""
    values = cells_of(partition.read([target]).column(0), repr(target.name)).numbers()
    values = values[~np.isnan(values)] if values.dtype.kind == "f" else values
    return bool((values == np.rint(values)).all()), bool(((values == 0) | (values == 1)).all())
