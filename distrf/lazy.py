"""An attribute that is computed on first use, with no lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class cached_property(Generic[Value]):
    """As `functools.cached_property` is from Python 3.12 on.

    In 3.11 that holds one lock for all instances, and a child that is forked meanwhile waits on it
    for ever. Here, threads that ask at once may each compute a value; all get the first one stored.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
