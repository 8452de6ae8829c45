"""A job's states, id and owner. `distrf jobs` needs these, and must not wait for NumPy."""

from __future__ import annotations

import getpass
import os
import uuid
from enum import StrEnum

import dask

OWNER = "distrf.owner"
CANCELLED = "distrf-cancelled"  # in the metadata of every scheduler that has the jobs plugin


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"  # early, by max_time
    FAILED = "failed"
    CANCELLED = "cancelled"


def new_id() -> str:
    return uuid.uuid4().hex[:10]


def claimed_owner() -> str:
    """Return the name that this process gives for its jobs. Nothing checks it."""
    try:
        return str(dask.config.get(OWNER, None) or getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())
