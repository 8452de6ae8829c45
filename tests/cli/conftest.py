import pytest

from tests.cli.tables import write_tables


@pytest.fixture
def tables(tmp_path):
    write_tables(tmp_path)
