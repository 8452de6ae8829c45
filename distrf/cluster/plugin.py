"""What a worker keeps between tasks, and the plugin that stops and frees it."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Hashable, Iterator
from typing import Any

from distributed import WorkerPlugin

from distrf.engines.arena import Arena, forget_frames
from distrf.engines.stop import Stop
from distrf.training.reusable_table import ReusableTable
from distrf.training.streaming.share import Share

KEY_PREFIX = "distrf-"


class TableLostError(Exception):
    """The worker no longer has the table that a task was sent for."""


class Site:
    """One fit's table or share on this worker, and its arena, until the last `release`."""

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.table: ReusableTable | None = None
        self.share: Share | None = None
        self._lock = threading.Condition()
        self._n_holds = 1  # one for its entry in `sites`, and one for each task that uses it

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keep the table during the block. Raises TableLostError if it is freed already."""
        with self._lock:
            if self._n_holds == 0:
                raise TableLostError
            self._n_holds += 1
        try:
            yield
        except BaseException as error:
            forget_frames(error)
            raise
        finally:
            self.release()

    def wait_until_alone(self) -> None:
        """Within `held`, wait until no other task, such as a cancelled one, uses the table."""
        with self._lock:
            self._lock.wait_for(lambda: self._n_holds <= 2)

    def release(self) -> None:
        with self._lock:
            self._n_holds -= 1
            self._lock.notify_all()
            if self._n_holds == 0:
                if self.share:
                    self.share.close()
                self.table = self.share = None
                self.arena.close()


# By task key. Dask cannot see device memory, and would spill or copy a table that it could see.
sites: dict[Hashable, Site] = {}
stops: dict[Hashable, Stop] = {}


class FitPlugin(WorkerPlugin):
    """Stops a task of ours when Dask lets go of it, and frees a table when its key goes."""

    name = "distrf"

    def __init__(self) -> None:
        self._keys: set[Hashable] = set()

    def transition(self, key: Hashable, start: str, finish: str, **details: Any) -> None:
        if not (isinstance(key, tuple) and str(key[0]).startswith(KEY_PREFIX)):
            return
        if finish == "executing":
            self._keys.add(key)
            stops.setdefault(key, Stop())
        elif finish in ("released", "forgotten", "error"):
            # A cancelled task runs on after "released", and may store its table before "forgotten".
            self._end(key, forget=finish == "forgotten")

    def teardown(self, worker: Any) -> None:
        for key in list(self._keys):
            self._end(key, forget=True)

    def _end(self, key: Hashable, forget: bool) -> None:
        if key not in self._keys:
            return
        if stop := stops.pop(key, None):
            stop.set()
        if site := sites.pop(key, None):
            site.release()
        if forget:
            self._keys.remove(key)
