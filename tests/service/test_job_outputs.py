"""What a detached job keeps, removes and hands over, and the memory that it may take."""

from pathlib import Path

import pytest

import distrf
from distrf import host
from distrf.workflows.summary import model_digest
from tests.gates import LONG_LIMIT, give_a_task_one_tree, run_out_of_time
from tests.problems import FEATURES, customers
from tests.processes import wait_until

ROWS = customers()[[*FEATURES, "label", "amount"]]
TRAIN = "train rows.parquet --output model --device cpu --detach"
LABELS = f"{TRAIN} --target label --drop amount"


@pytest.fixture
def finish(run, processes, monkeypatch):
    """Run a job to its end on a cluster of one worker, and return its record."""
    ROWS.to_parquet("rows.parquet")
    monkeypatch.setenv("DISTRF_SCHEDULER", processes.address)
    processes.grow_to(1, memory_limit="1500MB")

    def finish(line, code=0):
        watch = f"jobs watch {run(line).strip()}"
        run.fails(watch, code) if code else run(watch)
        return run.json("jobs list")[-1]

    return finish


def test_a_job_removes_only_its_own_checkpoint(finish):
    Path("model.checkpoint/empty").mkdir(parents=True)
    Path("model.checkpoint/notes.txt").write_text("mine")
    finish(f"{LABELS} --n-estimators 2")
    assert sorted(path.name for path in Path("model.checkpoint").iterdir()) == [
        "empty",
        "notes.txt",
    ]


def test_the_next_job_goes_on_from_one_that_ran_out_of_time(run, finish, processes, gate):
    line = f"{LABELS} --n-estimators 10 --max-time {LONG_LIMIT}"
    processes.client.run(give_a_task_one_tree)
    gate.close(at=9)
    job = run(line).strip()
    wait_until(lambda: run.json("jobs list")[-1]["trees"] > 5)
    processes.client.run(run_out_of_time)
    run.fails(f"jobs watch {job}", code=3)
    n_kept = distrf.load("model").forest_.n_trees
    gate.open()
    assert sum(worker["trees"] for worker in finish(line)["workers"]) <= 10 - n_kept
    assert not Path("model.checkpoint").exists()


def test_fetch_tells_apart_models_with_one_fingerprint(run, finish):
    amounts = f"{TRAIN} --target amount --drop label --n-estimators 2"
    labels = f"{LABELS} --n-estimators 2"
    for line, other in [(amounts, f"{amounts} --quantiles"), (labels, labels)]:
        first = finish(line)
        finish(line)
        run(f"jobs fetch {first['id']} --output same")
        ROWS.assign(label=ROWS.label.str.upper()).to_parquet("rows.parquet")
        second = finish(other)
        assert first["summary"]["fingerprint"] == second["summary"]["fingerprint"]
        assert "has been overwritten" in run.fails(f"jobs fetch {first['id']} --output copy")
        assert not Path("copy").exists()
        run(f"jobs fetch {second['id']} --output same")
        ROWS.to_parquet("rows.parquet")


@pytest.mark.parametrize("dtype", ["int8", "float32", "bool", "str", "datetime64[s, Europe/Oslo]"])
def test_saving_and_loading_keep_a_models_digest(tmp_path, dtype):
    labels = (ROWS.index % 2).to_series().astype(dtype)
    model = distrf.RandomForestClassifier(2, device="cpu").fit(ROWS[FEATURES], labels)
    model.save(tmp_path / "model")
    assert model_digest(distrf.load(tmp_path / "model")) == model_digest(model)


def test_a_forest_that_outgrows_its_worker_is_refused_in_a_job_and_in_a_task(finish, processes):
    model = distrf.RandomForestClassifier(8, device="cpu").fit(ROWS[FEATURES], ROWS.label)
    n_trees = 8 * 10**9 // sum(tree.nbytes for tree in model.forest_.trees)  # a gigabyte of them
    assert processes.client.submit(host.memory_limit).result() == 0.8 * 1500e6
    job = finish(f"{LABELS} --n-estimators {n_trees}", code=4)
    assert job["error"].startswith("MemoryLimitError")
    model.set_params(n_estimators=n_trees)
    with pytest.raises(distrf.MemoryLimitError):
        processes.client.submit(model.fit, ROWS[FEATURES], ROWS.label).result()
    assert processes.workers["worker-0"].is_alive()
