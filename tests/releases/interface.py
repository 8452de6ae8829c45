"""Describe the public interface as plain values, which a release records in tests/fixtures.

python -m tests.releases.interface > tests/fixtures/interface-VERSION.json
"""

import inspect
import json

import typer.main

import distrf
from distrf.cli.app import app


def arguments(function):
    """Each parameter's name, kind and default, in order."""
    return [
        [own.name, own.kind.name, None if own.default is own.empty else repr(own.default)]
        for own in inspect.signature(function).parameters.values()
    ]


def python_names():
    found = {}
    for module in (distrf, distrf.compat):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = arguments(value) if _has_own_signature(value) else []
            for member in _own_members(value) if inspect.isclass(value) else ():
                method = inspect.getattr_static(value, member)
                found[f"{path}.{member}"] = arguments(method) if inspect.isfunction(method) else []
    return found


def _has_own_signature(value):
    return callable(value) and not (inspect.isclass(value) and issubclass(value, Exception))


def _own_members(cls):
    ours = [base for base in cls.__mro__ if base.__module__.startswith("distrf")]
    fields = getattr(cls, "__dataclass_fields__", ())
    names = {name for base in ours for name in vars(base)}
    return sorted(name for name in names if not name.startswith("_") and name not in fields)


def error_bases():
    errors = [getattr(distrf, name) for name in distrf.__all__ if name.endswith("Error")]
    return {error.__name__: [base.__name__ for base in error.__mro__] for error in errors}


def flags(command=None, path="distrf"):
    """Each command's arguments by position, and its options by each of their spellings."""
    command = command or typer.main.get_command(app)
    positional = [own for own in command.params if own.param_type_name == "argument"]
    found = {path: {}}
    for own in command.params:
        names = [str(positional.index(own))] if own in positional else own.opts + own.secondary_opts
        found[path] |= dict.fromkeys(names, _flag(own))
    for name, inner in getattr(command, "commands", {}).items():
        found |= flags(inner, f"{path} {name}")
    return found


def _flag(own):
    traits = [name for name in ("required", "multiple", "is_flag") if getattr(own, name, False)]
    return [None if own.default is None else str(own.default), own.envvar, *traits]


if __name__ == "__main__":
    parts = {"python": python_names(), "errors": error_bases(), "flags": flags()}
    lines = {
        part: ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in own.items())
        for part, own in parts.items()
    }
    print("{" + ",\n".join(f'"{part}": {{\n{own}\n}}' for part, own in lines.items()) + "}")
