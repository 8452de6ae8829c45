"""Who executes a fit's steps: the interface, and the runner that stays in this process."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any, Protocol

from distrf.engines import devices
from distrf.engines.arena import Arena
from distrf.engines.engine import Shard
from distrf.engines.opening import new_arena, open_engine
from distrf.engines.rules import LoadedTable
from distrf.engines.stop import Stop
from distrf.errors import MemoryLimitError
from distrf.table.binned import Table
from distrf.table.drafting import Binning, Draft, draft_schema
from distrf.table.finishing import Finished, finish_schema
from distrf.table.survey import Survey
from distrf.training import budget, passes, steps
from distrf.training.blocks import Block, Work
from distrf.training.bundle import Bundle, cache_bytes
from distrf.training.passes import Asked, Expected
from distrf.training.plan import Plan
from distrf.training.report import WorkerReport
from distrf.training.reusable_table import ReusableTable
from distrf.training.settings import Resources
from distrf.training.source import Source
from distrf.training.streaming import scratch
from distrf.training.streaming.local import LocalHolder
from distrf.training.streaming.share import Share
from distrf.training.streaming.sizes import node_row_bytes
from distrf.training.streaming.table import StreamedTable
from distrf.training.threads import Threads


class Runner(Protocol):
    """Each method raises FitCancelledError soon after `stop` is set."""

    source: Source
    stop: Stop

    def count(self) -> list[int]: ...

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        """The samples' features may be left with the workers."""

    def reads(self) -> Mapping[int, int]:
        """Return how often each partition has been read."""

    def draft_schema(self, surveys: Sequence[Survey], binning: Binning) -> Draft: ...

    def finish_schema(self, draft: Draft, expected: Sequence[Expected]) -> Finished:
        """This takes a pass over the rows."""

    def bin(self, plan: Plan, expected: Sequence[Expected]) -> str | None:
        """Begin a fit. The last fit's table is used again if it was binned like this one.

        Say where the table is, unless it is whole on each device.
        """

    def checksums(self, plan: Plan) -> list[int]:
        """Return each row group's."""

    def grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        """Yield the trees, each once, in any order."""

    def out_of_bag(self, plan: Plan, work: Work) -> Iterator[tuple[Block, Any]]:
        """Yield the work's results, in any order. A block may come in parts."""

    def workers(self, trees: range) -> tuple[WorkerReport, ...]:
        """Report on each worker's part in the `trees` that were kept."""

    def peak_bytes(self) -> int:
        """The most that any device has held since `bin`."""

    def announce(self, **news: Any) -> None:
        """Pass the fit's `step`, `trees` or `n_trees` to whoever watches it."""


