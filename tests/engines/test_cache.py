"""Compiled kernels are shared, never stale, and optional."""

import importlib
import multiprocessing
import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import numba
import numpy as np
import pytest

import distrf
from distrf.engines.cpu import compiling
from tests.paths import ROOT
from tests.processes import fork, forked
from tests.streaming import streamed_at_random

COMPILED, LOADED = 10, 11  # exit codes

# Prints whether a small kernel was compiled or loaded, and what it computes.
USE_A_KERNEL = """
import numpy as np
from distrf.engines.cpu.drawing import draw_counts

counts = np.zeros(50, np.uint32)
draw_counts(np.uint64(1), np.array([2**32], np.uint64), True, 0, counts)
print("loaded" if draw_counts.compile().stats.cache_hits else "compiled", *counts)
"""


def start(cache, script=USE_A_KERNEL, cwd=None):
    environment = os.environ | {"DISTRF_CACHE_DIR": str(cache), "PYTHONDONTWRITEBYTECODE": "1"}
    return subprocess.Popen(
        [sys.executable, "-c", script], env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True
    )


def output(process):
    said = process.communicate()[0].split()
    assert process.returncode == 0
    return said[0], said[1:]


@pytest.fixture
def install(tmp_path):
    """A copy of the package, which processes started in its folder import."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(distrf.__file__).parent, tmp_path / "install" / "distrf", ignore=ignored)
    return tmp_path / "install"


def double(number):
    return 2 * number


def use_a_tiny_kernel(cache, together):
    """Exit with LOADED or COMPILED."""
    os.environ["DISTRF_CACHE_DIR"] = str(cache)
    kernel = compiling.Kernel(double, ((numba.int64,),))
    together.wait(60)
    assert kernel(4) == 8
    sys.exit(LOADED if kernel.compile().stats.cache_hits else COMPILED)


def ways_of(n_processes, cache):
    together = multiprocessing.get_context("forkserver").Barrier(n_processes)
    processes = [fork(use_a_tiny_kernel, cache, together) for _ in range(n_processes)]
    for process in processes:
        process.join(60)
    return sorted(process.exitcode for process in processes)


@pytest.mark.usefixtures("_fork_server")
def test_processes_that_start_together_compile_once_between_them(tmp_path):
    assert ways_of(4, tmp_path) == [COMPILED, LOADED, LOADED, LOADED]


@pytest.mark.usefixtures("_fork_server")
def test_a_frozen_process_that_holds_the_lock_keeps_nobody_from_a_cached_kernel(tmp_path):
    assert ways_of(1, tmp_path) == [COMPILED]
    (lock,) = tmp_path.rglob("double.lock")
    with filelock.FileLock(lock):
        assert ways_of(1, tmp_path) == [LOADED]


def test_a_change_in_another_file_is_never_served_stale(install, tmp_path):
    before = output(start(tmp_path / "cache", cwd=install))
    rows = install / "distrf" / "table" / "rows.py"
    rows.write_text(rows.read_text().replace("MIX_STEP = 0x9E", "MIX_STEP = 0x8E"))
    after = output(start(tmp_path / "cache", cwd=install))
    assert after[0] == "compiled"
    assert after[1] != before[1]


def test_a_change_in_an_included_cuda_file_changes_the_source(install, tmp_path):
    script = "from distrf.engines.cuda.sources import TABLE; print(*TABLE.source().split())"
    before = output(start(tmp_path, script, install))
    with (install / "distrf/engines/cuda/kernels/common.cuh").open("a") as header:
        header.write("// changed\n")
    assert output(start(tmp_path, script, install)) != before


@pytest.mark.parametrize("cache", ["cache", "file/cache"], ids=["writable cache", "no cache"])
def test_nothing_is_written_to_the_install(install, tmp_path, cache):
    (tmp_path / "file").touch()
    before = sorted(install.rglob("*"))
    assert output(start(tmp_path / cache, cwd=install))[0] == "compiled"
    assert sorted(install.rglob("*")) == before


def test_warm_fills_the_cache_and_clear_empties_only_ours(run, tmp_path, monkeypatch):
    """One small kernel stands for them all."""
    importlib.import_module("distrf.engines.cpu.engine")  # so that its own go to the real list
    monkeypatch.setenv("DISTRF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "KERNELS", [])
    compiling.kernel((numba.int64,))(double)
    (tmp_path / "cpu-notes").mkdir()
    assert run("cache warm --device cpu") == f"1 CPU kernels are in {tmp_path}\n"
    assert len(list(tmp_path.rglob("*double*.nbc"))) == 1
    run("cache clear")
    assert [path.name for path in tmp_path.iterdir()] == ["cpu-notes"]


def use_every_kernel():
    X = np.random.default_rng(0).random((500, 3))
    options = {"max_leaf_nodes": 9, "quantiles": True, "oob_score": True, "device": "cpu"}
    model = distrf.RandomForestRegressor(**options, ccp_alpha=1e-9, oob_importance=True).fit(
        X, X[:, 0]
    )
    model.predict_quantiles(X.astype("f4"), 0.5), model.feature_importances_
    distrf.ExtraTreesClassifier(2, max_depth=1, device="cpu").fit(X, np.arange(500) % 3).predict(X)
    distrf.RandomForestRegressor(1, monotonic_cst=[1, 0, 0]).fit(X, X[:, 0])
    distrf.RandomForestRegressor(1, device="cpu").fit(X, X[:, :2])
    distrf.RandomForestClassifier(1, criterion="entropy", device="cpu").fit(X, X[:, 0] > 0.5)
    with streamed_at_random(0, len(X)):
        model.set_params(n_estimators=2, oob_score=False, max_depth=3).fit(X, X[:, 0])


def use_every_kernel_with_no_compiler():
    numba.core.dispatcher.Dispatcher.compile = None  # which also loads from the cache
    use_every_kernel()


@pytest.mark.usefixtures("_fork_server")
def test_a_process_that_is_warm_compiles_and_loads_nothing_more():
    """A forked process has been warmed as `cache warm` does it."""
    with forked(use_every_kernel_with_no_compiler) as process:
        process.join(120)
        assert process.exitcode == 0


@pytest.mark.slow
def test_a_cache_that_was_warmed_from_empty_has_every_kernel(tmp_path):
    warm = "from tests.commands import call; call('cache warm --device cpu')"
    output(start(tmp_path, warm, ROOT))
    warmed = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")}
    output(start(tmp_path, f"import {__name__} as own; print(own.use_every_kernel())", ROOT))
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb?")} == warmed != {}


@pytest.mark.gpu
def test_a_cuda_variant_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path):
    script = """
