"""`distrf scheduler`, `distrf worker`, and the clusters that commands start."""

import contextlib
import os
import sys
from pathlib import Path

import dask
import psutil
import pytest

import distrf
from distrf.cluster.local import local_cluster
from distrf.engines import devices
from distrf.service.connecting import connect
from distrf.service.starting import worker_command
from tests.clusters import free_port, wait_until
from tests.paths import ROOT
from tests.problems import FEATURES, customers, fingerprint
from tests.service.certificates import settings

ROWS = customers()[[*FEATURES, "label"]]


def expected():
    return fingerprint(distrf.RandomForestClassifier, ROWS[FEATURES], ROWS.label)


TRAIN = "train rows.parquet --target label --output model --n-estimators 8"
DISTRF = [sys.executable, "-m", "distrf"]


def listening(processes):
    found = [link for process in processes for link in process.net_connections()]
    return {link.laddr.ip for link in found if link.status == psutil.CONN_LISTEN}


class Host:
    """A process with its children, and what they print."""

    def __init__(self, log, words, **variables):
        self._log, environment = Path(log), os.environ | {k: str(v) for k, v in variables.items()}
        with self._log.open("w") as file:
            self.process = psutil.Popen(words, env=environment, stdout=file, stderr=file)

    def said(self):
        return self._log.read_text()

    def wait_for(self, text, times=1):
        def has_said_it():
            return self.said().count(text) >= times

        wait_until(lambda: has_said_it() or self.process.poll() is not None, 400, every=0.2)
        assert has_said_it(), self.said()[-3000:]

    def listens_at(self):
        return listening([self.process, *self.process.children(recursive=True)])

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children(recursive=True)]:
                process.kill()
        self.process.wait()


@pytest.mark.parametrize("tls", [False, True], ids=["plain", "tls"])
def test_the_starters_serve_a_detached_job_on_loopback(run, request, device, tls):
    ROWS.to_parquet("rows.parquet")
    port, configs = free_port(), {"scheduler": ROOT / "scheduler", "worker": ROOT / "workers"}
    with contextlib.ExitStack() as stack:
        if tls:
            certificates = request.getfixturevalue("certificates")
            configs = {role: certificates / f"{role}.yaml" for role in configs}
            stack.enter_context(settings(certificates, "client-sales"))
        stack.enter_context(dask.config.set({"distrf.owner": "claimed"}))
        words = f"scheduler --port {port} --dashboard-address :0".split()
        scheduler = stack.enter_context(
            Host("1.log", DISTRF + words, DASK_CONFIG=configs["scheduler"])
        )
        scheduler.wait_for("Scheduler at")
        words = f"worker 127.0.0.1:{port} --device {device} --nthreads 1".split()
        worker = stack.enter_context(Host("2.log", DISTRF + words, DASK_CONFIG=configs["worker"]))
        worker.wait_for("Registered to")
        assert worker.said().index("kernels are ready") < worker.said().index("Registered to")

        where = f"--scheduler 127.0.0.1:{port}"
        job = run(f"{TRAIN} --detach {where}").strip()
        run(f"jobs watch {job} {where}")
        run(f"jobs fetch {job} --output fetched {where}")
        run(f"{TRAIN} {where}")
        owners = [own["owner"] for own in run.json(f"jobs list {where}")]
        assert owners == ["sales" if tls else "claimed"] * 2
        model = distrf.load("fetched")
        assert model.forest_.fingerprint() == expected()
        (report,) = model.fit_report_.workers
        assert report.device.startswith(device)
        assert report.address.startswith("tls://" if tls else "tcp://")
        assert scheduler.listens_at() == worker.listens_at() == {"127.0.0.1"}
        assert "WARNING" not in scheduler.said() + worker.said().partition("Registered to")[0]
        if tls:
            without = dict.fromkeys(
                ["tls.ca-file", "tls.client.cert", "tls.client.key", "require-encryption"]
            )
            impatient = without | {"timeouts.connect": "0.5s"}
            with dask.config.set({f"distributed.comm.{key}": impatient[key] for key in impatient}):
                assert "or it asks for TLS" in run.fails(f"jobs list {where}")
        else:  # with no state folder, there is nothing to come back for
            scheduler.process.kill()
            assert worker.process.wait(120) == 0


def slurm_job(address, *more):
    """srun is a stand-in that runs its command here."""
    Path("srun").write_text('#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\nexec "$@"\n')
    Path("srun").chmod(0o755)
    path = f"{Path.cwd()}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    words = [ROOT / "workers/workers.sbatch", address, "--device", "cpu", *more]
    return Host("slurm.log", words, PATH=path, SLURM_SUBMIT_DIR=ROOT / "workers")


