"""Replace a folder's parts with new ones, all or none.

    out/_SUCCESS                     out/_distrf-partial-1a2b3c4d/_SUCCESS.new
    out/predictions-00000.parquet    out/_distrf-partial-1a2b3c4d/predictions-00000.new

New parts wait in a staging folder. Most readers skip it by its name, and recursive patterns skip
its files by their suffix. The swap is a list of renames, which are undone if one fails.
"""

from __future__ import annotations

import contextlib
import re
import uuid
from collections.abc import Iterator, Sequence

from distrf import locations
from distrf.host import uninterrupted

SUCCESS = "_SUCCESS"
_STAGING = "_distrf-partial-"
_OUTPUT = re.compile(rf"predictions-\d+\.parquet|{SUCCESS}")
# Staged first and removed first, so that it also tells a worker whether its part is still wanted.
_STAGED_SUCCESS = f"{SUCCESS}.new"
# A reader that takes every file, whatever its name, fails on this one instead of counting parts.
_NOTE = "readme.txt", b"Unfinished predictions, which the next run of distrf removes.\n"
_REMOVAL_TRIES = 3  # a worker may add a part between the listing and the folder's removal


def is_ours(name: str) -> bool:
    """Whether an entry of a folder is one that `replacing_folder` writes, and may remove."""
    return bool(_OUTPUT.fullmatch(name)) or name.startswith(_STAGING)


@contextlib.contextmanager
def replacing_folder(output: str, n_parts: int) -> Iterator[list[str]]:
    """Yield a location for each part. Once all are written they replace the folder's contents.

    After an error or an interrupt the folder holds the whole old output or the whole new one.
    """
    staging = _Staging(output)
    stems = [f"predictions-{at:0{max(5, len(str(n_parts)))}}" for at in range(n_parts)]
    try:
        staging.open()
        yield [f"{staging.location}/{stem}.new" for stem in stems]
        with uninterrupted():
            staging.swap(stems)
            staging.remove()
    except BaseException:
        with uninterrupted():
            staging.remove()
        raise


def require_wanted(part: str) -> None:
    """Remove a staged part and raise, if its run has ended or was never seen from this host."""
    files, path = locations.resolve(part)
    if not files.isfile(f"{path.rpartition('/')[0]}/{_STAGED_SUCCESS}"):
        with contextlib.suppress(OSError):
            files.rm_file(path)
        raise OSError(
            f"{locations.shown(part)} is not wanted: its command has ended, another has begun to "
            "write the same folder, or the workers do not share that folder with the client."
        )


class _Staging:
    """The folder in which an output's new parts wait, and its old ones during the swap.

    It is inside the output, the one place that is sure to be writable. If that is a file, or is
    not yet on disk, it is beside it.
    """

    def __init__(self, output: str) -> None:
        files, folder = locations.resolve(output)
        self._files, self._output, self._shown = files, folder, locations.shown(output)
        self._was_folder = files.isdir(folder)
        self._was_file = not self._was_folder and files.isfile(folder)
        self._holds_the_only_copy = False
        spelt = locations.absolute(output).rstrip("/")
        if self._was_file or (locations.is_on_disk(files) and not self._was_folder):
            parent, _, name = spelt.rpartition("/")
            self.location = f"{parent}/{locations.partial_name(name)}"
        else:
            self.location = f"{spelt}/{_STAGING}{uuid.uuid4().hex[:8]}"
        self._path = locations.resolve(self.location)[1]

    def open(self) -> None:
        """Remove what killed runs staged, and make this run's folder."""
        files = self._files
        if locations.is_on_disk(files):
            locations.remove_abandoned(self._output)
        for name in locations.names_in(files, self._output):
            if name.startswith(_STAGING):
                self._remove_staged(f"{self._output}/{name}")
        locations.make_folder(files, self._path)
        for name, data in (_NOTE, (_STAGED_SUCCESS, b"")):
            files.pipe_file(f"{self._path}/{name}", data)

    def swap(self, stems: Sequence[str]) -> None:
        """Move the old output aside, `_SUCCESS` first, and the new one in, `_SUCCESS` last."""
        files, output, staging = self._files, self._output, self._path
        arriving = {f"{stem}.new": f"{stem}.parquet" for stem in stems} | {_STAGED_SUCCESS: SUCCESS}
        if arriving.keys() - locations.names_in(files, staging):
            raise OSError(
                f"The workers do not share {self._shown} with this host, or another command has "
                "begun to write it."
            )
        old = sorted(filter(_OUTPUT.fullmatch, locations.names_in(files, output)))
        begun: list[tuple[str, str]] = []

        def move(source: str, target: str) -> None:
            begun.append((source, target))
            locations.move(files, source, target)

        try:
            if self._was_file:
                move(output, f"{staging}/file.old")
            locations.make_folder(files, output)
            for name in old:
                move(f"{output}/{name}", f"{staging}/{name.removesuffix('.parquet')}.old")
            for staged, name in arriving.items():
                move(f"{staging}/{staged}", f"{output}/{name}")
        except BaseException:
            self._undo(begun)
            raise

    def _undo(self, moves: Sequence[tuple[str, str]]) -> None:
        """Reverse the moves. The last may have done nothing, or have copied and not removed."""
        files = self._files
        self._holds_the_only_copy = True
        try:
            for source, target in reversed(moves):
                if source == self._output:
                    locations.remove_if_empty(files, source)
                files.invalidate_cache()
                if not files.isfile(source):
                    locations.move(files, target, source)
                elif files.isfile(target):
                    files.rm_file(target)
        except Exception as error:
            raise OSError(
                f"{self._shown} is incomplete: it could be neither replaced nor put back "
                f"({error}). Its missing parts are the .old files in "
                f"{locations.shown(self.location)}. Run the command again."
            ) from error
        self._holds_the_only_copy = False

    def remove(self) -> None:
        """Remove the staging folder. What a fault leaves of it, the next run removes."""
        if not self._holds_the_only_copy:
            self._remove_staged(self._path)
            if not (self._was_folder or self._was_file):
                locations.remove_if_empty(self._files, self._output)

    def _remove_staged(self, folder: str) -> None:
        with contextlib.suppress(Exception):
            self._files.rm_file(f"{folder}/{_STAGED_SUCCESS}")
        for _ in range(_REMOVAL_TRIES):
            with contextlib.suppress(Exception):
                locations.remove_folder(self._files, folder)
                if not self._files.isdir(folder):
                    return
