"""Ask the scheduler's plugin a question, over a connection of its own.

A Client takes seconds to import what it compares versions of, and dies with its scheduler.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import threading
from dataclasses import dataclass
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Security
from distributed.comm import CommClosedError

from distrf.cluster.dask_internals import hosting
from distrf.cluster.job_state import CANCELLED
from distrf.errors import ClusterError
from distrf.service.security import Role, read_security, with_protocol

ANSWER_SECONDS = 60.0  # for the scheduler to answer, once it is reached
MOST_TRIES = 3


class SilenceError(ClusterError):
    """The scheduler cannot be reached, or has not answered."""


class NoAnswerError(SilenceError):
    """The scheduler may have heard the question."""


@dataclass(frozen=True)
class Link:
    address: str
    security: Security | None
    role: Role = "client"

    @classmethod
    def to(cls, scheduler: Client | str, role: Role = "client") -> Link:
        if not isinstance(scheduler, str):
            if scheduler.scheduler is None:
                raise ClusterError(f"The client is {scheduler.status}, and has no scheduler.")
            return cls(scheduler.scheduler.address, scheduler.security)
        security = read_security(role)
        return cls(with_protocol(scheduler, security), security, role)

    def ask(self, operation: str, seconds: float | None = None, /, **arguments: Any) -> Any:
        """Return a handler's answer, or None if the scheduler has no such handler.

        With `seconds`, ask once and give up after that long. Otherwise ask again if the connection
        breaks, as a scheduler may be restarting. The caller's thread may be running an event loop.
        """
        outcome: concurrent.futures.Future[Any] = concurrent.futures.Future()

        def run() -> None:
            try:
                outcome.set_result(asyncio.run(self._insist(operation, seconds, arguments)))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="distrf-question", daemon=True).start()
        return outcome.result()

    def connect(self, as_default: bool = False) -> Client:
        try:
            return Client(self.address, security=self.security, set_as_default=as_default)
        except OSError as error:
            raise self._unreachable(error) from error

    def _unreachable(self, error: OSError) -> SilenceError:
        has_tls = self.address.startswith("tls")
        other = "does not accept this client's certificate" if has_tls else "asks for TLS"
        return SilenceError(f"No scheduler answers at {self.address}, or it {other}. {error}")

    async def _insist(
        self, operation: str, seconds: float | None, arguments: dict[str, Any]
    ) -> Any:
        faults: list[SilenceError] = []
        for _ in range(1 if seconds else MOST_TRIES):
            try:
                return await self._ask(operation, seconds, arguments)
            except SilenceError as fault:
                faults.append(fault)
                if not isinstance(fault.__cause__, CommClosedError):
                    break
        raise max(faults, key=lambda fault: isinstance(fault, NoAnswerError))

    async def _ask(self, operation: str, seconds: float | None, arguments: dict[str, Any]) -> Any:
        options = (self.security or Security()).get_connection_args(self.role)
        patience = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        async with contextlib.AsyncExitStack() as stack:
            try:
                reaching = hosting.asking(self.address, options, min(patience, seconds or patience))
                ask = await stack.enter_async_context(reaching)
            except OSError as error:
                raise self._unreachable(error) from error
            try:
                async with asyncio.timeout(seconds or ANSWER_SECONDS):
                    # A scheduler logs a traceback if it is asked for a handler that it lacks.
                    marker = await ask("get_metadata", {"keys": [CANCELLED], "default": None})
                    return None if marker is None else await ask(operation, arguments)
            except OSError as error:
                raise NoAnswerError(f"The scheduler does not answer. {error}") from error
