"""The jobs' figures on the scheduler's Prometheus endpoint."""

from __future__ import annotations

from collections.abc import Container, Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from distrf.cluster.job_state import JobState
from distrf.service.history import ACTIVE, History


class Collector(registry.Collector):
    def __init__(self, history: History, present: Container[str]) -> None:
        self._history, self._present = history, present

    def describe(self) -> list[Metric]:
        """Return no metrics to register, so that two schedulers in one process do not clash."""
        return []

    def collect(self) -> Iterator[Metric]:
        history, jobs = self._history, list(self._history.jobs.values())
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
        latest = {worker["address"]: worker for job in jobs for worker in job.workers}
        for address, worker in latest.items():
            if address in self._present:
                memory.add_metric([address, worker["device"]], worker["peak_bytes"])
        yield from (active, ended, memory)
        yield CounterMetricFamily("distrf_trees_grown", "Trees grown", history.n_trees_grown)
