"""A location's files as one table."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from distrf import locations
from distrf.cli.reading import cells, filtering
from distrf.cli.reading.delimited import DelimitedFiles
from distrf.cli.reading.listing import File, keys_of, list_files
from distrf.cli.reading.options import TextOptions
from distrf.cli.reading.parquet import ParquetFiles
from distrf.cli.reading.settling import VERBATIM, settle
from distrf.cli.reading.wants import Piece, Want
from distrf.cluster.mapping import Mapper

_KEY_SPELLING = TextOptions(missing=[])


@dataclass(frozen=True)
class Part:
    piece: Piece
    keys: Mapping[Want, pa.Scalar]
    condition: str | None = None
    tested: tuple[Want, ...] = ()  # the columns of the condition

    def read(self, wants: Sequence[Want]) -> pa.Table:
        """Return the rows that pass, with a column for each want."""
        columns = self._columns([*wants, *self.tested])
        table = pa.table([columns[want] for want in wants], [want.name for want in wants])
        return table if self.condition is None else table.take(self._passing(columns))

    def count(self) -> int:
        return len(self._passing(self._columns(self.tested)))

    def _columns(self, wants: Sequence[Want]) -> dict[Want, pa.ChunkedArray]:
        stored = list({want: None for want in wants if want not in self.keys})
        columns = dict(zip(stored, self.piece.read(stored), strict=True))
        keys = {want: self.keys[want] for want in wants if want in self.keys}
        return columns | {want: pa.repeat(key, self.piece.n_rows) for want, key in keys.items()}

    def _passing(self, columns: dict[Want, pa.ChunkedArray]) -> Sequence[int]:
        assert self.condition is not None
        tested = {want.name: columns[want] for want in self.tested}
        return filtering.passing_rows(self.condition, tested, self.piece.n_rows)  # type: ignore[return-value]


@dataclass(frozen=True)
class Selection:
    parts: list[Part]
    types: dict[Want, pa.DataType]

    def empty(self, wants: Sequence[Want]) -> pa.Table:
        return pa.schema([(want.name, self.types[want]) for want in wants]).empty_table()

    def count(self, mapper: Mapper) -> list[int]:
        if any(part.condition for part in self.parts):
            return mapper.map("count", Part.count, self.parts)
        return [part.piece.n_rows for part in self.parts]


class Dataset:
    """Opening one reads only the files' headers or footers."""

    def __init__(self, location: str, options: TextOptions) -> None:
        self.name = locations.shown(location)
        root, self._files = list_files(locations.absolute(location))
        by_format = {file.is_parquet(): file for file in self._files}
        if len(by_format) > 1:
            raise ValueError(
                f"{self.name} holds both Parquet and other files, such as {by_format[False]}. "
                "Choose some with a pattern, such as '*.parquet'."
            )
        self._stored = (
            ParquetFiles(self._files) if True in by_format else DelimitedFiles(self._files, options)
        )
        keys = {key: None for file in self._files for key in file.keys}
        self._keys = [key for key in keys if key not in self._stored.names]
        self.names = [*self._stored.names, *self._keys]
        # Columns that are read only by name: saved indexes, and keys of the folders above.
        aside = self._stored.indexes | (keys_of(root).keys() & set(self._keys))
        self.own_names = [name for name in self.names if name not in aside]

    def require(self, names: Iterable[str]) -> None:
        if missing := [name for name in names if name not in self.names]:
            hint = " If it has more, pass --delimiter." if len(self.names) == 1 else ""
            raise ValueError(
                f"{self.name} has no column {', '.join(map(repr, missing))}. "
                f"Its columns are {', '.join(map(repr, self.names))}.{hint}"
            )

    def select(self, wants: Sequence[Want], condition: str | None, mapper: Mapper) -> Selection:
        self.require(want.name for want in wants)
        values = {want.name: want for want in wants if want.role in ("value", "category")}
        named = filtering.columns_in(condition or "", self.names)
        tested = tuple(values.get(name, Want(name, "lenient")) for name in named)
        wanted = list(dict.fromkeys([*wants, *tested]))
        keys = {want: self._key(want) for want in wanted if want.name in self._keys}
        chosen = list(range(len(self._files)))
        if condition is not None and set(tested) <= keys.keys():  # whole files pass or fail
            tested_keys = {want.name: keys[want] for want in tested}
            chosen = filtering.passing_rows(condition, tested_keys, len(chosen)).tolist()
            condition, tested = None, ()
        places = {self._files[at]: at for at in chosen}
        stored = [want for want in wanted if want not in keys]
        pieces, types = self._stored.cut(list(places), stored, mapper)
        types |= {want: column.type for want, column in keys.items()}
        if condition is not None:  # so that a mistake in it is found here, and at once
            filtering.passing_rows(condition, {w.name: pa.nulls(0, types[w]) for w in tested}, 0)
        parts = [
            Part(piece, {want: keys[want][places[piece.file]] for want in keys}, condition, tested)
            for piece in pieces
        ]
        return Selection(parts, types)

    def _key(self, want: Want) -> pa.ChunkedArray:
        """Return a key's value for each file: numbers or dates where all are, and else text."""
        texts = pa.chunked_array([[_value_of(want.name, f) for f in self._files]], pa.string())
        seen = cells.profile(texts, _KEY_SPELLING, f"the folders of {self.name}", 0)
        if want.role == "value":
            want = replace(want, role="lenient")
        conversion = settle(want, seen, _KEY_SPELLING, doubt_points=False)
        return (VERBATIM if seen.n_dashes else conversion)(texts)


def _value_of(key: str, file: File) -> str | None:
    if key not in file.keys:
        raise ValueError(f"{file} is in no {key}=... folder, as other files are.")
    return file.keys[key]


def as_frame(table: pa.Table) -> pd.DataFrame:
    # By way of text a decimal becomes the nearest float, as it does in Python.
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names).to_pandas(date_as_object=False, use_threads=False)
