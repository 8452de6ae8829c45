"""The model file: safetensors with a JSON document, a format version and a checksum."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import safetensors
import safetensors.numpy

from distrf import locations
from distrf.errors import ModelFileError
from distrf.forest.encoding import FORMAT_VERSION
from distrf.locations import Location
from distrf.table.arrays import HostArray

HEADER_BYTES = 1 << 20  # ours lists a dozen arrays
_UNREADABLE = (
    safetensors.SafetensorError,
    AttributeError,
    KeyError,
    RecursionError,
    TypeError,
    ValueError,
)


def write(location: Location, document: dict[str, Any], arrays: dict[str, HostArray]) -> None:
    arrays, metadata = _seal(document, arrays)
    with locations.replacing(location) as partial:
        try:
            safetensors.numpy.save_file(arrays, partial, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"Cannot write {locations.shown(location)}: {error}") from error


def read(location: Location) -> tuple[dict[str, Any], dict[str, HostArray]]:
    files, path = locations.resolve(location)

    def load() -> dict[str, HostArray]:
        if locations.is_url(location):
            return safetensors.numpy.load(files.cat_file(path))
        return safetensors.numpy.load_file(path)

    with files.open(path, "rb") as file:
        return _unseal(file, load, locations.shown(location))


def to_bytes(document: dict[str, Any], arrays: dict[str, HostArray]) -> bytes:
    return bytes(safetensors.numpy.save(*_seal(document, arrays)))


def from_bytes(data: bytes, name: str) -> tuple[dict[str, Any], dict[str, HostArray]]:
    return _unseal(io.BytesIO(data), lambda: safetensors.numpy.load(data), name)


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
    file: BinaryIO, load: Callable[[], dict[str, HostArray]], name: str
) -> tuple[dict[str, Any], dict[str, HostArray]]:
    # The header comes first, so that a large file of another kind is refused without being read.
    length = min(int.from_bytes(file.read(8), "little"), HEADER_BYTES)
    try:
        metadata = dict(json.loads(file.read(length)).get("__metadata__") or {})
        _check_format(name, metadata)
        arrays = load()
        if metadata.get("checksum") != _checksum(arrays):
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


def _checksum(arrays: dict[str, HostArray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def _as_json(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(
        f"A model file cannot hold {value!r}, of type {type(value).__name__}. Use text or numbers "
        "for parameters, or pickle the model."
    )
