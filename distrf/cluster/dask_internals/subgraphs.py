"""Cut a Dask graph into each partition's own tasks, and run those without a scheduler."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dask._task_spec import DataNode, convert_legacy_graph, execute_graph
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph

MOST_OWN_TASKS = 200  # a partition with more is a job for the whole cluster, such as a reduction
BINDING_ANNOTATIONS = {"workers", "resources", "retries", "executor"}


@dataclass(frozen=True, eq=False)
class Subgraph:
    """Tasks that this process runs by itself, given the results that they `need`."""

    tasks: dict[Hashable, Any]
    outputs: tuple[Hashable, ...]
    needs: tuple[Hashable, ...]

    def run(self, inputs: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Return the outputs' results, by key."""
        known = {key: inputs[key] for key in self.needs}
        return execute_graph(self.tasks, known, set(self.outputs)) if self.tasks else known


class Graph:
    """The tasks of some collections' graphs."""

    def __init__(self, graphs: Sequence[Any]) -> None:
        self._layers = HighLevelGraph.merge(*map(_in_layers, graphs))
        self._tasks = convert_legacy_graph(dict(self._layers))
        self._annotated = annotated_keys(self._layers)

    def delayed(self, key: Hashable) -> Delayed:
        layer = next((name for name, own in self._layers.layers.items() if key in own), None)
        return Delayed(key, self._layers, layer=layer)

    def split(self, outputs: Sequence[Sequence[Hashable]]) -> tuple[list[Subgraph], bool]:
        """Return a subgraph for each list of outputs, and whether they are entangled.

        They are if two need the same task, or one needs very many, a shuffle's own kind or an
        annotated one. Each subgraph is then empty, and needs its outputs. Otherwise it needs only
        futures, and data that it shares with another.
        """
        reached = self._reach(outputs)
        if reached is None:
            return [Subgraph({}, tuple(own), tuple(dict.fromkeys(own))) for own in outputs], True
        n_users = collections.Counter(key for keys in reached for key in keys)
        subgraphs = []
        for own, keys in zip(outputs, reached, strict=True):
            tasks = {
                key: self._tasks[key] for key in keys if key in self._tasks and n_users[key] == 1
            }
            subgraphs.append(Subgraph(tasks, tuple(own), tuple(k for k in keys if k not in tasks)))
        return subgraphs, False

    def _reach(self, outputs: Sequence[Sequence[Hashable]]) -> list[list[Hashable]] | None:
        """Return the keys behind each list of outputs, or None if they are entangled."""
        reached, computed = [], set()
        for own in outputs:
            keys, waiting = dict.fromkeys(own), list(dict.fromkeys(own))
            while waiting:
                task = self._tasks.get(key := waiting.pop())
                if task is None or isinstance(task, DataNode):
                    continue
                is_plain = (
                    type(task).__module__ == DataNode.__module__ and key not in self._annotated
                )
                if key in computed or not is_plain or len(keys) > MOST_OWN_TASKS:
                    return None
                computed.add(key)
                waiting += (new := [other for other in task.dependencies if other not in keys])
                keys |= dict.fromkeys(new)
            reached.append(list(keys))
        return reached


def annotated_keys(graph: Any) -> set[Hashable]:
    """Return the keys of the tasks that only Dask's scheduler can run as their user asked."""
    layers = _in_layers(graph).layers.values()
    bound = (own for own in layers if BINDING_ANNOTATIONS.intersection(own.annotations or ()))
    return {key for layer in bound for key in layer}


def _in_layers(graph: Any) -> HighLevelGraph:
    if isinstance(graph, HighLevelGraph):
        return graph
    name = f"graph-{id(graph)}"
    return HighLevelGraph({name: graph}, {name: set()})
