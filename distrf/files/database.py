"""Connections to DuckDB. Starting a database takes longer than reading a small file."""

from __future__ import annotations

import functools
from typing import Any

import duckdb


def connect(reads_files: bool) -> Any:
    """Return a connection of the caller's own, with its own temporary tables."""
    return _database(reads_files).cursor()


@functools.cache
def _database(reads_files: bool) -> Any:
    settings: dict[str, Any] = {
        "enable_external_access": reads_files,
        "autoinstall_known_extensions": False,
        "python_enable_replacements": False,
    }
    database = duckdb.connect(config=settings)
    database.execute("SET GLOBAL TimeZone = 'UTC'")  # so that a filter means the same on every host
    return database
