"""Heavy libraries are imported only by what needs them."""

import subprocess
import sys

import pytest

import distrf
from tests.problems import FEATURES, customers

HEAVY = {"dask", "distributed", "duckdb", "numba", "numpy", "pandas", "pyarrow", "sklearn"}


def imported_by(code):
    report = "import atexit, sys; atexit.register(lambda: print('modules', *sys.modules))"
    done = subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.rpartition("modules")[2].split()) & HEAVY


def command(line):
    return f"from distrf.cli import main; sys.argv[1:] = {line.split()!r}; main()"


@pytest.mark.parametrize("code", ["import distrf", command("--help"), command("train --help")])
def test_importing_and_help_load_no_heavy_library(code):
    assert imported_by(code) == set()


def test_loading_and_predicting_here_need_no_dask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = customers()
    distrf.RandomForestClassifier(2, max_memory="1GB").fit(rows[FEATURES], rows.label).save("model")
    rows.to_parquet("rows.parquet")
    code = f"""
import distrf, pandas
rows, model = pandas.read_parquet("rows.parquet"), distrf.load("model")
model.predict_proba(rows[{FEATURES}]), distrf.evaluate(model, rows, rows.label)
{command("predict model rows.parquet --output out.csv")}
"""
    found = imported_by(code)
    assert "sklearn" in found
    assert not found & {"dask", "distributed"}


def test_asking_after_jobs_loads_nothing_that_dask_does_not(processes):
    processes.jobs()
    listing = command(f"jobs list --scheduler {processes.address}")
    assert imported_by(listing) <= imported_by("import distributed")


def test_every_public_name_is_listed_and_no_other_is_made_up():
    assert all(getattr(distrf, name) for name in distrf.__all__)
    assert set(distrf.__all__) <= set(dir(distrf))
    with pytest.raises(AttributeError, match="RandomForest'"):
        distrf.RandomForest  # noqa: B018
