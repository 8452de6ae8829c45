"""Write to the store from the scheduler's loop, without holding that loop up."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging

from distrf.service.store import Row, Store, StoreError

logger = logging.getLogger("distributed.distrf")


class Recorder:
    """Rows that wait for another write share the next. None is dropped on a fault."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unwritten: dict[int, Row | None] = {}
        self._writing = asyncio.Lock()
        # Not the loop's default pool, in which a write could wait behind anything.
        self._thread = concurrent.futures.ThreadPoolExecutor(1, "distrf-store")
        self.fault: str | None = None  # of the latest write
        self._set_fault(store.damage)

    @property
    def is_damaged(self) -> bool:
        return self._store.damage is not None

    @property
    def has_work(self) -> bool:
        return bool(self._unwritten) and not self._writing.locked()

    def put(self, number: int, row: Row | None) -> None:
        """Have the next `flush` store a row, or with None delete it."""
        self._unwritten[number] = row

    async def flush(self) -> str | None:
        """Write all that has been put. Returns None once it is on disk, or else the fault."""
        async with self._writing:
            rows, self._unwritten = self._unwritten, {}
            if rows:
                try:
                    await asyncio.wrap_future(self._thread.submit(self._store.write, rows))
                    self._set_fault(None)
                except StoreError as error:
                    self._unwritten = rows | self._unwritten
                    self._set_fault(str(error))
            return self.fault

    async def close(self) -> None:
        await self.flush()
        self._thread.shutdown()
        self._store.close()

    def _set_fault(self, fault: str | None) -> None:
        if fault and fault != self.fault:
            logger.error("%s New jobs are refused.", fault)
        elif self.fault and not fault:
            logger.info("The job store can be written again.")
        self.fault = fault
