"""Run Dask's worker command, and again if it ends because a scheduler that stores its jobs went.

    python -m distrf.service.rejoining ADDRESS MODULE ARGUMENT...

Dask's workers close when they lose their scheduler. The command runs in this very process, which
then replaces itself, so signals reach Dask directly and the process keeps its id.
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import math
import os
import runpy
import signal
import socket
import sys
import threading
import time
from typing import Any

import psutil
from dask.utils import parse_timedelta

from distrf import host
from distrf.service.link import Link, SilenceError

ASK_SECONDS = 2.0
PAUSE_SECONDS = 0.2
IS_REJOINING = "DISTRF_REJOINING"

logger = logging.getLogger("distributed.distrf")


def main() -> None:
    link, sys.argv = Link.to(sys.argv[1], "worker"), sys.argv[2:]
    joined: dict[str, Any] = {}  # the scheduler, as it describes itself
    if os.environ.pop(IS_REJOINING, None):
        with host.handling(["SIGINT", "SIGTERM"], lambda *_: sys.exit(0)):
            joined |= _wait_for_scheduler(link, _death_timeout())
    else:
        threading.Thread(
            target=lambda: joined.update(_wait_for_scheduler(link)), daemon=True
        ).start()
    # Dask's handlers tell nobody of a signal, but Python also writes each one's number here.
    signals, writer = socket.socketpair()
    for end in (signals, writer):
        end.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    try:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    finally:
        with host.handling(["SIGINT", "SIGTERM"], lambda *_: sys.exit(0)):
            if joined.get("is_durable") and not _has_come(signals) and _has_gone(link, joined):
                _start_again(link)


def _wait_for_scheduler(link: Link, seconds: float = math.inf) -> dict[str, Any]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with contextlib.suppress(SilenceError):
            if not (about := link.ask("distrf_about", ASK_SECONDS) or {}).get("is_closing"):
                return about
        time.sleep(PAUSE_SECONDS)
    sys.exit(f"error: No scheduler has answered at {link.address} in {seconds:g} seconds.")


def _death_timeout() -> float:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--death-timeout", type=parse_timedelta)
    return parser.parse_known_args()[0].death_timeout or math.inf


def _has_come(signals: socket.socket) -> bool:
    with contextlib.suppress(BlockingIOError):
        return bool({signal.SIGINT, signal.SIGTERM} & {*signals.recv(4096)})
    return False


def _has_gone(link: Link, joined: dict[str, Any]) -> bool:
    """If the same scheduler is still there, it has retired these workers, or they have failed."""
    try:
        return bool(link.ask("distrf_about", ASK_SECONDS) != joined)
    except SilenceError:
        return True


def _start_again(link: Link) -> None:
    logger.warning("The scheduler has gone. Waiting for the next at %s", link.address)
    children = psutil.Process().children(recursive=True)
    for child in children:
        with contextlib.suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, ASK_SECONDS)
    os.execve(sys.executable, sys.orig_argv, os.environ | {IS_REJOINING: "1"})


if __name__ == "__main__":
    main()
