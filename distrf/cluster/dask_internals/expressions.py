"""A `map_partitions` that reads its frame's files in bundles, inside the tasks that use them."""

from __future__ import annotations

import operator
import uuid
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import dask.dataframe as dd
from dask._task_spec import Task, TaskRef
from dask.dataframe.dask_expr import _expr
from dask.dataframe.dask_expr.io import FromMap, FusedIO, ReadParquet
from dask.dataframe.dask_expr.io.io import FromMapProjectable

from distrf.cluster.dask_internals.subgraphs import MOST_OWN_TASKS, Graph, Subgraph

# Steps that give the same rows however often they are taken.
_REPEATABLE = (
    *(ReadParquet, FusedIO, _expr.Projection, _expr.Drop, _expr.Filter),
    *(_expr.Binop, _expr.AsType, _expr.ArrowStringConversion),
)


def only_reads_files(frame: dd.DataFrame) -> bool:
    """Whether a frame is files, perhaps with rows and columns chosen in a few steps."""
    steps = list(frame.expr.walk())
    return len(steps) <= MOST_OWN_TASKS // 4 and all(
        isinstance(own, _REPEATABLE)
        or (isinstance(own, FromMap | FromMapProjectable) and hasattr(own.func, "reads_files"))
        for own in steps
    )


@dataclass(frozen=True, eq=False)
class Bundling:
    """`function(subgraphs, argument)` returns a result for each partition of a bundle."""

    function: Callable[[Sequence[Subgraph], Any], list[Any]]
    deal: Callable[[int], list[range]]  # so many partitions into bundles
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token


def in_bundles(mapped: Any, bundling: Bundling) -> Any:
    """Rebuild what `frame.map_partitions(function, delayed)` gave, so that it runs in bundles.

    To Dask it stays a map, so it still lines up with the frame's other columns.
    """
    return dd.dask_expr.new_collection(_MapInBundles(*mapped.expr.operands, bundling))


class _MapInBundles(_expr.MapPartitions):
    def _lower(self) -> Any:
        frame, argument = self.args
        return _Bundles(_Opaque((frame, self)), argument)


@dataclass(frozen=True)
class _Opaque:
    """Keeps expressions out of the optimizer's sight."""

    expressions: tuple[Any, Any]

    def __dask_tokenize__(self) -> str:
        return self.expressions[1]._name


class _Bundles(_expr.Expr):
    _parameters = ["hidden", "argument"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.hidden.expressions[1]._meta

    def _divisions(self) -> Any:
        return self.hidden.expressions[1].divisions

    def _layer(self) -> dict[Hashable, Any]:
        frame, mapped = self.hidden.expressions
        bundling, frame = mapped.operands[-1], frame.lower_completely()
        outputs = [[key] for key in frame.__dask_keys__()]
        subgraphs, _ = Graph([frame.__dask_graph__()]).split(outputs)
        layer, argument = {}, TaskRef(self.argument.__dask_keys__()[0])
        for at, own in enumerate(bundling.deal(len(subgraphs))):
            key: Hashable = f"distrf-predict-{self.deterministic_token}", at
            layer[key] = Task(key, bundling.function, subgraphs[own.start : own.stop], argument)
            for place, index in enumerate(own):
                layer[self._name, index] = Task(
                    (self._name, index), operator.getitem, TaskRef(key), place
                )
        return layer
