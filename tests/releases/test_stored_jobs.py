"""A job store of version 1 opens: its results are there, and its queued jobs of each kind run."""

import contextlib
import shutil

import pandas as pd
import pytest

import distrf
from tests.paths import FIXTURES
from tests.releases import stored
from tests.service.restartable import Restartable


@pytest.mark.usefixtures("run")
def test_a_store_of_version_1_is_taken_up(tmp_path):
    """Its paths are relative to the folder that it lies in, and "finished" is that job's model."""
    shutil.copytree(FIXTURES / "jobs-1", tmp_path, dirs_exist_ok=True)
    X, y = stored.rows()
    X.assign(y=y % 3).to_parquet("rows.parquet")
    with contextlib.closing(Restartable(tmp_path)) as service:
        service.start()
        jobs = {job.status().name: job for job in distrf.list_jobs(service.address, owner="sales")}
        assert {name: job.status().state for name, job in jobs.items()} == {
            **{state: state for state in ("finished", "failed", "cancelled")},
            **dict.fromkeys(["train", "tune", "evaluate", "predict"], "queued"),
        }
        model = jobs["finished"].result()
        assert model.forest_.fingerprint() == jobs["finished"].status().fingerprint
        assert jobs["finished"].status().scores["holdout"]["rows"] > 0
        with pytest.raises(ValueError, match="no column 'nothing'"):
            jobs["failed"].result()
        assert "Traceback" in jobs["failed"].logs()

        service.add_worker()
        assert jobs["train"].result().get_params() == model.get_params()
        assert jobs["tune"].result().max_depth in (2, 3)
        assert jobs["evaluate"].result() == pytest.approx(distrf.evaluate(model, X, y % 3))
        assert pd.read_csv(jobs["predict"].result()).prediction.tolist() == [*model.predict(X)]
