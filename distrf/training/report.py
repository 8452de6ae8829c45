"""What a fit tells about how it went."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerReport:
    """One worker's part in a fit.

    Attributes
    ----------
    address : the worker's, or "local" for a fit in one process
    device : "cpu", or "cuda" and the GPU's name
    trees : how many of the forest's trees it grew
    peak_bytes : the most that the fit held on that device
    placement : where its rows were: "device", or in pieces on its "host" or its "disk"
    rows : how many of the table's rows it held; None in a model that did not record it
    """

    address: str
    device: str
    trees: int
    peak_bytes: int
    placement: str = "device"
    rows: int | None = None


@dataclass(frozen=True)
class FitReport:
    """A fitted estimator's `fit_report_`.

    Attributes
    ----------
    seconds : the time of each step, in order
    stopped_early : whether `max_time` ended the fit before it had all its trees
    workers : each worker that took part
    passes : how often a row was read, as a mean; None in a model that did not record it
    bytes_read : the size in memory of the columns that were read, over all passes; likewise
    """

    seconds: dict[str, float]
    stopped_early: bool
    workers: tuple[WorkerReport, ...]
    passes: float | None = None
    bytes_read: int | None = None
