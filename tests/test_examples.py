"""The example scripts, and the code in the architecture page, run as they are written."""

import re
import subprocess
import sys

import pytest

from tests.paths import ROOT


def test_the_demo_trains_on_a_local_cluster():
    command = [sys.executable, ROOT / "examples" / "local_cluster.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.count("tcp://") == 2, done.stderr
    assert "The same forest as in one process: True" in done.stdout


@pytest.mark.gpu
def test_the_example_of_a_handles_streams_runs(client):
    (code,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs" / "architecture.md").read_text(), re.S
    )
    names = {"client": client}
    exec(code, names)
    assert names["totals"] == [3.0 * n for n in range(4)]
