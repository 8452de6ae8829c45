"""The compose files, on real containers. `make test-compose` runs these."""

import contextlib
import io
import json
import math
import os
import shlex
import subprocess
import tarfile
import urllib.request

import pandas as pd
import pytest
from distributed import Client

import distrf
from distrf.engines.cpu.caching import FunctionCache
from distrf.engines.warming import warm_cpu
from distrf.service.jobs import Jobs
from tests.clusters import free_port, in_background, wait_until
from tests.paths import ROOT
from tests.problems import fingerprint, table

pytestmark = [pytest.mark.compose, pytest.mark.timeout(1800)]

X, Y = table(2_000)
TRAIN = "distrf train rows.parquet --target y --task classification"
N_TREES = 40

# The containers have no tests/gates.py, and their Python may not run this one's bytecode.
HOLD_GROWTH = """
import time
from distrf.cluster import worker_state
from distrf.training import steps

def held(engine, table, plan, trees, stop, grow=steps.grow):
    while steps.grow is held and max(trees) >= 8:
        stop.check()
        time.sleep(0.05)
    return grow(engine, table, plan, trees, stop)

held.grow, steps.grow, worker_state.CLAIM_GROWTH = steps.grow, held, 1
"""
LET_GO = "from distrf.training import steps; steps.grow = getattr(steps.grow, 'grow', steps.grow)"
LEFT_TO_COMPILE = "draw_counts"
SUBMIT_THREE = f"""
import distrf

for seed in range(3):
    model = distrf.RandomForestClassifier({N_TREES}, random_state=seed)
    print(distrf.submit(model, "rows.parquet", target="y", output=f"seed{{seed}}").id)
"""

# The client has no limit, so it can also fit the table whole.
WORKER_BYTES, LARGE_SHAPE = 700_000_000, (3_000_000, 250)
FIT_WHILE_A_WORKER_DIES = f"""
import json, time
import dask.array, distributed, distrf
from distrf.cluster.spreading.spread import Spread

def held(*arguments, finish=Spread.finish):
    while first <= client.nthreads().keys():
        time.sleep(0.1)
    return finish(*arguments)

chance = dask.array.random.default_rng(0)
X = chance.integers(256, size={LARGE_SHAPE}, chunks=(30_000, -1), dtype="u1")
y = X[:, ::25].sum(axis=1) > 1275
model = distrf.RandomForestClassifier(1, max_depth=8, random_state=0)
whole = model.fit(X, y).forest_.fingerprint()
with distributed.Client("scheduler:8786") as client:
    Spread.finish, first = held, set(client.nthreads())
    workers = [vars(own) for own in model.fit(X, y).fit_report_.workers]
print(json.dumps([whole, model.forest_.fingerprint(), workers]))
"""


def expected(n_trees, **more):
    return fingerprint(distrf.RandomForestClassifier, X, Y, n_estimators=n_trees, **more)


def docker(*words, check=True, **options):
    done = subprocess.run(["docker", *words], capture_output=True, **options)
    assert not check or done.returncode == 0, (done.stdout + done.stderr).decode()
    return done


class Stack:
    def __init__(self, *overlays, **variables):
        self.port, self.dashboard_port = free_port(), free_port()
        self._files = [f"--file={ROOT / 'docker' / name}" for name in ("compose.yaml", *overlays)]
        defaults = {
            "DISTRF_EXTRAS": "",
            "DISTRF_PORT": str(self.port),
            "DISTRF_DASHBOARD_PORT": str(self.dashboard_port),
            "DISTRF_WORKER_OPTIONS": "--nthreads 1",
        }
        self._environment = os.environ | defaults | variables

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
            wait_until(all_have_joined, 600, every=0.2)
            yield self
        finally:
            print(self("logs", check=False).stdout.decode())
            self("down --timeout 1")


def seed_kernels(stack):
    """Give the volume all of this host's kernels but one, which a worker must compile and store.

    Containers with another Python or Numba ignore them, and take a minute to compile their own.
    """
    warm_cpu()
    folder, archive = FunctionCache(warm_cpu).folder, io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in folder.glob("*.nbc"):
            if not path.name.startswith(LEFT_TO_COMPILE):
                tar.add(path, f"{folder.name}/{path.name}")
    stack.client("tar -x -C /var/cache/distrf", input=archive.getvalue())


@pytest.fixture(scope="module")
def _volumes():
    """The image, and volumes with the rows and the kernels."""
    stack = Stack()
    stack("build")
    rows = pd.DataFrame(X).rename(columns=str).assign(y=Y).to_parquet(row_group_size=500)
    try:
        stack.client("cat >rows.parquet", input=rows)
        seed_kernels(stack)
        yield
    finally:
        stack("down --volumes")


@pytest.fixture(scope="class")
def stack(_volumes):
    with Stack().running(3) as stack:
        yield stack


