"""Faults to give a worker, with `Client.run`."""

from distrf import DeviceError
from distrf.engines import devices, rules
from distrf.engines.cpu.engine import CpuEngine

OTHER_VERSION = rules.FOREST_VERSION + 1


def break_growth():
    """Make its engine fail as a broken GPU's does."""

    def fail(*arguments):
        raise DeviceError("The GPU failed: uncorrectable ECC error")

    CpuEngine.grow = fail


def show_a_broken_gpu():
    devices.count_gpus, devices.gpu_problem = lambda: 1, lambda: "CuPy cannot be imported."


def change_the_forest_version():
    rules.FOREST_VERSION = OTHER_VERSION
