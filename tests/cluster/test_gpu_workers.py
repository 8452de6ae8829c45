"""Clusters with GPU workers give the forest of the CPU."""

import subprocess
import sys
import time

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import distrf
from distrf import RandomForestClassifier, RandomForestRegressor, TimeLimitError
from tests.clusters import assert_nothing_is_left, in_background
from tests.gates import LONG_LIMIT, run_out_of_time
from tests.problems import endless_table, fingerprint, split, table

pytestmark = pytest.mark.gpu

X, Y = table(60_000, 12, missing=0.02)


def devices_of(model):
    return sorted(worker.device.split()[0] for worker in model.fit_report_.workers if worker.trees)


def cuda_cluster(**options):
    dask_cuda = pytest.importorskip("dask_cuda")
    return dask_cuda.LocalCUDACluster(n_workers=1, dashboard_address="127.0.0.1:0", **options)


def test_cupy_chunks_train_and_predict_on_dask_cuda():
    cupy = pytest.importorskip("cupy")
    with cuda_cluster() as cluster, Client(cluster) as client:
        rows, labels = (da.from_array(a, 25_000).map_blocks(cupy.asarray) for a in (X, Y))
        model = RandomForestClassifier(30, random_state=0, oob_score=True).fit(rows, labels)
        shares, score = model.predict_proba(rows).compute(), model.score(rows, labels)
        assert_nothing_is_left(client)
    on_cpu = RandomForestClassifier(30, random_state=0, oob_score=True, device="cpu").fit(X, Y)
    assert devices_of(model) == ["cuda"]
    assert model.forest_.fingerprint() == on_cpu.forest_.fingerprint()
    assert (model.oob_score_, score) == (on_cpu.oob_score_, on_cpu.score(X, Y))
    np.testing.assert_array_equal(shares.get(), on_cpu.predict_proba(X))


def count_rmm_allocations():
    import rmm

    resource = rmm.mr.get_current_device_resource()
    if not isinstance(resource, rmm.mr.StatisticsResourceAdaptor):
        rmm.mr.set_current_device_resource(resource := rmm.mr.StatisticsResourceAdaptor(resource))
    return resource.allocation_counts.current_bytes, resource.allocation_counts.peak_bytes


def test_the_rmm_pool_of_dask_cuda_is_used():
    pytest.importorskip("rmm")
    with cuda_cluster(rmm_pool_size="2GB") as cluster, Client(cluster) as client:
        client.run(count_rmm_allocations)
        model = RandomForestClassifier(30, random_state=0).fit(da.from_array(X, 25_000), Y)
        assert_nothing_is_left(client)
        ((held, peak),) = client.run(count_rmm_allocations).values()
    assert held == 0
    assert peak >= model.fit_report_.workers[0].peak_bytes > 0
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, Y, n_estimators=30)


def test_gpu_and_cpu_workers_grow_one_forest_together(processes):
    processes.start(environment={"CUDA_VISIBLE_DEVICES": ""})
    processes.grow_to(2)
    rows, options = da.from_array(X, 7_000), {"n_estimators": 40, "row_groups": 2}
    model = RandomForestClassifier(random_state=0, **options)
    assert devices_of(model.fit(rows, Y)) == ["cpu", "cuda"]
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, Y, **options)
    assert devices_of(model.set_params(device="cuda").fit(rows, Y)) == ["cuda"]
    assert model.forest_.fingerprint() == fingerprint(RandomForestClassifier, X, Y, **options)


def test_sorted_covertype_has_one_fingerprint_everywhere(real_table, processes):
    train = split(real_table("covertype"))[0].sort_values("target", kind="stable")
    rows, labels = train.drop(columns="target"), train.target
    model = RandomForestClassifier(random_state=0)
    found = {"cpu": model.set_params(device="cpu").fit(rows, labels).forest_.fingerprint()}
    for n_streams in (1, 2, 4):
        model.set_params(device="cuda", n_streams=n_streams).fit(rows, labels)
        found[n_streams] = model.forest_.fingerprint()
    processes.grow_to(2)
    lazy = dd.from_pandas(train.reset_index(drop=True), 7)
    found["workers"] = model.fit(lazy.drop(columns="target"), lazy.target).forest_.fingerprint()
    print(found)
    assert devices_of(model) == ["cuda", "cuda"]
    assert len(set(found.values())) == 1


def test_the_commands_train_covertype_on_dask_cuda(real_table, tmp_path):
    pytest.importorskip("dask_cuda")
    train, test = split(real_table("covertype"))
    train.to_parquet(tmp_path / "train.parquet")
    test.to_parquet(tmp_path / "test.parquet")
    for line in (
        "train train.parquet --target target --task classification --output model --workers 1",
        "predict model test.parquet --output predicted.parquet",
    ):
        subprocess.run([sys.executable, "-m", "distrf", *line.split()], cwd=tmp_path, check=True)
    model = distrf.load(tmp_path / "model")
    accuracy = np.mean(
        pd.read_parquet(tmp_path / "predicted.parquet").prediction == test.target.values
    )
    print(accuracy)
    assert devices_of(model) == ["cuda"]
    assert model.fit_report_.workers[0].address.startswith("tcp://")
    assert accuracy >= 0.9049 - 0.003  # scikit-learn's, on this split


def test_a_gpu_that_fails_is_left_out_with_a_warning(processes):
    def fail_every_launch():
        import cupy

        from distrf.engines.cuda.launching import Kernels

        def fail(*arguments, **options):
            raise cupy.cuda.driver.CUDADriverError(214)  # an uncorrectable ECC error

        Kernels.launch = fail

    processes.grow_to(2)
    model, rows = RandomForestClassifier(20, random_state=0, device="cuda"), da.from_array(X, 7_000)
    expected = model.fit(rows, Y).forest_.fingerprint()
    broken = processes.addresses()["worker-0"]
    processes.client.submit(fail_every_launch, workers=[broken]).result()
    with pytest.warns(UserWarning, match=f"{broken} was left out"):
        assert model.fit(rows, Y).forest_.fingerprint() == expected


def test_a_table_over_the_limit_is_streamed_through_the_gpu_from_the_host():
    rows, labels = table(6_000_000, 32)
    model = RandomForestClassifier(4, max_depth=12, random_state=0, device="cuda")
    expected = model.fit(rows, labels).forest_.fingerprint()
    (worker,) = model.set_params(max_memory="100MB").fit(rows, labels).fit_report_.workers
    assert (model.forest_.fingerprint(), worker.placement) == (expected, "host")
    assert worker.peak_bytes <= 100e6


def test_a_limit_stops_the_middle_of_a_batch(gate):
    RandomForestRegressor(1, device="cuda").fit(X, Y)  # compiles
    model = RandomForestRegressor(200, max_time=LONG_LIMIT, device="cuda")
    gate.close()
    with in_background(model.fit, *endless_table()) as fit:
        gate.wait()
        gate.open()
        time.sleep(0.1)  # for the launch; a thread that waits for a GPU may show no work
        run_out_of_time()
        with pytest.raises(TimeLimitError, match="grow"):
            fit.result(30)
