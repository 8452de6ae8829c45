"""For a scheduler that `distrf scheduler` does not start: `dask scheduler --preload preload.py`.

It installs the jobs plugin, and warns of a port that is open without TLS.
"""

from distrf.service.preload import dask_setup

__all__ = ["dask_setup"]
