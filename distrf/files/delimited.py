"""CSV and TSV files. A scan cuts them into segments and sees every cell, to choose types."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
import re
import warnings
from collections.abc import Collection, Sequence
from dataclasses import replace

from distrf.files import dates
from distrf.files.clean_rows import Proof
from distrf.files.column_requests import ColumnRequest, kind_of
from distrf.files.column_types import Conversion, choose_conversion
from distrf.files.heads import Head, read_heads
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.files.profiles import CellAddress, Profile, profile
from distrf.files.scanning import Scanned, Wanted, scan
from distrf.files.segments import Segmented, join_small, require_in_file
from distrf.files.text_segments import TextReader, TextSegment
from distrf.training.mapping import Mapper

SEGMENT_BYTES = 16 << 20  # at most; a thread holds about three times as much while it reads one
FEWEST_SEGMENT_BYTES = 2 << 20  # below which a thread gains less than a segment costs
FEWEST_COLUMN_BYTES = 4 << 10  # likewise, for each column of a segment
N_SEGMENTS = 16  # to cut the files into, within those limits

_SOMEWHERE = {"": CellAddress("", 0)}
# Of all the cells that have a proof, those that are the likeliest to be refused.
_WORST_CASES: dict[Proof, Profile] = {
    "whole": Profile(1, 1, n_whole=1, n_small=1, spellings=frozenset(), numbers=_SOMEWHERE),
    "fractional": Profile(1, 1, spellings=frozenset(), numbers=_SOMEWHERE),
    "date": Profile(1, n_dates=1, spellings=frozenset([dates.ISO]), others=_SOMEWHERE),
}


class DelimitedFiles:
    def __init__(self, files: Sequence[File], options: TextOptions) -> None:
        self._options, self._heads = options, read_heads(files, options)
        if not self._heads:
            raise ValueError(f"{files[0]} has no rows.")
        heads = {id(head): head for head in self._heads.values()}.values()
        self.names = list({name: None for head in heads for name in head.names})
        self.indexes = {name for head in heads for name in _index_names(head)}

    def segment(
        self, files: Sequence[File], requests: Sequence[ColumnRequest], mapper: Mapper
    ) -> Segmented:
        heads = {file: self._heads[file] for file in files if file in self._heads}
        for file in {id(head): file for file, head in reversed(heads.items())}.values():
            require_in_file(file, heads[file].names, requests)
        wanted = _wanted(heads, requests, self._options)
        scans = [own for parts in scan(heads, wanted, mapper).values() for own in parts]
        conversions = _conversions(scans, requests, wanted)
        if undecided := [request for request in requests if request not in conversions]:
            names = {request.name for request in undecided}
            scans = mapper.map("profile", _profile_proven, scans, names, self._options)
            conversions |= _conversions(scans, [r for r in requests if r.name in names], wanted)
        if n_empty := sum(own.n_empty for own in scans):
            first = next(own.segment.file for own in scans if own.n_empty)
            warnings.warn(f"Left out {n_empty} row(s) of empty cells, as in {first}.", stacklevel=2)
        segments = [own.segment for own in scans if own.segment.n_rows]
        runs = join_small(segments, lambda own: own.extent.length / wanted.segment_bytes)
        types = {request: conversions[request].type for request in requests}
        return Segmented(TextReader(self._options, conversions), runs, types)


def _index_names(head: Head) -> tuple[str, ...]:
    """Return the first columns if they have no name, or pandas' "Unnamed: 0": a saved index."""
    unnamed = itertools.takewhile(re.compile(r"(Unnamed: 0(\.\d+)?)?").fullmatch, head.header or ())
    return head.names[: len(list(unnamed))]


def _wanted(
    heads: dict[File, Head], requests: Sequence[ColumnRequest], options: TextOptions
) -> Wanted:
    text = {r.name: None for r in requests if r.role == "verbatim" or r.kind in ("text", "empty")}
    guessed = [r for r in requests if r.role != "verbatim" and r.kind not in ("text", "empty")]
    spelt = {r.name: None for r in guessed if r.role in ("kept", "category") or r.name in text}
    typed = {request.name: None for request in guessed if request.name not in spelt}
    n_columns = max((len(head.names) for head in heads.values()), default=0)
    n_bytes = max(
        sum(file.size or 0 for file in heads) // N_SEGMENTS + 1,
        FEWEST_SEGMENT_BYTES,
        FEWEST_COLUMN_BYTES * n_columns,
    )
    is_compressed = any(file.compression for file in heads)
    return Wanted(
        options,
        doubt_points=any(head.dialect.delimiter == ";" for head in heads.values()),
        segment_bytes=SEGMENT_BYTES if is_compressed else min(n_bytes, SEGMENT_BYTES),
        typed=tuple(typed),
        spelt=tuple(spelt),
        text=tuple(name for name in text if name not in spelt),
    )


def _conversions(
    scans: Sequence[Scanned], requests: Sequence[ColumnRequest], wanted: Wanted
) -> dict[ColumnRequest, Conversion]:
    """Return each request's conversion, or none where its column's proofs leave that open."""
    proofs: dict[str, set[Proof]] = collections.defaultdict(set)
    for name, proof in set().union(*(own.proofs.items() for own in scans)):
        proofs[name].add(proof)
    profiles: dict[str, list[Profile]] = collections.defaultdict(list)
    for _, parts in itertools.groupby(scans, lambda own: own.segment.file):
        n_above = 0
        for own in parts:
            for name, seen in own.profiles.items():
                profiles[name].append(seen.after(n_above) if n_above else seen)
            n_above += own.segment.n_rows
    conversions = {}
    for request in requests:
        proven = [_WORST_CASES[proof] for proof in proofs[request.name]]
        seen = functools.reduce(operator.add, [*profiles[request.name], *proven] or [Profile()])
        with contextlib.suppress(ValueError) if proven else contextlib.nullcontext():
            found = choose_conversion(request, seen, wanted.options, wanted.doubt_points)
            if not proven or kind_of(found.type) in ("number", "date"):
                conversions[request] = found
    return conversions


def _profile_proven(own: Scanned, names: Collection[str], options: TextOptions) -> Scanned:
    """Read a segment again, and put a profile in place of the proof of each named column."""
    segment: TextSegment = own.segment
    if not (proven := [name for name in names if name in own.proofs]):
        return own
    columns = segment.cells(options, proven)
    profiles = {name: profile(columns[name], options, str(segment.file)) for name in proven}
    return replace(
        own,
        segment=replace(segment, unproven=segment.unproven.union(proven)),
        proofs={name: proof for name, proof in own.proofs.items() if name not in columns},
        profiles=own.profiles | profiles,
    )
