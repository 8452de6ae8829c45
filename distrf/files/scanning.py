"""The pass that sees every cell of some delimited files, cuts them and refuses faulty rows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from distrf.files import clean_rows, extents, stray_rows, totals, untidy_rows
from distrf.files.clean_rows import Proof, Prover
from distrf.files.column_requests import CODED_TEXT
from distrf.files.extents import Extent
from distrf.files.heads import Head
from distrf.files.listing import File
from distrf.files.options import TextOptions
from distrf.files.profiles import Profile, profile
from distrf.files.segments import changed, join_small
from distrf.files.text_segments import Form, TextSegment, as_cells
from distrf.training.mapping import Mapper

COMPRESSED_FACTOR = 4  # such segments are larger, since reaching one decompresses all before it


@dataclass(frozen=True)
class Wanted:
    """What a scan is to find out. Each column in use is in one of the three groups."""

    options: TextOptions
    doubt_points: bool
    segment_bytes: int
    typed: tuple[str, ...]  # for which a proof will do
    spelt: tuple[str, ...]  # whose type depends on how cells are spelt, so they need a profile
    text: tuple[str, ...]  # whose type is settled


@dataclass(frozen=True)
class Scanned:
    """A segment, and for each of its typed and spelt columns a proof or a profile."""

    segment: TextSegment
    proofs: dict[str, Proof]
    profiles: dict[str, Profile]  # whose rows count from the segment's start
    n_empty: int  # rows that were left out
    may_end_in_totals: bool


@dataclass(frozen=True)
class _Job:
    file: File
    head: Head
    extent: Extent | None  # None for the whole file, which is then cut as it is read
    is_guessed: bool = False  # the extent is cut by size alone


def scan(heads: Mapping[File, Head], wanted: Wanted, mapper: Mapper) -> dict[File, list[Scanned]]:
    """Return each file's segments.

    Files are first cut at any line's end, so that their parts can be scanned at once. One that was
    cut inside a quoted cell, or that has a faulty line to be numbered, is then cut from its start.
    """
    jobs = [job for file, head in heads.items() for job in _first_jobs(file, head, wanted)]
    found = _run(jobs, wanted, mapper)
    guessed = {job.file: job.head for job in jobs if job.is_guessed}
    if failed := [
        _Job(file, guessed[file], None) for file in guessed if not _is_whole(found[file])
    ]:
        jobs = [job for own in mapper.map("cut", _exact_jobs, failed, wanted) for job in own]
        found |= {job.file: [] for job in failed} | _run(jobs, wanted, mapper)
    scans = {file: [own for own in found[file] if own] for file in heads}
    doubtful = [
        [own.segment for own in parts] for parts in scans.values() if _may_end_in_totals(parts)
    ]
    mapper.map("totals", _refuse_totals, doubtful, wanted.options)
    return scans


def _first_jobs(file: File, head: Head, wanted: Wanted) -> list[_Job]:
    if not extents.has_offsets(file, wanted.options):
        return [_Job(file, head, None)]
    cut = extents.cut_evenly(file, head.n_bytes, wanted.segment_bytes)
    return [_Job(file, head, extent, is_guessed=len(cut) > 1) for extent in cut]


def _exact_jobs(job: _Job, wanted: Wanted) -> list[_Job]:
    return [replace(job, extent=extent) for extent, _ in _blocks(job, wanted)]


def _blocks(job: _Job, wanted: Wanted) -> Iterator[tuple[Extent, bytes]]:
    size = wanted.segment_bytes * (COMPRESSED_FACTOR if job.file.compression else 1)
    head = job.head
    return extents.cut_between_rows(job.file, wanted.options, head.dialect, head.n_lines, size)


def _run(jobs: list[_Job], wanted: Wanted, mapper: Mapper) -> dict[File, list[Scanned | None]]:
    def fullness(job: _Job) -> float:
        return (job.extent.length if job.extent else job.file.size or 0) / wanted.segment_bytes

    results = mapper.map("scan", _scan_jobs, join_small(jobs, fullness), wanted)
    found: dict[File, list[Scanned | None]] = {job.file: [] for job in jobs}
    for job, own in zip(jobs, itertools.chain.from_iterable(results), strict=True):
        found[job.file] += own
    return found


def _is_whole(parts: Sequence[Scanned | None]) -> bool:
    """Whether every guess held. Only a file that changes meanwhile leaves a gap between two."""
    pairs = itertools.pairwise(own.segment.extent for own in parts if own)
    return all(parts) and all(first.start + first.length == second.start for first, second in pairs)


def _scan_jobs(jobs: Sequence[_Job], wanted: Wanted) -> list[list[Scanned | None]]:
    return [_scan_job(job, wanted) for job in jobs]


def _scan_job(job: _Job, wanted: Wanted) -> list[Scanned | None]:
    """Return the job's segments, or a None if its guessed extent cannot be used."""
    file, options = job.file, wanted.options
    if job.extent is None:
        return [_scan_block(job, extent, block, wanted) for extent, block in _blocks(job, wanted)]
    extent = extents.to_line_ends(file, options, job.extent) if job.is_guessed else job.extent
    block = extents.fetch(file, options, extent)
    if len(block) != extent.length or not file.has_listed_size():
        raise changed(file)
    extents.require_utf8(file, options, block)
    try:
        return [_scan_block(job, extent, block, wanted)]
    except ValueError:
        if job.is_guessed:
            return [None]
        raise


