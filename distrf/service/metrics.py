"""The jobs' figures on the scheduler's Prometheus endpoint."""

from __future__ import annotations

import math
import time
from collections.abc import Container, Iterator

from prometheus_client import registry
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from distrf.cluster.job_state import JobState
from distrf.service.history import History
from distrf.service.records import ACTIVE

WAIT_SECONDS = 1, 10, 60, 600, 3_600, 6 * 3_600, 24 * 3_600, math.inf


class Waits:
    """How long jobs were queued, each time that one started."""

    def __init__(self) -> None:
        self.n_within = dict.fromkeys(WAIT_SECONDS, 0)
        self.seconds = 0.0

    def add(self, seconds: float) -> None:
        self.seconds += seconds
        for most in self.n_within:
            self.n_within[most] += seconds <= most


class Collector(registry.Collector):
    def __init__(self, history: History, waits: Waits, present: Container[str]) -> None:
        self._history, self._waits, self._present = history, waits, present

    def describe(self) -> list[Metric]:
        """Return no metrics to register, so that two schedulers in one process do not clash."""
        return []

    def collect(self) -> Iterator[Metric]:
        history, jobs = self._history, [job.record for job in self._history.active.values()]
        active = GaugeMetricFamily("distrf_fits", "Fits that have not ended", labels=["state"])
        ended = CounterMetricFamily("distrf_fits_ended", "Fits that have ended", labels=["state"])
        for state in JobState:
            if state in ACTIVE:
                active.add_metric([state], sum(job.state == state for job in jobs))
            else:
                ended.add_metric([state], history.n_ended[state])
        memory = GaugeMetricFamily(
            "distrf_fit_peak_bytes",
            "The most that a worker's latest fit has held on its device",
            labels=["worker", "device"],
        )
        for address, worker in history.latest_reports.items():
            if address in self._present:
                memory.add_metric([address, worker["device"]], worker["peak_bytes"])
        yield from (active, ended, memory, *self._of_the_queue())
        yield CounterMetricFamily("distrf_trees_grown", "Trees grown", history.n_trees_grown)
        is_failing = int(history.fault is not None)
        yield GaugeMetricFamily("distrf_store_failing", "1 while jobs are refused", is_failing)

    def _of_the_queue(self) -> Iterator[Metric]:
        jobs, now = self._history.active.values(), time.time()
        waited = [now - job.queued_at for job in jobs if job.record.state == JobState.QUEUED]
        yield GaugeMetricFamily("distrf_queue_length", "Jobs that are queued", len(waited))
        yield GaugeMetricFamily(
            "distrf_queue_longest_wait_seconds",
            "The longest that a job which is queued has waited",
            max(waited, default=0.0),
        )
        yield HistogramMetricFamily(
            "distrf_queue_wait_seconds",
            "How long jobs were queued before they started",
            buckets=[(floatToGoString(most), n) for most, n in self._waits.n_within.items()],
            sum_value=self._waits.seconds,
        )
