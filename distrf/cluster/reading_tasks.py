"""What workers run to survey and bin partitions."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from dask.sizeof import sizeof

from distrf.cluster.tasks import worker_engine
from distrf.engines.engine import Engine
from distrf.errors import DeviceError
from distrf.table.adapters import Features, Partition
from distrf.table.binned import Table
from distrf.table.schema import Schema, infer_schema
from distrf.table.survey import Survey
from distrf.table.targets import TargetCodec
from distrf.training import steps
from distrf.training.plan import Plan
from distrf.training.settings import Resources
from distrf.training.source import Result
from distrf.training.steps import Asked, Expected

sizeof.register(Survey)(lambda found: sizeof([found.sample.features, found.targets]))
sizeof.register(Partition)(lambda rows: sizeof([rows.features, rows.targets, rows.weights]))


def survey(resources: Resources, partition: Partition, asked: Asked, span: range) -> Survey:
    def step(engine: Engine) -> Survey:
        found = steps.survey_partition(engine, partition, asked, span)
        return _with_features(found, engine.export(found.sample.features))

    return _read(resources, step)


def without_features(found: Survey) -> Survey:
    """What the client needs."""
    return _with_features(found, np.empty((found.sample.n_rows, 0)))


def without_targets(found: Survey) -> Survey:
    """What `find_schema` needs."""
    return replace(found, targets=(), weights=None)


def _with_features(found: Survey, features: Features) -> Survey:
    return replace(found, sample=replace(found.sample, features=features))


def find_schema(
    resources: Resources, targets: TargetCodec, n_bins: int, *surveys: Survey
) -> Schema:
    return _read(resources, lambda engine: infer_schema(engine, surveys, targets, n_bins))


def bin_rows(
    resources: Resources, partition: Partition, plan: Plan, expected: Expected
) -> list[Table]:
    return _read(resources, lambda engine: steps.bin_partition(engine, partition, plan, expected))


def _read(resources: Resources, step: Callable[[Engine], Result]) -> Result:
    """A partition is read where it lies: on that worker's GPU if it has one that works."""
    if resources.device != "cpu":
        # If the GPU has failed, the worker's probe or table fails too, and is reported.
        with (
            contextlib.suppress(DeviceError),
            worker_engine(replace(resources, device="auto")) as engine,
        ):
            return step(engine)
    with worker_engine(replace(resources, device="cpu")) as engine:
        return step(engine)
