"""An S3 server on loopback."""

import contextlib
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.clusters import free_port, wait_until

SECRET = "dummy-secret-key"


@contextlib.contextmanager
def serving():
    """Yield the environment in which clients reach it, and nothing else."""
    pytest.importorskip("s3fs")
    folder = Path(sys.prefix, "s3-server", "bin")
    if not (program := shutil.which("moto_server", path=folder) or shutil.which("moto_server")):
        pytest.skip("no moto_server, which `make test` installs")
    port = free_port()

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, "--host", "127.0.0.1", "--port", str(port)], **quiet) as server:
        try:
            wait_until(listens, every=0.1)
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "AWS_ACCESS_KEY_ID": "dummy-access-key",
                "AWS_SECRET_ACCESS_KEY": SECRET,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_CONFIG_FILE": "/dev/null",
                "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
                "NO_PROXY": "127.0.0.1",
            }
        finally:
            server.kill()
