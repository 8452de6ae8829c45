"""The flags that make a command a job."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from distrf.cli import jobs, printing
from distrf.cli.cluster_flags import ClusterFlags

if TYPE_CHECKING:
    from distributed import Client

    from distrf.cluster.tracking import Tracker


def _option(text: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel="As a job", **more)


@dataclass(frozen=True)
class JobFlags:
    detach: Annotated[bool, _option("Leave it to the cluster, and print its id.", "--detach")] = (
        False
    )
    name: Annotated[
        str | None, _option("If a job of this name is still running, attach to it.")
    ] = None
    priority: Annotated[
        int | None, _option("With --detach: higher starts sooner. 0 by default.", metavar="N")
    ] = None

    def detach_if_asked(self, spec: Any, cluster: ClusterFlags, as_json: bool) -> None:
        """With --detach, submit the job and end the command."""
        if (self.detach or self.name) and not cluster.address:
            raise ValueError(f"{'--detach' if self.detach else '--name'} needs --scheduler.")
        if self.priority is not None and not self.detach:
            raise ValueError("--priority needs --detach: only a detached job waits in the queue.")
        if not (self.detach and cluster.address):
            return
        from distrf.service.jobs import Jobs

        job = Jobs(cluster.address).submit(spec, self.name, self.priority or 0)
        if not job.is_new:
            print(f"{self.name} is still running, so nothing new was started.", file=sys.stderr)
        if not job.n_workers:
            print("The cluster has no workers; the job starts when one joins.", file=sys.stderr)
        print(printing.as_json({"id": job.id, "attached": not job.is_new}) if as_json else job.id)
        raise typer.Exit

    @contextlib.contextmanager
    def running(
        self, spec: Any, cluster: ClusterFlags, as_json: bool
    ) -> Iterator[tuple[Client | None, Tracker | None]]:
        """Yield where to run the command, and what to report to. Or watch a job of its --name."""
        with cluster.connect() as client:
            if client is None:
                yield None, None
                return
            from distrf.service.attached import attached
            from distrf.service.jobs import Jobs

            job_id = None
            if self.name:
                job_id, is_new = (service := Jobs(client)).open(self.name, client)
                if not is_new:
                    said = f"{self.name} is still running as job {job_id}; watching it."
                    print(said, file=sys.stderr)
                    raise typer.Exit(jobs.follow(service, job_id, as_json))
            with attached(client, spec, job_id) as tracker:
                yield client, tracker
