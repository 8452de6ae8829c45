# Dask's configuration for distrf workers. Point DASK_CONFIG at this folder.
distributed:
  worker:
    memory:
      # Spill pieces early, since the assembled table cannot be spilled.
      target: 0.5
      spill: 0.7
      # distrf plans within 80% of the limit. Dask's default would pause a fit that uses all of it.
      pause: 0.9
      terminate: 0.97
    profile:
      enabled: false  # it cannot see into kernels, and takes the GIL a hundred times a second
  comm:
    timeouts:
      connect: 60s
  admin:
    tick:
      limit: 30s
