"""The scheduler's answers to questions about its jobs. None of them waits for the store."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Collection
from typing import Any

from distrf.service.history import History

# The first release's client takes no others.
_FIRST_FIELDS = (
    *("id", "name", "state", "step", "trees", "n_trees", "workers", "error", "output", "driver"),
    *("attempts", "summary", "submitted_at", "ended_at"),
)


class Answers:
    def __init__(self, history: History) -> None:
        self._history = history

    async def job(self, id_or_name: str, wait: float = 0.0) -> dict[str, Any]:
        """Return a job and its log as JSON, once it has ended or `wait` seconds have passed."""
        if wait and (job := self._history.unfinished(id_or_name)):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(job.ended.wait(), wait)
        found = self._history.find(id_or_name)
        return self._with_store(job=found and found.row.record, log=found and found.row.log)

    def listing(self, states: Collection[str], owner: str | None, brief: bool) -> dict[str, Any]:
        """Return the jobs as a JSON list, with one on each line."""
        lines = ",\n".join(
            job.brief if brief else job.row.record
            for job in self._history.entries()
            if (not states or job.state in states) and owner in (None, job.owner)
        )
        return self._with_store(jobs=f"[\n{lines}\n]" if lines else "[]")

    def for_the_first_release(self, id_or_name: str | None = None) -> list[dict[str, Any]]:
        history = self._history
        entries = history.entries() if id_or_name is None else [history.find(id_or_name)]
        records = (json.loads(entry.row.record) for entry in entries if entry)
        return [{name: record[name] for name in _FIRST_FIELDS} for record in records]

    def _with_store(self, **answer: Any) -> dict[str, Any]:
        history = self._history
        return answer | {"is_durable": history.recorder is not None, "fault": history.fault}
