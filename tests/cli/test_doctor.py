"""`distrf doctor` explains what is wrong, and a fit refuses a worker of another release."""

import importlib.metadata

from typer.testing import CliRunner

from distrf.cli.app import app
from distrf.cluster import checkup
from distrf.engines import devices
from tests.broken_workers import (
    OTHER_VERSION,
    break_growth,
    change_the_forest_version,
    show_a_broken_gpu,
)


def doctor(*arguments):
    done = CliRunner().invoke(app, ["doctor", *arguments], catch_exceptions=False)
    return done.exit_code, done.stdout


def test_a_sound_cluster_has_no_problems(client, device):
    status, said = doctor("--scheduler", client.scheduler.address)
    assert (status, said.count("tiny fit  works"), said.count(" free\n")) == (0, 4, 4), said
    assert device == "cpu" or said.count("device    cuda (") == 4
    assert all(address in said for address in client.nthreads())


def test_each_workers_fault_is_explained(processes):
    assert "has no workers" in doctor("--scheduler", processes.address)[1]
    processes.grow_to(3, environment={"CUDA_VISIBLE_DEVICES": ""})
    faults = {
        change_the_forest_version: f"(forest version {OTHER_VERSION}) and the client has",
        show_a_broken_gpu: "GPU that cannot be used, because CuPy cannot be imported",
        break_growth: "tiny fit fails with DeviceError",
    }
    for fault, address in zip(faults, sorted(processes.client.nthreads()), strict=True):
        processes.client.run(fault, workers=[address])
    status, said = doctor("--scheduler", processes.address)
    assert status == 1
    for section, message in zip(said.split("\nworker ")[1:], faults.values(), strict=True):
        assert message in section


def test_a_missing_driver_and_a_mismatched_dask_cuda_are_explained(monkeypatch):
    installed = checkup._installed() | {"dask-cuda": "26.10.0"}
    monkeypatch.setattr(checkup, "_installed", lambda: installed)
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: ["distributed==2020.1.0"])
    monkeypatch.setattr(devices, "count_gpus", lambda: 0)
    status, said = doctor()
    assert status == 1
    assert "dask-cuda 26.10.0 needs distributed==2020.1.0" in said
    assert "no driver shows one" in said