from distrf.engines.cuda import compiling, launching, sources
compile_, said = compiling._compile, ["loaded"]
compiling._compile = lambda source: said.append("compiled") or compile_(source)
launching.kernels(sources.PREDICT)
print(said[-1])
"""
    ways = [output(process)[0] for process in [start(tmp_path, script) for _ in range(3)]]
    assert sorted(ways) == ["compiled", "loaded", "loaded"]
    (binary,) = (path for path in tmp_path.rglob("predict-*") if path.suffix != ".lock")
    binary.write_bytes(binary.read_bytes()[:-10])
    assert output(start(tmp_path, script))[0] == "compiled"


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["numpy", "cupy"])
def test_on_a_gpu_a_new_shape_compiles_nothing_and_the_cpu_engine_is_not_needed(
    tmp_path, monkeypatch, library
):
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path / "cupy"))
    script = f"""
import pathlib, sys, {library}, numpy, distrf
for shape in (3_000, 5), (300_000, 40), (20_000, 300):
    X = numpy.random.default_rng(0).random(shape, "f4")
    X, y = {library}.asarray(X), {library}.asarray(X[:, 0] > X[:, 1])
    distrf.RandomForestClassifier(3, device="cuda").fit(X, y)
    print(len(list(pathlib.Path({str(tmp_path)!r}).rglob("*"))))
print("distrf.engines.cpu" in sys.modules)
"""
    first, (*later, has_cpu_engine) = output(start(tmp_path, script))
    assert int(first) > 0
    assert (later, has_cpu_engine) == ([first, first], "False")