class TestWithoutTls:
    @pytest.fixture
    def client(self, stack):
        with Client(f"127.0.0.1:{stack.port}") as client:
            yield client

    @pytest.fixture
    def held_job(self, stack, client, run, monkeypatch):
        """The id of a job whose client has ended, and whose later trees the workers hold back."""
        monkeypatch.setenv("DISTRF_SCHEDULER", f"127.0.0.1:{stack.port}")
        client.run(exec, HOLD_GROWTH, {})
        line = f"{TRAIN} --output detached --n-estimators {N_TREES} --detach"
        yield stack.client(line).stdout.decode().strip()
        client.run(exec, LET_GO, {})

    def test_a_fit_across_three_workers_equals_the_local_forest(self, stack):
        summary = json.loads(stack.client(f"{TRAIN} --output three --json").stdout)
        assert summary["fingerprint"] == expected(100)
        assert [worker["trees"] > 0 for worker in summary["workers"]] == [True] * 3

    def test_no_container_runs_as_root(self, stack):
        for service in ("scheduler", "worker"):
            assert stack(f"exec -T {service} id -u").stdout == b"1000\n"

    def test_a_worker_stores_what_it_compiles_in_the_volume(self, stack):
        found = stack(f"exec -T scheduler find /var/cache/distrf -name {LEFT_TO_COMPILE}-*.nbc")
        assert found.stdout

    def test_a_detached_job_outlives_its_client_and_is_fetched(self, client, held_job, run):
        assert Jobs(client).find(held_job).is_active
        client.run(exec, LET_GO, {})
        run(f"jobs watch {held_job}")
        run(f"jobs fetch {held_job} --output model")
        assert distrf.load("model").forest_.fingerprint() == expected(N_TREES)

    def test_a_worker_is_killed_and_another_added_mid_fit(self, stack, client, held_job, run):
        """The two that are left hold the fit up, until the new one has grown trees."""
        jobs, before = Jobs(client), client.nthreads()

        def the_new_one_has_grown_trees():
            workers = jobs.find(held_job).workers
            return any(own["trees"] and own["address"] not in before for own in workers)

        wait_until(lambda: jobs.find(held_job).trees)
        docker("kill", doomed := stack.workers()[0])
        docker("rm", "--force", doomed)
        stack.scale(3)
        wait_until(the_new_one_has_grown_trees, 300, every=0.2)
        client.run(exec, LET_GO, {})
        assert run.json(f"jobs watch {held_job}")["summary"]["fingerprint"] == expected(N_TREES)

    def test_three_jobs_outlive_their_client_and_the_schedulers_container(self, stack):
        """Nothing restarts a worker's container: its own process rejoins, without the hold."""
        address, workers = f"127.0.0.1:{stack.port}", stack.workers()
        with Client(address) as client:
            client.run(exec, HOLD_GROWTH, {})
        ids = stack.client("python -", input=SUBMIT_THREE.encode()).stdout.decode().split()
        jobs, started = [distrf.get_job(own, address) for own in ids], started_at(workers)
        # Whichever job is first to be held takes every thread from the others.
        find_shards = "exec -T scheduler find /data -path '/data/seed*.shard'"
        wait_until(lambda: stack(find_shards, check=False).stdout, 300, every=0.5)
        assert [job.status().is_active for job in jobs] == [True] * 3

        (scheduler,) = stack("ps --quiet scheduler").stdout.decode().split()
        docker("kill", scheduler)
        stack("up --detach --no-deps --force-recreate scheduler")  # only its volumes are left
        for seed, job in enumerate(jobs):
            model = job.result(timeout=600)
            assert model.forest_.fingerprint() == expected(N_TREES, random_state=seed)
        assert sum(own["trees"] for job in jobs for own in job.status().workers) < 3 * N_TREES
        assert started_at(workers) == started


def started_at(containers):
    return docker("inspect", "--format={{.State.StartedAt}}", *containers).stdout


@pytest.mark.usefixtures("_volumes")
def test_a_table_larger_than_any_container_is_fitted_while_a_worker_is_killed(tmp_path):
    """The nannies enforce the limit too, since an engine without cgroups ignores it."""
    assert math.prod(LARGE_SHAPE) > WORKER_BYTES
    limits = tmp_path / "limits.yaml"
    limits.write_text(json.dumps({"services": {"worker": {"mem_limit": WORKER_BYTES}}}))
    options = f"--nthreads 1 --memory-limit {WORKER_BYTES}"
    with Stack(limits, DISTRF_WORKER_OPTIONS=options).running(3) as stack:
        jobs, script = Jobs(f"127.0.0.1:{stack.port}"), FIT_WHILE_A_WORKER_DIES.encode()
        with in_background(lambda: stack.client("python -", input=script)) as fit:
            wait_until(lambda: fit.done() or "grow" in {own.step for own in jobs.all()}, 900, 0.2)
            docker("kill", stack.workers()[0])
            whole, spread, workers = json.loads(fit.result(900).stdout)
    assert spread == whole
    assert len(workers) == 3  # so none was restarted for its memory
    assert sum(own["rows"] for own in workers[1:]) == LARGE_SHAPE[0]
    assert "disk" in {own["placement"] for own in workers}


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
        line = "env DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT=2s distrf jobs list"
        for other, message in ((Stack(), b"asks for TLS"), (stranger, b"does not accept")):
            assert message in other.client(line, code=1).stderr
        assert b"finished" in stack.client("distrf jobs list --owner 'distrf client'").stdout


@pytest.mark.parametrize("overlays", [(), ("compose.gpu.yaml", "compose.tls.yaml")], ids=str)
def test_ports_are_published_on_loopback_only(overlays):
    services = json.loads(Stack(*overlays)("--profile client config --format json").stdout)
    ports = [port for own in services["services"].values() for port in own.get("ports", ())]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 2
