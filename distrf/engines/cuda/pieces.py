"""Launch the kernels that count or gather the rows of a table that comes in pieces."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np

from distrf.engines.counting import Histograms, NodeRows, Route
from distrf.engines.cuda import launching, pinning, sources
from distrf.engines.cuda.sources import BLOCK_THREADS, GATHERED_ROWS, struct
from distrf.engines.cuda.table import draw_counts
from distrf.engines.rules import LoadedTable, Rules
from distrf.engines.stop import Stop
from distrf.forest.trees import starts_of
from distrf.table.arrays import DeviceArray, HostArray

PIECES_AT_ONCE = 2  # one goes up while the kernel runs on the other


@dataclass(frozen=True, eq=False)
class Pass:
    """Sends the rows of each piece down some routes."""

    pieces: Iterable[LoadedTable]  # each is loaded, on the current stream, when it is asked for
    routes: Sequence[Route]
    streams: Sequence[Any]
    stop: Stop

    def count(self, features: HostArray, rules: Rules) -> tuple[DeviceArray, DeviceArray]:
        """Return the arrays of `Histograms`."""
        shapes = Histograms.shapes(len(features), rules)
        cells, reaches = cupy.zeros(shapes[0], np.int64), cupy.zeros(shapes[1], np.uint32)
        planes = launching.first_planes(rules.n_classes) if rules.n_classes else None
        arrays = {"features": cupy.asarray(features), "first_planes": planes}
        sizes = {"n_candidates": cells.shape[1], "n_columns": cells.shape[3]}
        job = struct("Counting", cells=cells, reaches=reaches, **arrays, **sizes)
        self._run("count_rows", BLOCK_THREADS, job)
        return cells, reaches

    def gather(self, sizes: Sequence[int], room: NodeRows) -> list[NodeRows]:
        """Fill pinned room with one slot's rows after another's, and return each one's part."""
        starts = np.cumsum([0, *sizes])
        ends = cupy.asarray(starts[:-1].astype(np.uint32))
        places = {name: pinning.device_address(own) for name, own in room._asdict().items()}
        self._run("gather_rows", GATHERED_ROWS, struct("Gathering", ends=ends, **places))
        assert np.array_equal(ends.get(), starts[1:])
        bounds = itertools.pairwise(starts.tolist())
        return [NodeRows._make(own[start:end] for own in room) for start, end in bounds]

    def _run(self, kernel: str, tile_rows: int, job: HostArray) -> None:
        routes, nodes = self.routes, [route.nodes for route in self.routes]
        joined = cupy.asarray(np.concatenate(nodes))
        by_route = {
            "node_starts": cupy.asarray(starts_of(nodes)),
            "slot_starts": cupy.asarray(starts_of([range(route.n_slots) for route in routes])),
            "draw_keys": cupy.asarray(np.array([route.draw_key for route in routes], np.uint64)),
        }

        def launch(piece: LoadedTable, first: int, n_routes: int, given: Any) -> None:
            routing = struct(
                "Routing",
                bins=piece.bins,
                targets=piece.targets,
                rates=launching.rates_struct(piece.rates),
                row_bytes=piece.bins.strides[0],
                n_rows=len(piece.bins),
                n_outputs=piece.targets.shape[1],
                nodes=joined,
                given=given,
                **{name: array[first:] for name, array in by_route.items()},
            )
            grid = n_routes, launching.blocks_for(len(piece.bins), tile_rows)
            launching.kernels(sources.PIECES).launch(kernel, grid, BLOCK_THREADS, routing, job)

        def route(piece: LoadedTable) -> None:
            if routes[0].balance is None:
                launch(piece, 0, len(routes), None)
            for index, (_, _, key, balance) in enumerate(routes):
                if balance is not None:
                    launch(piece, index, 1, balance.counts(draw_counts(piece, key), piece.targets))

        self._by_turns(route)

    def _by_turns(self, use: Callable[[LoadedTable], None]) -> None:
        """A piece's memory goes back to its own stream's pool, so no other takes it too soon."""
        streams, pieces = self.streams[:PIECES_AT_ONCE], iter(self.pieces)
        launching.wait()
        try:
            for stream in itertools.cycle(streams):
                stream.synchronize()
                self.stop.check()
                with stream:
                    if (piece := next(pieces, None)) is None:
                        return
                    use(piece)
                    del piece  # before the next is uploaded
        finally:
            for stream in streams:
                stream.synchronize()
