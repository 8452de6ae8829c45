"""A device is chosen when a fit needs one, and one that cannot be used is explained."""

import subprocess
import sys

import pytest

import distrf
from distrf import DeviceError, RandomForestClassifier
from distrf.engines import devices
from tests.problems import table


def test_importing_touches_no_gpu_and_compiles_nothing():
    script = (
        "import sys; from distrf import RandomForestClassifier, get_handle; "
        "print(sorted({'numba', 'distrf.engines.cuda'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


@pytest.fixture
def broken_gpu(monkeypatch):
    monkeypatch.setattr(devices, "count_gpus", lambda: 1)
    monkeypatch.setattr(devices, "gpu_problem", lambda: "the driver is too old.")


def test_cuda_without_a_usable_gpu_gives_the_cause(broken_gpu):
    with pytest.raises(DeviceError, match="the driver is too old"):
        RandomForestClassifier(device="cuda").fit(*table())


def test_auto_warns_of_a_gpu_that_it_cannot_use(broken_gpu):
    with pytest.warns(UserWarning, match="has a GPU, but trains on the CPU because the driver"):
        model = RandomForestClassifier(2).fit(*table())
    assert model.fit_report_.workers[0].device == "cpu"


@pytest.mark.skipif(devices.count_gpus() > 0, reason="this host has a GPU")
@pytest.mark.filterwarnings("error")
def test_with_no_gpu_auto_is_quiet_and_cuda_is_refused(client):
    for where in (None, client):
        report = RandomForestClassifier(3, client=where).fit(*table()).fit_report_
        assert {worker.device for worker in report.workers} == {"cpu"}
        with pytest.raises(distrf.DeviceError, match="no driver shows one"):
            RandomForestClassifier(3, client=where, device="cuda").fit(*table())
