"""Examine a host for `distrf doctor`, and tell what is wrong with it."""

from __future__ import annotations

import importlib.metadata
import platform
import time
from dataclasses import dataclass, field

import numpy as np
from distributed import Client
from packaging.requirements import Requirement

from distrf.cluster.session import Call, Session
from distrf.engines import devices
from distrf.engines.opening import new_arena
from distrf.engines.rules import Criterion
from distrf.engines.stop import Stop
from distrf.table.partition import as_partition
from distrf.table.rows import mix
from distrf.training.driver import train
from distrf.training.runner import LocalRunner
from distrf.training.settings import Resources, Settings, release
from distrf.training.source import memory_source

PACKAGES = ("dask", "distributed", "numpy", "numba", "cupy-cuda12x", "cupy-cuda13x", "dask-cuda")
GPU_PACKAGES = frozenset(PACKAGES[4:])

_TINY_FOREST = Settings(
    n_trees=4,
    criterion=Criterion.GINI,
    random_cuts=False,
    seed=0,
    seed_is_given=True,
    n_bins=255,
    categorical=frozenset(),
    max_features=2,
    max_depth=None,
    max_leaves=None,
    min_samples_split=2,
    min_samples_leaf=1,
    min_weight_fraction_leaf=0.0,
    min_impurity_decrease=0.0,
    bootstrap=True,
    max_samples=None,
    class_weight=None,
    n_groups=1,
    quantiles=False,
    out_of_bag=False,
    max_time=None,
    checkpoint=None,
    verbose=False,
)


@dataclass
class Checkup:
    versions: dict[str, str]
    device: str = ""
    free_bytes: int = 0  # on that device
    fingerprint: str = ""  # of a tiny forest, which is the same on every sound host
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def examine() -> Checkup:
    """Return this host's versions and problems, after fitting a tiny forest on it."""
    installed = _installed()
    checkup = Checkup({"distrf": release(), "python": platform.python_version(), **installed})
    checkup.problems += _broken_pins(installed)
    if problem := devices.unused_gpu("auto"):
        checkup.problems.append(f"It has a GPU that cannot be used, because {problem}")
    elif (problem := devices.gpu_problem()) and GPU_PACKAGES & installed.keys():
        checkup.notes.append(f"CUDA packages are installed, but there is no GPU: {problem}")
    try:
        _fit_a_tiny_forest(checkup)
    except Exception as error:  # whatever it is, it is the diagnosis
        checkup.problems.append(f"A tiny fit fails with {type(error).__name__}: {error}")
    return checkup


def examine_workers(client: Client, own: Checkup, seconds: float) -> dict[str, Checkup]:
    """Examine each worker, and compare it with this host. They have `seconds` to answer."""
    with Session(client, None, Stop()) as session:
        addresses, deadline = sorted(client.nthreads()), time.monotonic() + seconds
        calls = {address: Call(session.submit("doctor", address, examine)) for address in addresses}
        while (
            waiting := [c for c in calls.values() if not c.done()]
        ) and time.monotonic() < deadline:
            session.wait(waiting)
        found = {address: _outcome(call, seconds) for address, call in calls.items()}
    for checkup in found.values():
        checkup.problems += _differences(checkup, own) if checkup.versions else []
    return found


def _outcome(call: Call, seconds: float) -> Checkup:
    if not call.done():
        return Checkup({}, problems=[f"It did not answer in {seconds:g} s: it is busy or frozen."])
    try:
        return call.result()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        return Checkup(
            {}, problems=[f"It cannot run distrf ({cause}). Install this version there."]
        )


def _differences(worker: Checkup, client: Checkup) -> list[str]:
    found = [
        f"It has {name} {worker.versions.get(name)} and the client has {client.versions[name]}. "
        "Install the same on both."
        for name in ("distrf", "dask", "distributed")
        if worker.versions.get(name) != client.versions[name]
    ]
    if worker.fingerprint and client.fingerprint and worker.fingerprint != client.fingerprint:
        found.append("Its tiny forest is not the client's, so it grows other trees.")
    return found


def _installed() -> dict[str, str]:
    versions = {}
    for name in PACKAGES:
        try:
            versions[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return versions


def _broken_pins(installed: dict[str, str]) -> list[str]:
    """Describe each installed package that breaks dask-cuda's pins, which another package has."""
    try:
        pins = importlib.metadata.requires("rapids-dask-dependency") or []
    except importlib.metadata.PackageNotFoundError:
        return []
    return [
        f"dask-cuda {installed['dask-cuda']} needs {pin}, but {installed[pin.name]} is installed."
        for pin in map(Requirement, pins if "dask-cuda" in installed else [])
        if pin.name in installed and not pin.specifier.contains(installed[pin.name], True)
    ]


def _fit_a_tiny_forest(checkup: Checkup) -> None:
    X = (mix(0, np.arange(8_000)) % np.uint64(1_000)).reshape(-1, 4)
    source = memory_source(as_partition(X, (X[:, 0] + X[:, 1]) // 700))
    # Chosen here, since "auto" would warn of a GPU that `examine` has reported already.
    resources = Resources(devices.choose("auto"), n_streams=1, n_jobs=1)
    with LocalRunner.open(source, resources, Stop()) as runner:
        checkup.device = runner.engine.name
        checkup.free_bytes = new_arena(runner.engine.handle.device, None).room()
        checkup.fingerprint = train(runner, _TINY_FOREST, None).forest.fingerprint()
