"""A location's files as one table."""

from __future__ import annotations

import collections
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from distrf import locations
from distrf.files import cells, filtering
from distrf.files.column_requests import CODED_TEXT, ColumnRequest
from distrf.files.column_types import VERBATIM, choose_conversion
from distrf.files.delimited import DelimitedFiles
from distrf.files.listing import File, keys_of, list_files
from distrf.files.options import TextOptions
from distrf.files.parquet import ParquetFiles
from distrf.files.partitions import FilePartition as FilePartition
from distrf.files.partitions import Selection as Selection
from distrf.files.profiles import profile
from distrf.training.mapping import Mapper

_KEY_SPELLING = TextOptions(missing=[])


class Dataset:
    """The files of a location. Making one reads only their headers or footers."""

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

    def find(self, names: Iterable[str], taken: Collection[str] = ()) -> list[str]:
        """Return the names as the files spell them, or raise if one names no column.

        A name that no column has exactly stands for the only one that differs from it in case,
        unless that one's own name is in `taken`.
        """
        names, exact = list(names), set(self.names)
        alike = collections.defaultdict(list)
        for name in self.names if not exact.issuperset(names) else ():
            if name not in taken:
                alike[_caseless(name)].append(name)
        found = {name: [name] if name in exact else alike[_caseless(name)] for name in names}
        if missing := [name for name, columns in found.items() if len(columns) != 1]:
            raise self._lacks(missing)
        return [found[name][0] for name in names]

    def find_each(self, names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
        """As `find`, by name, for names such as a model's, no two of which can be one column."""
        names = list(dict.fromkeys(names))
        found = dict(zip(names, self.find(names, {*names, *taken}), strict=True))
        counts = collections.Counter(found.values())
        if rivals := [name for name in names if counts[found[name]] > 1]:
            raise self._lacks(rivals)
        return found

    def _lacks(self, names: Iterable[str]) -> ValueError:
        hint = " If it has more, pass --delimiter." if len(self.names) == 1 else ""
        return ValueError(
            f"{self.name} has no column {', '.join(map(repr, names))}. "
            f"Its columns are {', '.join(map(repr, self.names))}.{hint}"
        )

    def select(
        self, requests: Sequence[ColumnRequest], condition: str | None, mapper: Mapper
    ) -> Selection:
        """Return the rows for which the SQL `condition` holds. Delimited files are scanned."""
        spelt = self.find_each(request.name for request in requests if not request.is_copied)
        spelt |= self.find_each(request.name for request in requests if request.is_copied)
        respelt = {r: replace(r, name=spelt[r.name]) for r in requests if spelt[r.name] != r.name}
        needed = [respelt.get(request, request) for request in requests]
        values = {own.name: own for own in needed if own.role in ("value", "category")}
        named = filtering.columns_in(condition, self.names) if condition else []
        tested = tuple(values.get(name, ColumnRequest(name, "lenient")) for name in named)
        needed = list(dict.fromkeys([*needed, *tested]))
        keys = {request: self._key(request) for request in needed if request.name in self._keys}
        chosen = list(range(len(self._files)))
        if condition is not None and set(tested) <= keys.keys():  # whole files pass or fail
            tested_keys = {request.name: keys[request] for request in tested}
            chosen = filtering.passing_rows(condition, tested_keys, len(chosen)).tolist()
            condition, tested = None, ()
        places = {self._files[at]: at for at in chosen}
        cut = self._stored.segment(list(places), [r for r in needed if r not in keys], mapper)
        stored_types = cut.types | {request: column.type for request, column in keys.items()}
        stored_types |= {request: stored_types[own] for request, own in respelt.items()}
        types = {request: request.read_type(own) for request, own in stored_types.items()}
        if condition is not None:  # so that a mistake in it is found here, and at once
            filtering.passing_rows(condition, {r.name: pa.nulls(0, types[r]) for r in tested}, 0)
        partitions = []
        for run in cut.runs:
            files = [places[segment.file] for segment in run] if keys else []
            own = {request: _as_read(keys[request].take(files), request) for request in keys}
            partitions.append(FilePartition(cut.reader, run, own, respelt, condition, tested))
        return Selection(partitions, types, stored_types)

    def _key(self, request: ColumnRequest) -> pa.Array:
        """Return a key's value for each file: numbers or dates where all are, and else text."""
        texts = [_value_of(request.name, file) for file in self._files]
        column = cells.coded(pa.chunked_array([texts], pa.string()))
        seen = profile(column, _KEY_SPELLING, f"the folders of {self.name}")
        lenient = replace(request, role="lenient")
        asked = lenient if request.role == "value" else request
        conversion = choose_conversion(asked, seen, _KEY_SPELLING, doubt_points=False)
        return (VERBATIM if seen.n_dashes else conversion)(column, lenient)


def _as_read(values: pa.Array, request: ColumnRequest) -> pa.Array:
    return values.dictionary_encode() if request.read_type(values.type) == CODED_TEXT else values


def _caseless(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _value_of(key: str, file: File) -> str | None:
    if key not in file.keys:
        raise ValueError(f"{file} is in no {key}=... folder, as other files are.")
    return file.keys[key]
