"""Credentials in URLs are never shown."""

import pytest

from distrf.locations import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("No sftp://me:p@ss/w@host/a.csv here", "No sftp://***@host/a.csv here"),
        ("'https://host/a.csv?X-Amz-Signature=abc&b=c' failed", "'https://host/a.csv?***' failed"),
        ("sftp://me@corp.com:pw@host/x", "sftp://***@host/x"),
        ("https://TOKEN@host/x?SECRET", "https://***@host/x?***"),
        ("s3://lake/year=202?/month=*", "s3://lake/year=202?/month=*"),
        ("abfs://box@account/day=?/a.csv", "abfs://box@account/day=?/a.csv"),
        ("tcp://127.0.0.1:8786 and me@host", "tcp://127.0.0.1:8786 and me@host"),
    ],
)
def test_credentials_in_urls_are_blanked(text, shown):
    assert redact(text) == shown
