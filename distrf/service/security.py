"""Mutual TLS from Dask's own settings, and what may listen where."""

from __future__ import annotations

import ipaddress
import socket
import ssl
from pathlib import Path
from typing import Literal, TypeAlias

import dask
from distributed import Security

Role: TypeAlias = Literal["client", "scheduler", "worker"]

_TLS = "distributed.comm.tls"
_ROLES = ("client", "scheduler", "worker")


def read_security(role: Role) -> Security | None:
    """Return this role's TLS settings, or None if there are none at all. Refuse half of them."""
    known = ["ca-file", *(f"{other}.{part}" for other in _ROLES for part in ("cert", "key"))]
    given = {name: dask.config.get(f"{_TLS}.{name}", None) for name in known}
    if not (any(given.values()) or dask.config.get("distributed.comm.require-encryption", None)):
        return None
    needed = ["ca-file", f"{role}.cert", f"{role}.key"]
    if missing := [f"{_TLS}.{name}" for name in needed if not given[name]]:
        raise ValueError(
            f"TLS is half set up: Dask's configuration lacks {' and '.join(missing)}. Set all of "
            f"ca-file, {role}.cert and {role}.key, or no TLS setting at all."
        )
    for name in needed:
        if "\n" not in given[name] and not Path(given[name]).is_file():
            raise FileNotFoundError(f"{_TLS}.{name} names {given[name]}, which is not a file.")
    security = Security(require_encryption=True)
    try:
        security.get_connection_args(role)
    except (ssl.SSLError, PermissionError) as error:
        raise ValueError(f"The {role}'s TLS files cannot be used: {error}") from error
    return security


def for_every_role(security: Security) -> Security:
    """Return settings in which a local cluster's hosts all use the client's certificate."""
    own = {"cert": security.tls_client_cert, "key": security.tls_client_key}
    files = {f"tls_{role}_{part}": own[part] for role in _ROLES for part in own}
    return Security(require_encryption=True, **files)


def with_protocol(address: str, security: Security | None) -> str:
    """Complete a scheduler's address, and refuse one that disagrees with the TLS settings."""
    protocol, _, place = address.rpartition("://")
    if protocol == "tls" and security is None:
        raise ValueError(f"{address} needs TLS, but Dask's configuration has no {_TLS} settings.")
    if protocol == "tcp" and security is not None:
        raise ValueError(f"TLS is set up, so {address} should be tls://{place}.")
    has_port = ":" in place.rpartition("]")[2]
    return f"{protocol or ('tls' if security else 'tcp')}://{place}{'' if has_port else ':8786'}"


def is_loopback(host: str) -> bool:
    try:
        found = socket.getaddrinfo(host.strip("[]"), None)
    except OSError:
        return False
    return all(ipaddress.ip_address(entry[4][0]).is_loopback for entry in found)
