"""A Parquet file's footer: parsed once, and the witness that the file has not changed since."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from distrf.files.extents import digest
from distrf.files.listing import File
from distrf.files.segments import changed

TAIL_BYTES = 1 << 16  # read in one go; they hold most footers, and all of a small file
_VERSION_DETAILS = ("ETag", "etag", "generation", "mtime", "created")  # as stores call them


class Version(NamedTuple):
    """What the file system says of a file's contents. Parquet has no pass that could hash them."""

    host: str
    inode: int
    marks: tuple[Any, ...]

    @classmethod
    def of(cls, file: File) -> Version:
        if file.is_remote:
            details = file.details()
            return cls("", 0, tuple(details.get(name) for name in _VERSION_DETAILS))
        status = os.stat(file.path)
        return cls(socket.gethostname(), status.st_ino, (status.st_mtime_ns, status.st_ctime_ns))

    def differs_from(self, other: Version) -> bool:
        """Another host may hold its own copy of the file, whose times say nothing."""
        return (self.host == other.host or self.inode == other.inode) and self.marks != other.marks


@dataclass(frozen=True)
class Footer:
    file: File
    version: Version
    digest: int  # of the file's tail
    metadata: Any = field(default=None, compare=False)  # parsed, and kept only in this process

    def __reduce__(self) -> tuple[Any, ...]:
        return Footer, (self.file, self.version, self.digest)

    @contextlib.contextmanager
    def opened(self, coded: Sequence[str] = (), int96_unit: str = "ns") -> Iterator[Any]:
        """Yield the `ParquetFile`, and raise afterwards if the file is no longer the same.

        The columns of text in `coded` are read as dictionaries.
        """
        file = self.file
        with naming_faults(file), _open(file) as stream:
            if digest(tail := _read_tail(stream)) != self.digest:
                raise changed(file)
            try:
                yield pq.ParquetFile(
                    pa.BufferReader(tail) if len(tail) == file.size else stream,
                    metadata=self.metadata or pq.read_metadata(pa.BufferReader(tail)),
                    read_dictionary=coded,
                    pre_buffer=file.is_remote,
                    coerce_int96_timestamp_unit=int96_unit,
                    page_checksum_verification=True,
                )
            finally:
                if Version.of(file).differs_from(self.version):
                    raise changed(file)


def read_footer(file: File) -> tuple[Footer, pa.Schema]:
    """Return the footer and the schema, in which INT96 timestamps, and no others, are seconds."""
    with naming_faults(file):
        version = Version.of(file)
        with _open(file) as stream:
            tail = _read_tail(stream)
        parquet = pq.ParquetFile(pa.BufferReader(tail), coerce_int96_timestamp_unit="s")
        return Footer(file, version, digest(tail), parquet.metadata), parquet.schema_arrow


def _open(file: File) -> Any:
    return file.open(reads_ahead=False) if file.is_remote else pa.OSFile(file.path)


def _read_tail(stream: Any) -> bytes:
    """Return the file's last bytes, with all of its footer."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(max(0, size - TAIL_BYTES))
    tail = bytes(stream.read(TAIL_BYTES))
    n_bytes = int.from_bytes(tail[-8:-4], "little") + 8  # the footer, its length and "PAR1"
    if tail.endswith(b"PAR1") and len(tail) < n_bytes <= size:
        stream.seek(size - n_bytes)
        return bytes(stream.read(n_bytes - len(tail))) + tail
    return tail


@contextlib.contextmanager
def naming_faults(file: File, column: str | None = None) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        where = "" if column is None else f" (in column {column!r})"
        raise ValueError(
            f"{file} cannot be read as Parquet: {str(error).strip()}{where}"
        ) from error
