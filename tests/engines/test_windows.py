"""The engines and the forest need nothing that Windows lacks, as far as another host can tell."""

import subprocess
import sys

AS_ON_WINDOWS = """
import ctypes, os, sys, threading

for name in ("fork", "register_at_fork"):
    vars(os).pop(name, None)
threading.TIMEOUT_MAX = 4294967.0

import numpy as np
import distrf
from distrf.engines import devices
from distrf.engines.stop import Stop

X = np.arange(40.0).reshape(20, 2)
distrf.RandomForestClassifier(5, device="cpu", bootstrap=False).fit(X, X[:, 0] > 9).save("model")
print(distrf.load("model").predict(X).sum())

stop = Stop()
with stop.after(60 * 86400):
    print(stop.seconds_left)

def refuse(name):
    print(name)
    raise OSError

platform, sys.platform, ctypes.CDLL = sys.platform, "win32", refuse
print(devices.count_gpus.__wrapped__())
sys.platform = platform
"""


def test_a_host_with_no_fork_fits_saves_and_loads_and_asks_for_its_own_driver(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", AS_ON_WINDOWS], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["15", "inf", "nvcuda.dll", "0"], done.stderr
