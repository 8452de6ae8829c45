"""Jobs as text."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from distrf.cli import printing
from distrf.service.wording import moment, printable

if TYPE_CHECKING:
    from distrf.service.records import Brief, JobRecord

_HEADER = "ID NAME STATE TREES WORKERS DEVICES PEAK SUBMITTED TIME KIND OWNER ERROR"


def table(jobs: Iterable[Brief]) -> str:
    from dask.utils import format_bytes, format_time

    now, rows = time.time(), [_HEADER.split()]
    rows += [
        [
            job.id,
            _on_one_line(job.name or "-"),
            job.state,
            f"{job.trees}/{job.n_trees or '?'}" if job.kind in ("train", "tune") else "-",
            str(job.n_workers),
            ", ".join(job.devices) or "-",
            format_bytes(job.peak_bytes),
            moment(job.submitted_at),
            format_time(max(0.0, (job.ended_at or now) - job.submitted_at)),
            job.kind,
            _on_one_line(job.owner or "-"),
            _on_one_line(job.error or "")[:80],
        ]
        for job in jobs
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def status(job: JobRecord) -> str:
    times = {"submitted": job.submitted_at, "started": job.started_at, "ended": job.ended_at}
    scores = {"scores": job.scores} if job.kind == "evaluate" else job.scores
    lines = [
        ("name", job.name),
        ("owner", job.owner),
        ("priority", job.priority),
        ("waits for", job.waiting_for),
        *((label, at and moment(at)) for label, at in times.items()),
        ("driver", job.driver),
        ("attempts", job.attempts if job.attempts > 1 else None),
        ("step", job.step if job.is_active else None),
        ("trees", job.n_trees and f"{job.trees} of {job.n_trees}"),
        *(("worker", printing.worker_line(worker)) for worker in job.workers),
        ("fingerprint", job.fingerprint),
        *(printing.score_lines(scores) if job.scores and scores else ()),
        ("error", job.error),
        *(("" if at else "spec", text) for at, text in enumerate(_settings(job.spec or {}))),
    ]
    shown = printing.as_lines(*((label, text) for label, text in lines if text))
    return printable(f"Job {job.id}, to {job.kind}, is {job.state}\n{shown}")


def outcome(job: JobRecord) -> str | None:
    """Return what the command would have printed, had it not been detached."""
    if not job.summary:
        progress = f", with {job.trees} of {job.n_trees} trees" if job.n_trees else ""
        return None if job.state == "failed" else f"Job {job.id}: {job.state}{progress}."
    if job.kind == "evaluate":
        return printing.line_of(job.summary["scores"])
    wording = printing.of_predictions if job.kind == "predict" else printing.of_fit
    return printable(wording(job.summary))


def _settings(spec: Mapping[str, Any]) -> Iterator[str]:
    """Yield what a spec sets. A parameter that is None or False has been set to that."""
    for name, value in spec.items():
        if name in ("problem", "text"):
            yield from _settings(value)
        elif name == "parameters":
            yield from (f"{own}: {json.dumps(value[own], ensure_ascii=False)}" for own in value)
        elif name not in ("kind", "verbose") and value not in (None, [], {}):
            yield f"{name}: {json.dumps(value, ensure_ascii=False)}"


def _on_one_line(text: str) -> str:
    return text if text.isprintable() else printable(" ".join(text.split()))
