"""A spec as another host can run it, and as anyone may read it."""

from __future__ import annotations

import json
from dataclasses import fields, is_dataclass, replace
from typing import Any

from distrf import locations
from distrf.workflows import specs

_LOCATIONS = ("data", "validation", "warm_start", "model", "output", "plot")


def portable(spec: Any) -> Any:
    """Return the spec for another host to run: with absolute paths, and without a progress bar."""
    changes: dict[str, Any] = {}
    for name, value in ((own.name, getattr(spec, own.name)) for own in fields(spec)):
        if name in _LOCATIONS:
            changes[name] = _in_full(value)
        elif name == "parameters" and value.get("checkpoint"):
            changes[name] = value | {"checkpoint": _in_full(value["checkpoint"])}
        elif name == "verbose":
            changes[name] = False
        elif is_dataclass(value):
            changes[name] = portable(value)
    return replace(spec, **changes)


def shown(spec: Any) -> dict[str, Any]:
    """Return the spec as plain values, with the credentials in its URLs blanked."""
    return _blanked(json.loads(specs.to_json(spec)))


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {_blanked(name): _blanked(own) for name, own in value.items()}
    if isinstance(value, list):
        return [*map(_blanked, value)]
    if isinstance(value, str):  # a file's name may hold bytes that are not UTF-8
        return locations.redact(value).encode(errors="backslashreplace").decode()
    return value


def _in_full(location: Any) -> Any:
    """Return a location as an absolute one, or None for None. Refuse one with credentials."""
    if location is not None and locations.shown(location) != location:
        raise ValueError(
            f"{locations.shown(location)} holds credentials, which a job would leave on the "
            "scheduler. Give each worker its own, in its environment or fsspec's configuration."
        )
    return location and locations.absolute(location)
