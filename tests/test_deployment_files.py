"""What the hosts' files, and the install commands, ask of Dask, Slurm, systemd and pip."""

import itertools
import os
import re
import shutil
import subprocess
import tomllib

import dask
import pytest
import yaml

from distrf.service.plugin import HISTORY_LENGTH
from distrf.service.queueing import MOST_RUNNING, PRIORITY_TIMEOUT
from tests.paths import ROOT
from tests.service.certificates import flat

JOB = ROOT / "workers" / "workers.sbatch"


def sbatch_options():
    """sbatch reads directives only up to the script's first command."""
    lines = filter(None, JOB.read_text().splitlines())
    head = itertools.takewhile(lambda line: line.startswith("#"), lines)
    return {word for line in head if line.startswith("#SBATCH ") for word in line.split()[1:]}


def srun_options(folder):
    """Run the job with a stand-in for srun, and return the options that precede its command."""
    (folder / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (folder / "srun").chmod(0o755)
    environment = {"PATH": f"{folder}:{os.environ['PATH']}", "SLURM_SUBMIT_DIR": str(JOB.parent)}
    words = subprocess.check_output([JOB, "127.0.0.1:8786"], env=environment, text=True).split()
    return set(words[: words.index("distrf")])


def test_slurm_is_told_to_keep_the_other_workers_when_a_node_fails(tmp_path):
    """A step does not inherit its job's --no-kill."""
    assert "--no-kill" in sbatch_options()
    assert "--no-kill" in srun_options(tmp_path)


def test_slurm_is_told_to_keep_the_other_workers_when_one_exits(tmp_path):
    assert {"--kill-on-bad-exit=0", "--wait=0"} <= srun_options(tmp_path)


@pytest.mark.parametrize(
    ("path", "pattern"),
    [
        ("README.md", r'"\.\[([\w,]+)\]"'),
        ("docs/deployment.md", r'"\.\[([\w,]+)\]"'),
        ("docker/Dockerfile", r"ARG (?:EXTRAS|CUDA)=([\w,]+)"),
        ("docker/compose.gpu.yaml", r"DISTRF_CUDA:-(\w+)"),
    ],
)
def test_install_commands_name_extras_that_exist(path, pattern):
    """pip only warns of an unknown extra, and installs the rest."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lists = re.findall(pattern, (ROOT / path).read_text())
    assert lists
    assert set(",".join(lists).split(",")) <= set(project["optional-dependencies"])


@pytest.mark.parametrize("folder", ["scheduler", "workers"])
def test_every_setting_is_one_that_dask_knows(folder):
    given = flat(yaml.safe_load((ROOT / folder / "dask.yaml").read_text()))
    known = flat(dask.config.merge(*dask.config.defaults))
    ours = {name for name, _ in (HISTORY_LENGTH, MOST_RUNNING, PRIORITY_TIMEOUT)}
    assert given.keys() - known.keys() <= ours


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="no systemd")
def test_the_systemd_units_verify():
    units = ["scheduler/distrf-scheduler.service", "workers/distrf-worker.service"]
    done = subprocess.run(["systemd-analyze", "verify", *units], cwd=ROOT, capture_output=True)
    assert (done.returncode, b"distrf" in done.stderr) == (0, False)
