"""The training service: jobs, the scheduler plugin that knows them, and starting its hosts.

A *detached* job is a spec that the scheduler queues, and that a worker *drives*. Any other job is
driven by its own client, and only reported. A *lease* is one driver's right to a job.

Clients use `api` and `jobs`, the scheduler runs `plugin`, and a driver runs `detached`.
"""
