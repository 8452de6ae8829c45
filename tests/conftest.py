import os
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from hypothesis import HealthCheck, settings

from distrf.engines import devices
from tests.clusters import Processes
from tests.commands import Commands
from tests.problems import frame_and_labels

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

DATA = Path(os.environ.get("DISTRF_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := devices.gpu_problem()):
        pytest.skip(f"no usable GPU: {problem}")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def real_table():
    def read(name):
        if not (DATA / f"{name}.parquet").exists():
            pytest.skip(f"no {name}.parquet in {DATA}")
        return pd.read_parquet(DATA / f"{name}.parquet")

    return read


@pytest.fixture
def parquet_frame(tmp_path):
    """Eight files, with repeated index values, in which y is a copy of column a's sign."""
    X, _ = frame_and_labels(1600)
    frame = X.assign(y=X.a > 0, **{f"unused{i}": 0.5 for i in range(20)})
    for part in range(8):
        frame[part::8].reset_index(drop=True).to_parquet(tmp_path / f"{part}.parquet")
    return dd.read_parquet(tmp_path)


@pytest.fixture
def raw_file():
    def find(name):
        if not (DATA / "raw" / name).exists():
            pytest.skip(f"no raw/{name} in {DATA}")
        return DATA.resolve() / "raw" / name

    return find


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Runs commands in `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISTRF_SCHEDULER", raising=False)
    return Commands(monkeypatch, capsys)


@pytest.fixture(scope="session")
def _cluster():
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=3, **options) as cluster:
        yield cluster


@pytest.fixture
def client(_cluster):
    """A client of three one-thread worker processes, which all tests share. Do not harm them."""
    with Client(_cluster) as client:
        yield client


@pytest.fixture
def processes():
    """A cluster of this test's own, with no workers yet."""
    cluster = Processes()
    yield cluster
    cluster.close()
