"""Dask: lazy input, dispatch from the client, and the tasks and plugin of the workers."""
