"""Move arrays between the host and the GPU, each in the way that suits its size and layout."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import cupy
import numpy as np

from distrf.engines.cuda import launching, pinning
from distrf.engines.cuda import table as tables
from distrf.engines.cuda.arena import DeviceArena
from distrf.engines.cuda.geometry import padded_row_bytes
from distrf.engines.cuda.staging import Staging
from distrf.engines.handle import Handle
from distrf.forest.trees import starts_of
from distrf.table.arrays import Array, DeviceArray, HostArray, on_device
from distrf.table.tiles import ColumnList

# A host matrix goes up in blocks. Large ones keep the copying threads busy, if there is room.
LEAST_UPLOAD_BYTES = 16 << 20
MOST_UPLOAD_BYTES = 256 << 20
DIRECT_BYTES = 512 << 10  # up to which the driver's own copy is quicker than taking a stream

Item = TypeVar("Item")
Result = TypeVar("Result")
Use = Callable[[slice, DeviceArray], object]  # takes some rows' places, and the rows


class Bus:
    """Large copies take the handle's streams, after the work that is on the caller's."""

    def __init__(self, handle: Handle, arena: DeviceArena | None, allocate: Any) -> None:
        self.handle, self.arena, self._allocate = handle, arena, allocate

    def adopt(self, array: Array) -> DeviceArray:
        return cupy.asarray(array) if on_device(array) else self.join([array])

    def export(self, array: Array) -> HostArray:
        if not on_device(array):
            return array
        contiguous = cupy.ascontiguousarray(self.adopt(array))
        if array.nbytes <= DIRECT_BYTES:
            return contiguous.get()
        ((found,),) = self._on_streams(Staging.download, [[contiguous]])
        return found

    def as_rows(self, parts: Sequence[Array]) -> DeviceArray:
        """Concatenate bins in the layout of a table. A lone part that has it is not copied."""
        first, starts = parts[0], starts_of(parts).tolist()
        is_laid_out = on_device(first) and first.strides == (padded_row_bytes(first.shape[1]), 1)
        if len(parts) == 1 and is_laid_out:
            return first
        cells = tables.new_bins(starts[-1], first.shape[1])
        if len(parts) == 1 and pinning.is_pinned(first) and first.flags.f_contiguous:
            cells[...] = self.join([first.T]).T
        else:
            places = (cells[start:end].__setitem__ for start, end in itertools.pairwise(starts))
            self.by_block(zip(parts, places, strict=True))
        return cells

    def _on_streams(
        self, work: Callable[[Staging, Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        def run(lane: int, item: Item) -> Result:
            with cupy.cuda.using_allocator(self._allocate):
                return work(self.handle.stagings[lane], item)

        launching.wait()
        return self.handle.map(run, items)

    def by_block(self, matrices: Iterable[tuple[Array, Use]]) -> None:
        """Pass each matrix's rows to its use on the device, a host matrix's a block at a time."""
        on_host = []
        for values, use in matrices:
            is_small = isinstance(values, np.ndarray) and values.nbytes <= DIRECT_BYTES // 64
            if on_device(values) or is_small:
                use(slice(None), cupy.asarray(values))
            else:
                on_host.append((values, use))
        if not on_host:
            return
        n_bytes, blocks = self._block_bytes(sum(values.nbytes for values, _ in on_host)), []
        for values, use in on_host:
            step = -(-n_bytes // (values.shape[1] * values.dtype.itemsize))
            blocks += [(values, slice(at, at + step), use) for at in range(0, len(values), step)]
        self._on_streams(lambda staging, block: _upload(staging, *block), blocks)

    def _block_bytes(self, total: int) -> int:
        n_bytes = min(MOST_UPLOAD_BYTES, total // self.handle.width)
        if n_bytes > LEAST_UPLOAD_BYTES:
            room = self.arena.room() if self.arena else 0
            n_bytes = min(n_bytes, room // (4 * self.handle.width))
        return max(n_bytes, LEAST_UPLOAD_BYTES)

    def join(self, parts: Sequence[Array]) -> DeviceArray:
        """Concatenate on the device. A lone part that is there already is not copied."""
        if len(parts) == 1 and on_device(parts[0]):
            return cupy.ascontiguousarray(self.adopt(parts[0]))
        starts = starts_of(parts).tolist()
        joined = cupy.empty((starts[-1], *parts[0].shape[1:]), parts[0].dtype)

        if len(parts) == 1 and pinning.is_pinned(parts[0]) and parts[0].flags.c_contiguous:
            return pinning.upload(parts[0], joined)
        if not any(map(on_device, parts)) and joined.nbytes <= DIRECT_BYTES:
            joined.set(np.ascontiguousarray(np.concatenate(parts), joined.dtype))
            launching.wait()
            return joined
        if not any(map(on_device, parts)):
            self._on_streams(lambda staging, _: staging.upload(parts, joined), [None])
            return joined
        for start, part in zip(starts, parts, strict=False):
            joined[start : start + len(part)] = self.adopt(part)
        return joined


def _upload(staging: Staging, values: HostArray | ColumnList, rows: slice, use: Use) -> None:
    if isinstance(values, ColumnList):
        columns = [column[rows] for column in values.columns]
        block = cupy.empty((len(columns), len(columns[0])), values.dtype)
        staging.upload(columns, block)
        use(rows, block.T)
        return
    by_column = abs(values.strides[0]) < abs(values.strides[1])
    source = values[rows].T if by_column else values[rows]
    block = cupy.empty(source.shape, source.dtype)
    staging.upload([source], block)
    use(rows, block.T if by_column else block)
