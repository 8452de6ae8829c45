"""A job's errors and warnings as text that may be kept on the scheduler, and back as errors."""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import fsspec.config

from distrf import errors
from distrf.locations import redact

ERROR_LENGTH = 2_000
LEAST_SECRET_LENGTH = 6  # a shorter value, such as "true", would blank words that are no secret

_SECRET_NAME = re.compile(r"secret|token|passw|credential|connection_string|(^|_)key($|_id)", re.I)
_KINDS: dict[str, type[Exception]] = {
    name: kind
    for name, kind in (vars(builtins) | vars(errors)).items()
    if isinstance(kind, type) and issubclass(kind, Exception)
    # These are not made from a message alone.
    if not issubclass(kind, (BaseExceptionGroup, UnicodeError)) and kind is not Exception
}


def without_secrets(text: str) -> str:
    """Blank URLs' credentials, and the keys in this process's environment and fsspec settings."""
    for secret in sorted({*_secrets(os.environ), *_secrets(fsspec.config.conf)}, key=len)[::-1]:
        text = text.replace(secret, "***")
    # A file's name may hold bytes that are not UTF-8, which no message could carry.
    return redact(text).encode(errors="backslashreplace").decode()


def _secrets(settings: Mapping[str, Any]) -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) >= LEAST_SECRET_LENGTH:
            yield from [value] if _SECRET_NAME.search(name) else []


def describe_error(error: BaseException) -> str:
    return without_secrets(f"{type(error).__name__}: {error}")[:ERROR_LENGTH]


def kind_of(error: BaseException) -> str | None:
    """Return the name of the error's nearest class that is Python's or distrf's."""
    known = (kind for kind in type(error).__mro__ if _KINDS.get(kind.__name__) is kind)
    return next((kind.__name__ for kind in known), None)


def as_error(kind: str | None, description: str) -> Exception:
    """Undo `kind_of` and `describe_error`. No name can make anything but one of those classes."""
    return _KINDS.get(kind or "", errors.DistrfError)(description.removeprefix(f"{kind}: "))
