"""Connections to DuckDB, which is imported and started once, and only when it is needed."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def connect(reads_files: bool) -> Any:
    """Return a connection of the caller's own, with its own temporary tables."""
    return _database(reads_files).cursor()


@contextlib.contextmanager
def connect_to_text(text: str) -> Iterator[tuple[Any, str]]:
    """Yield a connection, and the path of a file that holds the text."""
    with tempfile.TemporaryDirectory(prefix="distrf-") as folder, connect(True) as connection:
        path = Path(folder, "rows.csv")
        path.write_bytes(text.encode())
        yield connection, str(path)


def error_type() -> type[Exception]:
    import duckdb

    return duckdb.Error


@functools.cache
def _database(reads_files: bool) -> Any:
    import duckdb

    settings: dict[str, Any] = {
        "enable_external_access": reads_files,
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
    }
    database = duckdb.connect(config=settings)
    database.execute("SET GLOBAL TimeZone = 'UTC'")  # so that a filter means the same on every host
    return database