class LocalRunner:
    """Make one with `open`, which frees everything that the fit held on leaving."""

    def __init__(self, source: Source, resources: Resources, stop: Stop) -> None:
        self.source, self.stop = source, stop
        handle = resources.handle()
        self._arena = new_arena(handle.device, resources.max_memory)
        self.engine = open_engine(handle, self._arena)
        self._bundle = Bundle.of(source)
        n_threads = resources.reading_threads() if source.allows_threads else 1
        self._threads = Threads(n_threads, stop.check)
        self._pieces: dict[int, list[Table]] = {}
        self._loaded: dict[int, ReusableTable] = {}  # one group at a time
        self._binned_for: Plan | None = None
        self._checksums: dict[int, int] = {}
        self._grown: set[int] = set()
        self._n_rows = 0  # that it holds at once
        self._share: Share | None = None  # in place of pieces and a table, if those do not fit
        self._streamed: StreamedTable | None = None

    @classmethod
    @contextlib.contextmanager
    def open(cls, source: Source, resources: Resources, stop: Stop) -> Iterator[LocalRunner]:
        if problem := devices.unused_gpu(resources.device):
            devices.warn_of_unused_gpu(problem, "This host")
        runner = cls(source, resources, stop)
        with runner._arena, runner.engine:
            try:
                yield runner
            finally:
                runner._bundle.kept.clear()
                runner._pieces.clear()
                runner._loaded.clear()
                runner._close_share()

    def count(self) -> list[int]:
        source = self.source
        if source.lengths is None:
            lengths = self._bundle.count(self._threads, cache_bytes(self._arena.limit))
            if not source.learn([lengths[index] for index in sorted(lengths)]):
                self._bundle = Bundle.of(source)
                self._bundle.reads.update(self._bundle.readers.keys())
        assert source.lengths is not None
        return source.lengths

    def survey(self, asked: Asked, spans: Sequence[range]) -> list[Survey]:
        self._drop_table()
        by_index, room = dict(enumerate(spans)), self._cache_bytes()
        return passes.survey_bundle(self.engine, self._bundle, self._threads, asked, by_index, room)

    def _cache_bytes(self) -> int:
        return cache_bytes(self._arena.limit) if self.source.is_lazy else sys.maxsize

    def reads(self) -> Mapping[int, int]:
        return self._bundle.reads

    def draft_schema(self, surveys: Sequence[Survey], binning: Binning) -> Draft:
        self.stop.check()
        self._drop_table()
        return draft_schema(self.engine, surveys, binning)

    def finish_schema(self, draft: Draft, expected: Sequence[Expected]) -> Finished:
        how = draft, dict(enumerate(expected)), self._cache_bytes()
        totals = passes.add_up_bundle(self.engine, self._bundle, self._threads, *how)
        self.stop.check()
        return finish_schema(self.engine, draft, totals)

    def bin(self, plan: Plan, expected: Sequence[Expected]) -> str | None:
        self._checksums, self._grown, self._streamed = {}, set(), None
        self._n_rows, is_binned = plan.shape(plan.n_groups).n_rows, plan.bins_like(self._binned_for)
        if is_binned and self._share is None:
            with contextlib.suppress(MemoryLimitError):
                budget.start_again(plan, self.engine)
                return None
        if not (is_binned and self._share):
            self._drop_table()
            if not budget.fits_whole(plan, self.engine):
                self._make_share(plan, expected)
            elif plan.n_groups == 1 and plan.n_stored is None:
                arguments = self._bundle, self._threads, plan, dict(enumerate(expected))
                self._pieces = {0: [passes.bin_whole_table(self.engine, *arguments)]}
            else:
                self._pieces = dict(enumerate(self.make_pieces(plan, expected)))
            self._binned_for = plan
        return self._stream(self._share, plan) if self._share else None

    def _make_share(self, plan: Plan, expected: Sequence[Expected]) -> None:
        host = self._arena if self._arena.place == "host" else Arena()
        share = self._share = Share(self._arena, host, scratch.temporary_directory(), False)
        share.prepare(self.engine, plan)
        one_tree = plan.shape(plan.n_groups).most_rows * node_row_bytes(plan)
        share.require_disk(budget.pieces_bytes(plan, 1) + one_tree)
        by_index = dict(enumerate(expected))
        share.lots[0] = share.bin(self.engine, self._bundle, self._threads, plan, by_index)

    def _stream(self, share: Share, plan: Plan) -> str:
        self._arena.peak, self._n_rows = self._arena._used_bytes(), plan.n_rows
        share.prepare(self.engine, plan)
        holder = LocalHolder(share, self.engine, plan, self.stop)
        self._streamed = StreamedTable(holder, self.engine, plan, self.stop)
        where = f"the disk under {share.store.root}" if share.placement == "disk" else "the host"
        return (
            f"The table does not fit in {self._arena.place} memory, and is streamed from {where}."
        )

    def make_pieces(self, plan: Plan, expected: Sequence[Expected]) -> list[list[Table]]:
        """Return each group's pieces, on the host."""
        by_index = dict(enumerate(expected))
        return passes.bin_bundle(self.engine, self._bundle, self._threads, plan, by_index)

    def bin_run(
        self, plan: Plan, index: int, span: range, rows: range, piece_rows: int
    ) -> list[tuple[int, Table]]:
        """Return pieces, each with its group, of some `rows` of a partition that is in memory."""
        own = slice(rows.start - span.start, rows.stop - span.start)
        bundle = Bundle({0: lambda _: self._bundle.readers[index]({}).run(own)}, is_lazy=False)
        found: list[tuple[int, Table]] = []
        how = {0: Expected(rows)}, passes.Cutting(piece_rows, by_column=True)
        passes.bin_pieces(
            self.engine, bundle, self._threads, plan, *how, lambda *a: found.append(a)
        )
        return found

    def checksums(self, plan: Plan) -> list[int]:
        if self._streamed:
            return self._streamed.checksums()
        for group in set(range(plan.n_groups)) - self._checksums.keys():
            self._table(plan, group)
        return [self._checksums[group] for group in range(plan.n_groups)]

    def grow(self, plan: Plan, trees: Sequence[int]) -> Generator[Shard, None, None]:
        self._grown.update(trees)
        if self._streamed:
            yield from self._streamed.grow(plan, trees)
            return
        for group, own in plan.by_group(trees).items():
            yield from steps.grow(self.engine, self._table(plan, group), plan, own, self.stop)

    def out_of_bag(self, plan: Plan, work: Work) -> Iterator[tuple[Block, Any]]:
        if self._streamed:
            yield from self._streamed.out_of_bag(work)
            return
        for group, blocks in work.blocks().items():
            for block in blocks:
                self.stop.check()
                yield block, work(self.engine, self._table(plan, group), block, self.stop)

    def workers(self, trees: range) -> tuple[WorkerReport, ...]:
        n_grown = len(self._grown.intersection(trees))
        held = self._share.placement if self._share else "device", self._n_rows
        return (WorkerReport("local", self.engine.name, n_grown, self._arena.peak, *held),)

    def peak_bytes(self) -> int:
        return self._arena.peak

    def announce(self, **news: Any) -> None:
        pass

    def _table(self, plan: Plan, group: int) -> LoadedTable:
        if group not in self._loaded:
            self.stop.check()
            self._unload()
            pieces = self._pieces.pop(group) if plan.n_groups == 1 else self._pieces[group]
            self._loaded[group] = ReusableTable(pieces)
        table = self._loaded[group].load(self.engine, plan)
        if group not in self._checksums:
            self._checksums[group] = self._loaded[group].checksum(self.engine)
        return table

    def _unload(self) -> None:
        if self._loaded:
            self._loaded.popitem()[1].unload(self.engine)

    def _drop_table(self) -> None:
        """Make room for another table, if an earlier fit has left one."""
        self._close_share()
        if self._binned_for is not None:
            self._unload()
            self._pieces, self._binned_for, self._arena.peak = {}, None, 0

    def _close_share(self) -> None:
        if self._share:
            self._share.close()
        self._share = self._streamed = None
