"""Arguments that several commands take, and a way to take a dataclass of flags."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any

import typer

DataArgument = Annotated[
    str,
    typer.Argument(metavar="DATA", help="A CSV, TSV or Parquet file, folder or glob; or a URL."),
]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or its URL.")]
WhereOption = Annotated[
    str | None,
    typer.Option(metavar="CONDITION", help="Use only these rows; SQL, such as 'month <= 10'."),
]
WeightOption = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of the rows' weights.")
]
PlotOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Draw importances, and confusion or residuals.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each parameter that is a dataclass, as options of their own."""
    hints = typing.get_type_hints(command, include_extras=True)
    groups: dict[str, Any] = {
        name: hint for name, hint in hints.items() if dataclasses.is_dataclass(hint)
    }
    parameters = []
    for name, parameter in inspect.signature(command).parameters.items():
        if name in groups:
            inner = typing.get_type_hints(groups[name], include_extras=True)
            own = inspect.signature(groups[name]).parameters.values()
            parameters += [field.replace(annotation=inner[field.name]) for field in own]
        else:
            parameters.append(parameter.replace(annotation=hints[name]))

    @functools.wraps(command)
    def flat(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        command(**values)

    named = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    flat.__signature__ = inspect.Signature(named)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in named}
    return flat