def _scan_block(job: _Job, extent: Extent, block: bytes, wanted: Wanted) -> Scanned:
    file, head, options = job.file, job.head, wanted.options
    rows, first_line = block, extent.first_line
    if extent.start == 0:
        if not head.starts(block):
            raise changed(file)
        rows, first_line = block[head.n_bytes :], head.n_lines + 1
    prover = Prover(rows, head, options, wanted.doubt_points)
    as_text = [*wanted.spelt, *wanted.text]
    proven = prover.prove(wanted.typed, as_text if as_text or wanted.typed else head.names[:1])
    form: Form = "untidy" if proven is None else "breaks" if prover.has_breaks else "lines"
    every_column, n_empty = None, 0
    if proven is None:
        if job.is_guessed and head.dialect.ends_in_quotes(rows):
            raise ValueError(f"{file} was cut inside a quoted cell.")
        every_column, n_empty = untidy_rows.parse(file, head, rows, first_line)
    elif form == "breaks":
        every_type = dict.fromkeys(head.names, pa.string())
        every_column = clean_rows.parse(rows, head, options, every_type, has_breaks=True)
    if every_column is None:
        has_label = totals.last_lines_have_label(rows)
    else:
        has_label = any(totals.label_at(row) is not None for row in totals.last_rows(every_column))
        if options.quote is None and head.dialect.quote.encode() in rows:
            stray_rows.refuse_swallowed_rows(file, every_column, head.dialect.delimiter)
    table: pa.Table = proven[0] if proven else every_column
    proofs = proven[1] if proven else {}
    unproven = [name for name in wanted.typed if name not in proofs]
    profiles = {
        name: profile(as_cells(column), options, str(file))
        for name in (*unproven, *wanted.spelt)
        if len(table) and (column := table.column(name)).type != pa.null()
    }
    digest, text_columns = extents.digest(block), frozenset((*unproven, *as_text))
    segment = TextSegment(file, head, extent, digest, form, len(table), text_columns)
    return Scanned(segment, proofs, profiles, n_empty, has_label)


def _may_end_in_totals(parts: Sequence[Scanned]) -> bool:
    n_rows = 0
    for own in reversed(parts):
        if n_rows < totals.LAST_ROWS and own.may_end_in_totals:
            return True
        n_rows += own.segment.n_rows
    return False


def _refuse_totals(segments: Sequence[TextSegment], options: TextOptions) -> None:
    segments = [segment for segment in segments if segment.n_rows]
    types = dict.fromkeys(segments[0].head.names, CODED_TEXT)
    last: list[list[str]] = []
    for segment in reversed(segments):
        if len(last) < totals.LAST_ROWS:
            last = totals.last_rows(segment.parse(options, types)) + last

    def tables(n_rows: int) -> Iterator[pa.Table]:
        for segment in segments:
            if n_rows > 0:
                yield segment.parse(options, types)[:n_rows]
            n_rows -= segment.n_rows

    last, n_rows = last[-totals.LAST_ROWS :], sum(segment.n_rows for segment in segments)
    for n_above, row in enumerate(last, n_rows - len(last)):
        if totals.label_at(row) is not None:
            totals.refuse(segments[0].file, options, row, tables(n_above))
