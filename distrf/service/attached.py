"""A command that its own client drives, as a job that others can see and cancel."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any

from distributed import Client

from distrf.cluster.tracking import Tracker, tracked
from distrf.service.job_warnings import logging_warnings
from distrf.service.portable import shown
from distrf.workflows import specs


@contextlib.contextmanager
def attached(client: Client, spec: Any, job_id: str | None) -> Iterator[Tracker]:
    with tracked(client, job_id) as tracker, logging_warnings(tracker):
        # As JSON, since Dask's messages cannot hold every number.
        tracker.update(kind=specs.kind_of(spec), spec=json.dumps(shown(spec)))
        yield tracker
