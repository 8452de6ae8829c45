"""Keep a driver that has been replaced from writing over its successor.

A driver writes its output under a name that has its lease. Then it removes the files of leases that
no longer hold, asks whether its own does, and renames. So an old driver that wakes before it has
asked is refused, and one that wakes afterwards has nothing left to rename.
"""

from __future__ import annotations

import contextlib
import os
import re
import zlib
from collections.abc import Collection, Iterator
from typing import Any

from distrf import locations
from distrf.locations import Location
from distrf.service.lease import Lease


class LeaseFence(locations.Fence):
    def __init__(self, lease: Lease, outputs: Collection[str]) -> None:
        self._lease, self._outputs = lease, outputs

    def check(self) -> None:
        self._lease.holding([])

    @contextlib.contextmanager
    def staging(self, location: Location) -> Iterator[Location]:
        if os.fspath(location) not in self._outputs:  # such as a compiled kernel
            yield location
            return
        files, path = locations.resolve(location)
        folder, _, name = path.rpartition("/")
        mark = f".distrf-{zlib.crc32(os.fsencode(name)):08x}-"
        own = f"{mark}{self._lease.token}.partial"
        try:
            yield f"{locations.absolute(location).rpartition('/')[0]}/{own}"
            with contextlib.suppress(PermissionError):  # a finished job is not lost for that
                self._remove_stale(files, folder, mark)
            self.check()
            locations.move(files, f"{folder}/{own}", path)
        except BaseException:
            with contextlib.suppress(Exception):
                files.rm_file(f"{folder}/{own}")
            raise

    def _remove_stale(self, files: Any, folder: str, mark: str) -> None:
        """What a killed driver had half written has the lease in its name too."""
        pattern = re.compile(rf"\.?{re.escape(mark)}(\w+)\.partial.*")
        matches = [*filter(None, map(pattern.fullmatch, locations.names_in(files, folder or "/")))]
        held = self._lease.holding([match[1] for match in matches])
        for match in matches:
            if match[1] not in held:
                with contextlib.suppress(FileNotFoundError):
                    files.rm_file(f"{folder}/{match[0]}")