def test_dasks_own_commands_take_the_preloads_and_slurms_job_joins(run):
    ROWS.to_parquet("rows.parquet")
    port = free_port()
    plain = f"-m dask scheduler --port {port} --host 127.0.0.1 --dashboard-address 127.0.0.1:0"
    with (
        Host("1.log", [sys.executable, *plain.split(), f"--preload={ROOT}/scheduler/preload.py"]),
        slurm_job(f"127.0.0.1:{port}", f"--preload={ROOT}/workers/preload.py") as worker,
    ):
        worker.wait_for("Registered to")
        assert worker.said().count("kernels are ready") == 2
        assert expected() in run(f"{TRAIN} --scheduler 127.0.0.1:{port}")
        with connect(f"127.0.0.1:{port}") as client:
            assert [*client.run(dask.config.get, "distributed.worker.memory.pause").values()] == [
                0.9
            ]
        assert [job["trees"] for job in run.json(f"jobs list --scheduler 127.0.0.1:{port}")] == [8]


def test_a_worker_rejoins_a_scheduler_that_is_killed_and_ends_when_it_is_retired(service):
    """With no nanny and no kernels, so that it starts at once."""
    service.start()
    words = worker_command(service.address, None, "cpu", ["--no-nanny"])
    with Host("1.log", [word for word in words if not word.startswith("--preload")]) as worker:
        worker.wait_for("Registered to")
        service.kill()
        service.start()
        worker.wait_for("Registered to", times=2)
        with connect(service.address) as client:
            client.retire_workers(list(client.nthreads()), close_workers=True)
        assert worker.process.wait(120) == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["retired", "signalled", "abandoned"])
def test_slurms_workers_rejoin_a_scheduler_that_restarts_and_still_end(run, ending):
    ROWS.to_parquet("rows.parquet")
    address = f"127.0.0.1:{free_port()}"
    words = f"scheduler --port {address[10:]} --dashboard-address :0 --state-dir state".split()
    with contextlib.ExitStack() as stack:
        scheduler = stack.enter_context(Host("0.log", DISTRF + words))
        worker = stack.enter_context(slurm_job(address, "--death-timeout", "30"))
        for number, how in enumerate(["kill", "terminate"], 1):
            worker.wait_for("Registered to", times=number)
            getattr(scheduler.process, how)()
            scheduler.process.wait()
            scheduler = stack.enter_context(Host(f"{number}.log", DISTRF + words))
        job = run(f"{TRAIN} --detach --scheduler {address}")
        assert expected() in run(f"jobs watch {job} --scheduler {address}")
        if ending == "retired":
            with connect(address) as client:
                client.retire_workers(list(client.nthreads()), close_workers=True)
        else:
            scheduler.process.kill()
        if ending == "signalled":
            worker.process.terminate()
        assert worker.process.wait(120) == (ending == "abandoned"), worker.said()
        assert ("No scheduler has answered" in worker.said()) == (ending == "abandoned")


def test_a_local_cluster_listens_on_loopback_only(quick_nannies):
    with local_cluster(1, "cpu") as cluster:
        assert listening([psutil.Process(cluster.workers[0].pid)]) == {"127.0.0.1"}
        assert cluster.scheduler.http_server.address == "127.0.0.1"
        assert cluster.scheduler.http_server.port != 8787


def test_a_local_cluster_works_under_tls(run, certificates, quick_nannies):
    ROWS.to_parquet("rows.parquet")
    with settings(certificates, "client"):
        summary = run.json(f"{TRAIN} --workers 1 --device cpu")
    assert (summary["fingerprint"], summary["workers"][0]["address"][:6]) == (expected(), "tls://")


def test_a_worker_leaves_loopback_only_when_told():
    with pytest.raises(ValueError, match="Add --host auto"):
        worker_command("10.0.0.1", None, "cpu", [])
    assert "--host" not in worker_command("10.0.0.1", "auto", "cpu", [])
    assert "--host" not in worker_command("10.0.0.1", None, "cpu", ["--interface=ib0"])


def test_a_host_with_gpus_needs_dask_cuda_or_the_word_to_leave_them(monkeypatch):
    monkeypatch.setattr(devices, "count_gpus", lambda: 2)
    monkeypatch.setitem(sys.modules, "dask_cuda", None)
    with pytest.raises(ImportError, match="dask-cuda is not installed"):
        worker_command("127.0.0.1", None, "auto", [])
    assert "distributed.cli.dask_worker" in worker_command("127.0.0.1", None, "cpu", [])
