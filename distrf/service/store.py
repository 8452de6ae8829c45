"""The jobs on disk: a SQLite file in a folder that one scheduler has to itself.

Each call blocks, and a write returns once it would survive a power cut. SQLite's own journal is
used, not its write-ahead log: so the store is one file, and each write notices if that is damaged.
"""

from __future__ import annotations

import contextlib
import json
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock

from distrf.errors import ClusterError

FILE, DAMAGED_FILE, LOCK_FILE = "jobs.sqlite", "jobs.damaged", "lock"
SCHEMA_VERSION = 1
MOST_UNREADABLE = 10_000  # numbers in a row, after which the rest of a damaged file is given up

_SCHEMA = """
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY,  -- in the order of arrival
    record TEXT NOT NULL,        -- JSON, as `distrf jobs status --json` prints it
    log TEXT NOT NULL,           -- JSON: [number, time, level, text] for each line
    spec TEXT,                   -- JSON, while a detached job has yet to end
    is_cancelling INTEGER NOT NULL,
    checksum INTEGER NOT NULL    -- of the other columns
)"""
_PUT = "INSERT OR REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?)"
_MARK = f"PRAGMA user_version = {SCHEMA_VERSION}"
_NEXT = {
    1: "SELECT * FROM jobs WHERE number > ? ORDER BY number LIMIT 1",
    -1: "SELECT * FROM jobs WHERE number < ? ORDER BY number DESC LIMIT 1",
}
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR", "SQLITE_READONLY_DBMOVED")


class StoreError(ClusterError):
    """The store cannot be opened or written."""


class Row(NamedTuple):
    number: int
    record: str
    log: str
    spec: str | None = None
    is_cancelling: int = 0

    def checksum(self) -> int:
        return zlib.crc32(json.dumps(self).encode())


class Store:
    """A damaged file is read as far as it can be, and is never written again."""

    def __init__(self, folder: str) -> None:
        self.path = Path(folder, FILE)
        self.damage: str | None = None
        try:
            with contextlib.ExitStack() as opening:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock = filelock.FileLock(self.path.with_name(LOCK_FILE), thread_local=False)
                opening.enter_context(lock.acquire(blocking=False))
                self._database = opening.enter_context(_connect(self.path))
                self._prepare()
                self.close = opening.pop_all().close
        except filelock.Timeout:
            message = f"Another scheduler keeps its jobs in {folder}. Give each its own folder."
            raise StoreError(message) from None
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Jobs cannot be kept in {folder}: {error}.") from error

    def read(self) -> list[Row]:
        """Return the rows that are whole, in order."""
        rows, fault = _read(self._database)
        if fault and not self.damage:
            self._note_damage(fault)
        return rows

    def write(self, rows: Mapping[int, Row | None]) -> None:
        """Store the rows, and delete those that are None: all of it, or none."""
        if self.damage:
            raise StoreError(self.damage)
        try:
            with self._transaction():
                for number, row in rows.items():
                    if row is None:
                        self._database.execute("DELETE FROM jobs WHERE number = ?", [number])
                    else:
                        self._database.execute(_PUT, [*row, row.checksum()])
                self._database.execute(_MARK)  # so that no write passes for having changed nothing
        except sqlite3.Error as error:
            if _is_damage(error):
                self._note_damage(str(error))
            fault = self.damage or f"The job store {self.path} cannot be written: {error}."
            raise StoreError(fault) from error

    def _prepare(self) -> None:
        """Check the version, or make a new store from what is left of any damaged one."""
        database = self._database
        try:
            database.execute("PRAGMA synchronous = EXTRA")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > SCHEMA_VERSION:
                raise StoreError(
                    f"{self.path} is a job store of version {version}, and this distrf reads up to "
                    f"{SCHEMA_VERSION}. Upgrade distrf, or give it another folder."
                )
            if version == 0 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
                self._note_damage("it is not a job store")
            elif version == 0:
                self._create()
        except sqlite3.Error as error:
            if not _is_damage(error):
                raise
            self._note_damage(str(error))

    def _create(self) -> None:
        rescued: list[Row] = []
        damaged = self.path.with_name(DAMAGED_FILE)
        if has_damaged := damaged.exists():
            with _connect(damaged) as database:
                rescued, _ = _read(database)
        with self._transaction():
            self._database.execute(_SCHEMA)
            self._database.executemany(_PUT, ([*row, row.checksum()] for row in rescued))
            self._database.execute(_MARK)
        if has_damaged:  # or a later new store would run its jobs again
            damaged.replace(f"{damaged}.old")

    def _note_damage(self, cause: str) -> None:
        self.damage = (
            f"The job store {self.path} is damaged: {cause}. Stop the scheduler, and restore that "
            f"file from a backup; or rename it to {DAMAGED_FILE}, and the next scheduler keeps the "
            "jobs that it can read."
        )

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._database:  # which commits, or rolls back
            self._database.execute("BEGIN IMMEDIATE")
            yield


def _connect(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False))


def _is_damage(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(_DAMAGE)


def _read(database: sqlite3.Connection) -> tuple[list[Row], str | None]:
    """Return the whole rows, and what is wrong with the file if anything is."""
    faults: list[str] = []
    try:
        database.execute("PRAGMA writable_schema = ON")  # or a file that is cut short has no rows
        if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            faults.append(str(verdict).splitlines()[-1])
    except sqlite3.Error as error:
        faults.append(str(error))
    rows = {row.number: row for row in _walk(database, 0, 1, faults)}
    if faults:  # what lies beyond a long unreadable stretch can be reached from the other end
        rows |= {row.number: row for row in _walk(database, 2**62, -1, faults)}
    return sorted(rows.values()), next(iter(faults), None)


def _walk(database: sqlite3.Connection, at: int, step: int, faults: list[str]) -> Iterator[Row]:
    """Yield the whole rows beyond a number, and add to `faults` for those that are not."""
    n_unreadable = 0
    while n_unreadable < MOST_UNREADABLE:
        try:
            if (found := database.execute(_NEXT[step], [at]).fetchone()) is None:
                return
            if (row := Row(*found[:-1])).checksum() != found[-1] or (row.number - at) * step < 1:
                raise sqlite3.DataError("a job's checksum is wrong")
        except (sqlite3.Error, TypeError) as error:
            faults.append(str(error))
            at, n_unreadable = at + step, n_unreadable + 1
        else:
            at, n_unreadable = row.number, 0
            yield row
