"""The example scripts, and the code in the architecture page, run as they are written."""

import re
import runpy
from pathlib import Path

import pandas as pd
import pytest

from tests.paths import ROOT
from tests.problems import table


@pytest.fixture
def example(quick_nannies, capsys, monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_demo_trains_on_a_local_cluster(example):
    said = example("local_cluster.py")
    assert said.count("tcp://") == 2
    assert "The same forest as in one process: True" in said


def test_the_search_marks_its_large_trials(example):
    said = example("tuning.py")
    assert "over max_memory" in said
    assert "The best forest has 30 trees" in said


def test_the_script_for_cuml_runs(example):
    said = example("cuml_script.py")
    assert "with no cluster: True" in said
    assert float(re.search(r"held-out rows: (.*)", said)[1]) > 0.85


def test_the_nightly_job_publishes_a_model_only_if_it_scores_well(example, processes, run):
    processes.grow_to(1)
    X, y = table(600)
    rows = pd.DataFrame(X).rename(columns=str).assign(churned=y > 0)
    rows.to_parquet("good.parquet")
    rows.assign(churned=rows.index % 2 == 0).to_parquet("noise.parquet")
    flags = "--target", "churned", "--folder", ".", "--scheduler", processes.address
    assert "Published" in example("nightly.py", "good.parquet", *flags)
    published = Path("current.distrf").read_bytes()
    with pytest.raises(SystemExit, match="stays as it was"):
        example("nightly.py", "noise.parquet", *flags)
    assert Path("current.distrf").read_bytes() == published


@pytest.mark.gpu
def test_the_example_of_a_handles_streams_runs(client):
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.S
    )
    names = {"client": client}
    exec(code, names)
    assert names["totals"] == [3.0 * n for n in range(4)]
