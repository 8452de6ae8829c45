import contextlib
import shutil
import subprocess

import dask
import pytest

from tests.paths import ROOT
from tests.service.restartable import Restartable
from tests.service.rows import ROWS


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("no openssl")
    folder = tmp_path_factory.mktemp("tls") / "our keys"
    subprocess.run([ROOT / "scheduler/make-certificates.sh", folder, "sales"], check=True)
    return folder


@pytest.fixture
def serve(run, processes, monkeypatch):
    """Gives a cluster with no workers the plugin, with these settings, and returns its Jobs."""
    ROWS.to_parquet("rows.parquet")
    monkeypatch.setenv("DISTRF_SCHEDULER", processes.address)

    def serve(**settings):
        with dask.config.set({f"distrf.{name}": value for name, value in settings.items()}):
            return processes.jobs()

    return serve


@pytest.fixture
def jobs(serve, processes):
    """A plain cluster with one worker of one thread."""
    processes.grow_to(1)
    return serve()


@pytest.fixture
def service(run, tmp_path_factory, monkeypatch, _fork_server):
    """A scheduler with a state folder, which has yet to be started."""
    ROWS.to_parquet("rows.parquet")
    with contextlib.closing(Restartable(tmp_path_factory.mktemp("state"))) as service:
        monkeypatch.setenv("DISTRF_SCHEDULER", service.address)
        yield service
