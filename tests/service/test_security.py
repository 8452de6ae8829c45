"""TLS is given whole or not at all, and a port that is open without it is warned of."""

import os
import subprocess
from types import SimpleNamespace

import dask
import pytest

from distrf.service import preload
from distrf.service.connecting import connect
from distrf.service.starting import scheduler_command
from tests.paths import ROOT
from tests.service.certificates import settings


@pytest.mark.parametrize(
    ("address", "warns"),
    [
        ("tcp://0.0.0.0:1", True),
        ("tcp://10.0.0.1:1", True),
        ("tls://0.0.0.0:1", False),
        ("tcp://[::1]:1", False),
    ],
)
def test_listening_beyond_loopback_without_tls_warns(monkeypatch, address, warns):
    said = []
    monkeypatch.setattr(preload.logger, "warning", lambda *parts: said.append(parts))
    preload._warn_if_exposed(SimpleNamespace(listeners=[SimpleNamespace(listen_address=address)]))
    assert len(said) == warns


@pytest.mark.parametrize(
    ("line", "role"),
    [
        ("scheduler", "scheduler"),
        ("worker 127.0.0.1:1", "worker"),
        ("jobs list --scheduler 127.0.0.1:1", "client"),
    ],
)
@pytest.mark.parametrize("lacking", ["ca-file", "{}.cert", "{}.key"])
def test_half_given_tls_settings_are_an_error(run, certificates, monkeypatch, line, role, lacking):
    monkeypatch.setattr(os, "execv", None)
    monkeypatch.setattr(os, "execve", None)
    name = f"distributed.comm.tls.{lacking.format(role)}"
    with settings(certificates, role):
        with dask.config.set({name: None}):
            assert f"configuration lacks {name}." in run.fails(line)
        with dask.config.set({name: "/no/such/file"}):
            assert "/no/such/file, which is not a file" in run.fails(line)
        with dask.config.set({name: str(certificates / "ca.key")}):
            assert "TLS files cannot be used" in run.fails(line)


def test_an_address_must_agree_with_the_tls_settings(certificates):
    with pytest.raises(ValueError, match="needs TLS"):
        connect("tls://127.0.0.1:1")
    with settings(certificates, "client"), pytest.raises(ValueError, match="should be tls://"):
        connect("tcp://127.0.0.1:1")
    with pytest.raises(ValueError, match="--tls-cert is not taken"):
        scheduler_command(None, 1, ":1", ["--tls-cert", "x"])


def test_the_certificates_script_keeps_what_is_there_and_hides_the_keys(certificates):
    before = {path: path.read_bytes() for path in certificates.iterdir()}
    subprocess.run([ROOT / "scheduler/make-certificates.sh", certificates], check=True)
    assert {path: path.read_bytes() for path in certificates.iterdir()} == before
    assert [key.stat().st_mode & 0o777 for key in certificates.glob("*.key")] == [0o600] * 5
