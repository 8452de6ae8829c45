"""Whether a target asks for classification or regression."""

from __future__ import annotations

from enum import StrEnum

import numpy as np
import pyarrow as pa

from distrf.cli.examples import Examples
from distrf.cli.reading.dataset import Part, as_frame
from distrf.cli.reading.wants import Want, kind_of
from distrf.cluster.mapping import Mapper


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"


def infer_task(examples: Examples, mapper: Mapper) -> Task:
    found = {_infer(want, examples, mapper) for want in examples.roles.targets}
    if len(found) > 1:
        raise ValueError("Some targets look like classes and some like amounts; pass --task.")
    return found.pop()


def _infer(target: Want, examples: Examples, mapper: Mapper) -> Task:
    arrow = examples.selection.types[target]
    if kind_of(arrow) in ("date", "duration"):
        raise ValueError(f"The target {target.name!r} holds dates or times; convert it to numbers.")
    if kind_of(arrow) != "number" or pa.types.is_boolean(arrow) or pa.types.is_dictionary(arrow):
        return Task.CLASSIFICATION
    if pa.types.is_decimal(arrow) and arrow.scale > 0:
        return Task.REGRESSION
    are_flags = True
    for are_whole, own_are_flags in mapper.stream("task", _look, examples.selection.parts, target):
        if not are_whole:
            return Task.REGRESSION
        are_flags &= own_are_flags
    if are_flags or target.role == "category":
        return Task.CLASSIFICATION
    raise ValueError(
        f"The target {target.name!r} holds whole numbers, which could be classes or amounts. "
        "Say which with --task classification or --task regression."
    )


def _look(part: Part, target: Want) -> tuple[bool, bool]:
    """Return whether all values are whole, and whether all are 0 or 1."""
    values = as_frame(part.read([target])).iloc[:, 0].dropna().to_numpy(np.float64)
    return bool((values == np.rint(values)).all()), bool(np.isin(values, (0, 1)).all())
