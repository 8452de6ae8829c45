"""`distrf doctor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from distrf.cli.cluster_flags import ClusterFlags
from distrf.host import format_bytes

if TYPE_CHECKING:
    from distrf.cluster.checkup import Checkup


def doctor(
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Examine this cluster's workers too.")
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="For workers, which may be compiling.")
    ] = 180,
) -> None:
    """Show versions, devices and free memory, fit a tiny forest, and explain what is wrong."""
    from distrf.cluster.checkup import Checkup, examine, examine_workers

    own = examine()
    n_problems = _show("client", own)
    cluster = ClusterFlags(scheduler=scheduler)
    with cluster.connect() as client:
        workers = examine_workers(client, own, wait) if client else {}
    if cluster.address and not workers:
        n_problems += _show(
            cluster.address, Checkup({}, problems=["The scheduler has no workers."])
        )
    for address, checkup in workers.items():
        n_problems += _show(f"worker {address}", checkup)
    print(f"{n_problems} problem(s) found." if n_problems else "No problems found.")
    raise typer.Exit(1 if n_problems else 0)


def _show(name: str, checkup: Checkup) -> int:
    print(name)
    if checkup.versions:
        print("  versions  " + ", ".join(" ".join(pair) for pair in checkup.versions.items()))
    if checkup.device:
        print(f"  device    {checkup.device}, with {format_bytes(checkup.free_bytes)} free")
    if checkup.fingerprint:
        print(f"  tiny fit  works, fingerprint {checkup.fingerprint[:12]}")
    for label, lines in (("note", checkup.notes), ("PROBLEM", checkup.problems)):
        for line in lines:
            print(f"  {label:<9} {line}")
    return len(checkup.problems)
