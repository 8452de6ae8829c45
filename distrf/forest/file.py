"""The model file: safetensors with a JSON document, a format version and a checksum."""

from __future__ import annotations

import concurrent.futures
import hashlib
import io
import json
import math
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import safetensors
import safetensors.numpy

from distrf import locations
from distrf.errors import ModelFileError
from distrf.forest.encoding import FORMAT_VERSION
from distrf.locations import Location
from distrf.table.arrays import HostArray

HEADER_BYTES = 1 << 20  # ours lists a dozen arrays
READ_BYTES = 8 << 20  # at a time, by one thread while another hashes
_UNREADABLE = (
    safetensors.SafetensorError,
    AttributeError,
    KeyError,
    RecursionError,
    TypeError,
    ValueError,
)

Loaded: TypeAlias = tuple[dict[str, HostArray], str]  # a file's arrays, and their checksum


def write(location: Location, document: dict[str, Any], arrays: dict[str, HostArray]) -> None:
    arrays, metadata = _seal(document, arrays)
    with locations.replacing(location) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {locations.shown(location)}: {error}") from error


def read(location: Location) -> tuple[dict[str, Any], dict[str, HostArray]]:
    files, path = locations.resolve(location)

    def load(header: dict[str, Any]) -> Loaded:
        if locations.is_url(location):
            return _load_bytes(files.cat_file(path))
        with safetensors.safe_open(path, "numpy"):  # which refuses what breaks its own rules
            return _load_file(file, header)

    with files.open(path, "rb") as file:
        return _unseal(file, load, locations.shown(location))


def to_bytes(document: dict[str, Any], arrays: dict[str, HostArray]) -> bytes:
    return bytes(safetensors.numpy.save(*_seal(document, arrays)))


def from_bytes(data: bytes, name: str) -> tuple[dict[str, Any], dict[str, HostArray]]:
    return _unseal(io.BytesIO(data), lambda _: _load_bytes(data), name)


def _load_bytes(data: bytes) -> Loaded:
    arrays = safetensors.numpy.load(data)
    return arrays, _checksum(arrays)


def _load_file(file: BinaryIO, header: dict[str, Any]) -> Loaded:
    """Hash the arrays as they are read. The file stands at the end of its header."""
    first, end = file.tell(), file.seek(0, io.SEEK_END)
    forms = {name: (own["shape"], _dtype(own["dtype"])) for name, own in header.items()}
    if first + sum(math.prod(shape) * dtype.itemsize for shape, dtype in forms.values()) != end:
        raise ValueError("its arrays do not fill it")
    arrays = {name: np.empty(*form) for name, form in forms.items()}

    def fill(part: HostArray) -> memoryview:
        if file.readinto(part.data) != len(part):  # type: ignore[attr-defined]
            raise ValueError("it ends within an array")
        return part.data

    def contents(name: str) -> Iterable[memoryview]:
        file.seek(first + header[name]["data_offsets"][0])
        data = arrays[name].reshape(-1).view(np.uint8)
        parts = np.split(data, range(READ_BYTES, len(data), READ_BYTES))
        return reader.map(fill, parts) if len(parts) > 1 else [fill(data)]

    with concurrent.futures.ThreadPoolExecutor(1, "distrf-model") as reader:
        return arrays, _checksum(arrays, contents)


def _dtype(name: str) -> np.dtype[Any]:
    """Take safetensors' name for a type of number, such as U32."""
    kind = {"F": "f", "I": "i", "U": "u"}[name[:1]]
    return np.dtype(f"<{kind}{int(name[1:]) // 8}")


def _seal(
    document: dict[str, Any], arrays: dict[str, HostArray]
) -> tuple[dict[str, HostArray], dict[str, str]]:
    """Return the arrays and the metadata to write.

    The document becomes one of the arrays, since levels can outgrow safetensors' header.
    """
    text = np.frombuffer(json.dumps(document, default=_as_json).encode(), np.uint8)
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    arrays["document"] = text
    version = str(FORMAT_VERSION)
    return arrays, {"format": "distrf", "format_version": version, "checksum": _checksum(arrays)}


def _unseal(
    file: BinaryIO, load: Callable[[dict[str, Any]], Loaded], name: str
) -> tuple[dict[str, Any], dict[str, HostArray]]:
    # The header comes first, so that a large file of another kind is refused without being read.
    length = min(int.from_bytes(file.read(8), "little"), HEADER_BYTES)
    try:
        header = json.loads(file.read(length))
        metadata = dict(header.pop("__metadata__", None) or {})
        _check_format(name, metadata)
        arrays, checksum = load(header)
        if metadata.get("checksum") != checksum:
            raise ModelFileError(f"{name} is damaged: its checksum does not match its contents.")
        return json.loads(arrays.pop("document").tobytes()), arrays
    except _UNREADABLE as error:
        raise ModelFileError(f"{name} is not a distrf model, or is cut short: {error}") from error


def _check_format(path: str, metadata: dict[str, str]) -> None:
    if metadata.get("format") != "distrf":
        raise ModelFileError(f"{path} is a safetensors file, but not a distrf model.")
    if (version := metadata.get("format_version")) not in [*map(str, range(1, FORMAT_VERSION + 1))]:
        raise ModelFileError(
            f"{path} has format version {version}, and this release reads versions up to "
            f"{FORMAT_VERSION}. Upgrade distrf."
        )


def _checksum(
    arrays: dict[str, HostArray], contents: Callable[[str], Iterable[memoryview]] | None = None
) -> str:
    """`contents` gives the bytes of an array that has yet to be filled, in parts."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        for part in contents(name) if contents else [array.data]:
            digest.update(part)
    return digest.hexdigest()


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(
        f"A model file cannot hold {value!r}, of type {type(value).__name__}. Use text or numbers "
        "for parameters, or pickle the model."
    )
