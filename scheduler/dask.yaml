# Dask's configuration for a distrf scheduler. Point DASK_CONFIG at this folder.
distributed:
  scheduler:
    # Kernels release the GIL, so a worker that is silent for this long is frozen, not busy.
    worker-ttl: 2 minutes
    # A job's driver counts a failure for each worker that dies under it, as preempted ones do.
    allowed-failures: 10
  comm:
    timeouts:
      connect: 60s
  admin:
    tick:
      limit: 30s  # a large model crossing the scheduler holds up its loop

distrf:
  job-history: 1000  # ended jobs that `distrf jobs list` shows
  max-running-jobs: null  # detached jobs at once; null for as many as memory allows
  priority-timeout: 12h  # a job that was submitted this long ago is overtaken by no priority
