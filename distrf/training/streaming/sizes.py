"""Divide a process's memory among its pieces, histograms and subtrees. None of it shapes a tree."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from distrf.engines.arena import Arena
from distrf.engines.counting import Histograms, NodeRows
from distrf.engines.engine import Engine
from distrf.engines.rules import Shape
from distrf.table.weights import MAX_TOTAL
from distrf.training import budget
from distrf.training.plan import Plan

# Of the host's memory. The rest is for the work at hand.
KEPT_SHARE = 3 / 8  # for pieces; what they leave is for gathered rows
MOVED_SHARE = 1 / 8  # on a worker, for the rows that it sends, and as much for those that it gets
GPU_SHARE = 0.8  # of a GPU's memory; the rest is for its pool's rounding

LEAST_ROWS = 256  # of a piece and of a subtree
MOST_PIECE_ROWS = 1 << 21
MOST_PIECE_CELLS = 1 << 26
MOST_RESULT_BYTES = 256 << 20  # of one pass, from all holders together
MOST_MOVED_BYTES = 512 << 20  # in one round, which then takes a few seconds
GATHERED_TREES = 4  # by a GPU in one pass; with more, pinning costs what fewer uploads save
MOST_GATHERED_ROWS = 1 << 31
THREAD_ROWS = 4096  # a smaller subtree costs more to hand to a thread than to grow
ROW_SCRATCH_BYTES = 80  # for a row's weight, rate, count, slot and their temporaries


class Rooms(NamedTuple):
    """Bytes."""

    work: int  # on the device: for a piece and histograms, or for subtrees
    gathering: int  # the rest are on the host
    kept: int
    moved: int

    @classmethod
    def of(cls, arena: Arena, host: Arena, on_worker: bool) -> Rooms:
        """`host` is `arena`, unless that is a GPU's."""
        room, work = budget.dependable_room(host), budget.dependable_room(arena)
        return cls(
            int(work * _work_share(arena, on_worker)),
            int(room * _work_share(host, on_worker)),
            int(room * KEPT_SHARE),
            min(int(room * MOVED_SHARE), MOST_MOVED_BYTES),
        )


@dataclass(frozen=True)
class Sizes:
    piece_rows: int  # which no parameter of the forest changes, so that a search bins once
    run_rows: int  # of the pieces that are gathered from together
    n_slots: int  # open nodes that one pass counts
    node_rows: int  # of the largest subtree
    at_once: int  # subtrees
    moved_bytes: int

    @classmethod
    def of(cls, engine: Engine, plan: Plan, rooms: Rooms, on_worker: bool) -> Sizes:
        """Raise MemoryLimitError, with the least that would do, if the rooms are too small."""
        _require_least(engine, plan, rooms, on_worker)
        n_features, rules = len(plan.schema.bins.counts), plan.rules
        most_rows = min(MOST_PIECE_ROWS, max(LEAST_ROWS, MOST_PIECE_CELLS // n_features))
        piece_rows = min(most_rows, min(rooms.work // 2, rooms.gathering) // _piece_row_bytes(plan))

        def subtree_bytes(n_rows: int) -> int:
            return engine.subtree_bytes(subtree_shape(plan, n_rows), rules)

        n_slots = min(rooms.work // 2, MOST_RESULT_BYTES) // Histograms.slot_bytes(rules)
        at_once = max(1, min(engine.handle.width, rooms.work // subtree_bytes(THREAD_ROWS)))
        choices = range(1, plan.shape(plan.n_groups).most_rows + 1)
        return cls(
            piece_rows=max(1, piece_rows),
            run_rows=rooms.gathering // gathering_row_bytes(plan),
            n_slots=max(1, n_slots),
            node_rows=bisect.bisect(choices, rooms.work // at_once, key=subtree_bytes),
            at_once=at_once,
            moved_bytes=rooms.moved,
        )

    def room_rows(self, plan: Plan) -> int:
        """How many rows a GPU may gather in a pass, in under half of the room for gathering."""
        tree_rows = plan.shape(plan.n_groups).most_rows
        return min(self.run_rows, GATHERED_TREES * tree_rows, MOST_GATHERED_ROWS)


def subtree_shape(plan: Plan, n_rows: int) -> Shape:
    shape = replace(plan.shape(plan.n_groups), n_rows=n_rows, most_rows=n_rows, weighted=False)
    return replace(shape, most_count=MAX_TOTAL) if plan.rules.balance_draws else shape


def node_row_bytes(plan: Plan) -> int:
    return NodeRows.row_bytes(len(plan.schema.bins.counts), plan.rules.n_outputs)


def gathering_row_bytes(plan: Plan) -> int:
    """For a row of a piece, and for its copy."""
    return 2 * node_row_bytes(plan) + ROW_SCRATCH_BYTES


def _piece_row_bytes(plan: Plan) -> int:
    """Half of the work's room holds a piece. To be binned, it has all of it for its raw values."""
    return gathering_row_bytes(plan) + 3 * len(plan.schema.bins.counts)


def _work_share(arena: Arena, on_worker: bool) -> float:
    return GPU_SHARE if arena.place == "GPU" else 1 - KEPT_SHARE - 2 * MOVED_SHARE * on_worker


def _require_least(engine: Engine, plan: Plan, rooms: Rooms, on_worker: bool) -> None:
    arena, rules = engine.arena, plan.rules
    assert arena is not None
    work = max(
        2 * LEAST_ROWS * _piece_row_bytes(plan),
        2 * Histograms.slot_bytes(rules),
        engine.subtree_bytes(subtree_shape(plan, LEAST_ROWS), rules),
    )
    if work > rooms.work:
        least = math.ceil((work + 1) / _work_share(arena, on_worker))
        raise budget.refusal(engine, plan, least, "one piece and one node's histograms")
