"""`distrf doctor`."""

from __future__ import annotations

import time
from typing import Annotated

import typer
from dask.utils import format_bytes
from distributed import Client

from distrf.cli.cluster import Place
from distrf.cluster.checkup import Checkup, differences, examine
from distrf.cluster.session import Call, Session
from distrf.engines.stop import Stop


def doctor(
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Examine this cluster's workers too.")
    ] = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="For workers, which may be compiling.")
    ] = 180,
) -> None:
    """Show versions, devices and free memory, fit a tiny forest, and explain what is wrong."""
    own = examine()
    n_problems = _show("client", own)
    place = Place(scheduler=scheduler)
    with place.connect() as client:
        workers = _examine_workers(client, wait) if client else {}
    if place.address and not workers:
        n_problems += _show(place.address, Checkup({}, problems=["The scheduler has no workers."]))
    for address, checkup in workers.items():
        checkup.problems += differences(checkup, own) if checkup.versions else []
        n_problems += _show(f"worker {address}", checkup)
    print(f"{n_problems} problem(s) found." if n_problems else "No problems found.")
    raise typer.Exit(1 if n_problems else 0)


def _examine_workers(client: Client, seconds: float) -> dict[str, Checkup]:
    with Session(client, None, Stop()) as session:
        addresses, deadline = sorted(client.nthreads()), time.monotonic() + seconds
        calls = {address: Call(session.submit("doctor", address, examine)) for address in addresses}
        while (
            waiting := [c for c in calls.values() if not c.done()]
        ) and time.monotonic() < deadline:
            session.wait(waiting)
        return {address: _outcome(call, seconds) for address, call in calls.items()}


def _outcome(call: Call, seconds: float) -> Checkup:
    if not call.done():
        return Checkup({}, problems=[f"It did not answer in {seconds:g} s: it is busy or frozen."])
    try:
        return call.result()
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        return Checkup(
            {}, problems=[f"It cannot run distrf ({cause}). Install this version there."]
        )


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
