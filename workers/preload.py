"""For workers that `distrf worker` does not start: `dask worker ADDRESS --preload preload.py`.

It compiles the kernels before the worker joins, and warns of a port that is open without TLS.
"""

from distrf.service.preload import dask_setup

__all__ = ["dask_setup"]
