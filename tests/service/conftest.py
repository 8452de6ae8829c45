import shutil
import subprocess

import pytest

from tests.paths import ROOT


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    if not shutil.which("openssl"):
        pytest.skip("no openssl")
    folder = tmp_path_factory.mktemp("tls") / "our keys"
    subprocess.run([ROOT / "scheduler/make-certificates.sh", folder], check=True)
    return folder
