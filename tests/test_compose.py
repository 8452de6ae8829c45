"""The compose files, on real containers. `make test-compose` runs these."""

import contextlib
import json
import os
import shlex
import subprocess
import urllib.request

import pandas as pd
import pytest
from distributed import Client

import distrf
from distrf.service.jobs import Jobs
from tests.clusters import free_port, wait_until
from tests.paths import ROOT
from tests.problems import fingerprint, table

pytestmark = [pytest.mark.compose, pytest.mark.timeout(1800)]

X, Y = table(20_000)
TRAIN = "distrf train rows.parquet --target y --task classification"


def expected(n_trees):
    return fingerprint(distrf.RandomForestClassifier, X, Y, n_estimators=n_trees)


def docker(*words, check=True, **options):
    done = subprocess.run(["docker", *words], capture_output=True, **options)
    assert not check or done.returncode == 0, (done.stdout + done.stderr).decode()
    return done


class Stack:
    def __init__(self, *overlays, **variables):
        self.port, self.dashboard_port = free_port(), free_port()
        self._files = [f"--file={ROOT}/docker/{name}" for name in ("compose.yaml", *overlays)]
        self._environment = os.environ | variables
        self._environment |= {
            "DISTRF_EXTRAS": "",
            "DISTRF_PORT": str(self.port),
            "DISTRF_DASHBOARD_PORT": str(self.dashboard_port),
            "DISTRF_WORKER_OPTIONS": "--nthreads 1",
        }

    def __call__(self, line, **options):
        words = "compose", "--project-name=distrf-test", *self._files, *shlex.split(line)
        return docker(*words, env=self._environment, **options)

    def client(self, line, code=0, **options):
        """The shell tells the exit code, because Podman's `run` can lose it."""
        script = shlex.quote(f"{line.strip()}; echo exit $? >&2")
        done = self(f"run --rm --no-deps -T client sh -c {script}", **options)
        assert f"exit {code}\n".encode() in done.stderr, done.stderr.decode()
        return done

    def workers(self):
        return self("ps --quiet worker").stdout.decode().split()

    def metrics(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with contextlib.suppress(OSError):
            return direct.open(f"http://127.0.0.1:{self.dashboard_port}/metrics").read().decode()
        return ""

    def scale(self, n_workers):
        self(f"up --detach --no-recreate --scale worker={n_workers}")

    @contextlib.contextmanager
    def running(self, n_workers):
        def all_have_joined():
            return f'dask_scheduler_workers{{state="idle"}} {n_workers}.0' in self.metrics()

        try:
            self.scale(n_workers)
            wait_until(all_have_joined, 600, every=1)
            yield self
        finally:
            print(self("logs", check=False).stdout.decode())
            self("down --timeout 10")


@pytest.fixture(scope="module")
def _volumes():
    """The image, and volumes with the rows and, once a worker has started, its kernels."""
    stack = Stack()
    stack("build")
    rows = pd.DataFrame(X).rename(columns=str).assign(y=Y).to_parquet(row_group_size=5_000)
    stack.client("cat >rows.parquet", input=rows)
    yield
    stack("down --volumes")


@pytest.fixture(scope="class")
def stack(_volumes):
    with Stack().running(3) as stack:
        yield stack


class TestWithoutTls:
    @pytest.fixture
    def jobs(self, stack):
        with Client(f"127.0.0.1:{stack.port}") as client:
            yield Jobs(client)

    def test_a_fit_across_three_workers_equals_the_local_forest(self, stack):
        summary = json.loads(stack.client(f"{TRAIN} --output three --json").stdout)
        assert summary["fingerprint"] == expected(100)
        assert [worker["trees"] > 0 for worker in summary["workers"]] == [True] * 3

    def test_no_container_runs_as_root(self, stack):
        for service in ("scheduler", "worker"):
            assert stack(f"exec -T {service} id -u").stdout == b"1000\n"

    def test_a_detached_job_outlives_its_client_and_is_fetched(self, stack, jobs, tmp_path):
        job = stack.client(f"{TRAIN} --output later --n-estimators 3000 --detach").stdout.decode()
        assert jobs.find(job.strip()).is_active
        stack.client(f"distrf jobs watch {job}")
        fetch = f"distrf jobs fetch {job.strip()} --output /tmp/model >&2 && cat /tmp/model"
        (tmp_path / "model").write_bytes(stack.client(fetch).stdout)
        assert distrf.load(tmp_path / "model").forest_.fingerprint() == expected(3000)

    def test_a_worker_is_killed_and_another_added_mid_fit(self, stack, jobs):
        """The two that are left are paused until the new one has joined, however long it takes."""
        line = f"{TRAIN} --output changed --n-estimators 4000 --detach"
        job = stack.client(line).stdout.decode().strip()
        wait_until(lambda: sum(w["trees"] > 0 for w in jobs.find(job).workers) == 3)
        before = {worker["address"] for worker in jobs.find(job).workers}
        doomed, *others = stack.workers()
        signal_all(others, "STOP")
        docker("rm", "--force", doomed)
        assert jobs.find(job).is_active
        stack.scale(3)
        wait_until(lambda: jobs._client.nthreads().keys() - before, 100, every=1)
        signal_all(others, "CONT")
        ended = json.loads(stack.client(f"distrf jobs watch {job} --json").stdout)
        assert ended["summary"]["fingerprint"] == expected(4000)
        assert any(w["trees"] and w["address"] not in before for w in ended["workers"])


def signal_all(containers, name):
    for container in containers:
        docker("exec", container, "sh", "-c", f"kill -s {name} -- -1")


@pytest.mark.usefixtures("_volumes")
def test_under_tls_only_a_client_with_the_clusters_certificate_is_served(tmp_path):
    for folder in ("ours", "theirs"):
        subprocess.run([ROOT / "scheduler/make-certificates.sh", tmp_path / folder], check=True)
    user = os.getuid() or 1000
    for key in tmp_path.glob("*/*.key"):
        os.chown(key, user, -1)
    variables = {"DISTRF_CERTS": str(tmp_path / "ours"), "DISTRF_USER": str(user)}
    with Stack("compose.tls.yaml", **variables).running(1) as stack:
        summary = json.loads(stack.client(f"{TRAIN} --output sealed --json").stdout)
        assert summary["fingerprint"] == expected(100)
        assert summary["workers"][0]["address"].startswith("tls://")

        # The stranger trusts our authority, so it is the scheduler that does the refusing.
        (tmp_path / "theirs/ca.pem").write_bytes((tmp_path / "ours/ca.pem").read_bytes())
        stranger = Stack("compose.tls.yaml", **variables | {"DISTRF_CERTS": f"{tmp_path}/theirs"})
        line = "env DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=5s distrf jobs list"
        for other, message in ((Stack(), b"asks for TLS"), (stranger, b"does not accept")):
            assert message in other.client(line, code=1).stderr
        assert b"finished" in stack.client(line).stdout


@pytest.mark.parametrize("overlays", [(), ("compose.gpu.yaml", "compose.tls.yaml")], ids=str)
def test_ports_are_published_on_loopback_only(overlays):
    services = json.loads(Stack(*overlays)("--profile client config --format json").stdout)
    ports = [port for own in services["services"].values() for port in own.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2
