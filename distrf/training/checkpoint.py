"""Finished shards on disk or in object storage, so that a fit that dies can go on."""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
import json
import re
import time
import uuid
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from distrf import locations
from distrf.engines.engine import Shard
from distrf.errors import ModelFileError
from distrf.forest import file
from distrf.forest.encoding import decode_trees
from distrf.forest.trees import Packed
from distrf.training.plan import Plan

WRITE_SECONDS = 1.0  # trees that arrive sooner than this after a write share the next one
FAILURE_PAUSE = 10  # times as long as a failed write took, so that a silent store costs a tenth

_FIRST_VERSION = re.compile("distrf-[0-9a-f]{32}")  # later subfolders end in their version

_CONSEQUENCES = {
    "read": "The trees that cannot be read are grown again.",
    "written": "The fit goes on, but if it dies the trees that were not written are lost.",
    "removed": "It is no longer needed, and is yours to delete.",
}

_held: contextvars.ContextVar[list[Checkpoint]] = contextvars.ContextVar("held")


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Remove the checkpoints of the block's whole forests only if it ends without an error.

    Blocks nest, and the outermost one removes. A checkpoint that outlives a block has every tree.
    """
    outer = _held.get(None)
    checkpoints: list[Checkpoint] = []
    token = _held.set(checkpoints)
    try:
        yield
    except BaseException:
        for checkpoint in checkpoints:
            checkpoint.flush()
        raise
    finally:
        _held.reset(token)
    for checkpoint in checkpoints:
        if outer is None:
            checkpoint.remove()
        else:
            outer.append(checkpoint)
            checkpoint.flush()


def require_usable(location: str) -> None:
    """Raise ValueError for a folder that cannot be written, before the survey and the binning.

    A full disk passes: it may hold trees to resume from, and the first write warns of it.
    """
    try:
        files, root = locations.resolve(location)
        locations.make_folder(files, root)
        locations.try_writing(files, root)
    except (ImportError, OSError, ValueError) as error:
        if getattr(error, "errno", None) not in locations.NO_ROOM:
            message = f"The checkpoint folder {location} cannot be written: {error}"
            raise ValueError(locations.redact(message)) from error


class Checkpoint:
    """A folder of its own under `location`, named after the table and all that shapes a tree.

    A fault of the storage is a warning, once for each of reading, writing and removing.
    """

    def __init__(self, location: str, plan: Plan, checksum: str, seed_is_given: bool) -> None:
        self._files, root = locations.resolve(location)
        rules = plan.rules if seed_is_given else replace(plan.rules, seed=-1)
        version = plan.schema.forest_version  # twice, since the first release put its format first
        fields = asdict(rules)
        if not rules.directions:
            del fields["directions"]
        shaping = [version, version, checksum, fields, plan.sampling.bootstrap]
        shaping += [plan.n_trees, plan.n_groups, plan.pruning.max_leaves, plan.quantiles]
        shaping += [plan.pruning.leaf_cost] if plan.pruning.leaf_cost else []
        digest = hashlib.sha256(json.dumps(shaping).encode())
        for run in plan.schema.bins.in_runs():
            digest.update(run.lows.data)
        for run in plan.schema.bins.in_runs():
            digest.update(run.highs.data)
        name = f"distrf-{digest.hexdigest()[:32]}" + f".v{version}" * (version > 1)
        self._folder = f"{root}/{name}"
        self._shown = f"{locations.shown(locations.absolute(location)).rstrip('/')}/{name}"
        if version > 1:
            self._warn_of_first_version(root)
        self._unwritten: Shard = {}
        self._next_write_at = 0.0
        self._warned_of: set[str] = set()
        self.seed = plan.rules.seed

    def resume(self) -> Shard:
        """Return the trees of every whole shard, and take over the seed that they grew from."""
        names: list[str] = []
        with self._warning_unless("read"):
            names = locations.names_in(self._files, self._folder)
        by_seed: dict[int, Shard] = {}
        for path in (f"{self._folder}/{name}" for name in names if name.endswith(".shard")):
            torn_or_gone = contextlib.suppress(ModelFileError, FileNotFoundError)
            with self._warning_unless("read"), torn_or_gone:
                document, arrays = file.from_bytes(self._files.cat_file(path), path)
                trees = zip(arrays["numbers"].tolist(), decode_trees(arrays).trees(), strict=True)
                by_seed.setdefault(document["seed"], {}).update(trees)
        self.seed = max(by_seed, key=lambda seed: len(by_seed[seed]), default=self.seed)
        return by_seed.get(self.seed, {})

    def add(self, shard: Shard) -> None:
        """Take finished trees, and write those that wait if a write is due."""
        self._unwritten |= shard
        if time.monotonic() >= self._next_write_at:
            self.flush()

    def flush(self) -> None:
        """Write the trees that wait as one shard. If the storage fails, they are left out."""
        if not (shard := self._unwritten):
            return
        arrays = vars(Packed.of(list(shard.values()))) | {"numbers": np.array(list(shard))}
        data = file.to_bytes({"seed": self.seed}, arrays)
        path = f"{self._folder}/{min(shard):07}-{uuid.uuid4().hex[:8]}.shard"
        started, is_written = time.monotonic(), False
        with self._warning_unless("written"):
            locations.fence().check()
            locations.make_folder(self._files, self._folder)  # an equal fit may have removed it
            locations.write_whole(self._files, path, data)
            is_written = True
        ended = time.monotonic()
        pause = 0.0 if is_written else FAILURE_PAUSE * (ended - started)
        self._unwritten, self._next_write_at = {}, ended + max(WRITE_SECONDS, pause)

    def remove_on_delivery(self) -> None:
        """Have the enclosing `held` block, if any, remove this checkpoint of a whole forest."""
        _held.get([]).append(self)

    def remove(self) -> None:
        """Delete the shards, and then their folder unless it holds something else."""
        with self._warning_unless("removed"):
            for name in locations.names_in(self._files, self._folder):
                if name.endswith((".shard", ".partial")):
                    with contextlib.suppress(FileNotFoundError):
                        self._files.rm_file(f"{self._folder}/{name}")
            locations.remove_if_empty(self._files, self._folder)

    def _warn_of_first_version(self, root: str) -> None:
        older: list[str] = []
        with contextlib.suppress(Exception):  # a fit does not need to list this folder
            older = [*filter(_FIRST_VERSION.fullmatch, locations.names_in(self._files, root))]
        if older:
            warnings.warn(
                f"The checkpoint {self._shown.rpartition('/')[0]}/{min(older)} is of forest "
                "version 1, so this fit leaves it and does not use its trees. To take it up, set "
                "forest_version=1 (--forest-version 1).",
                stacklevel=4,
            )

    @contextlib.contextmanager
    def _warning_unless(self, done: str) -> Iterator[None]:
        """Turn the block's error into a warning that the checkpoint cannot be `done`."""
        try:
            yield
        except Exception as error:  # the clients of object stores raise more than OSError
            if done not in self._warned_of:
                self._warned_of.add(done)
                cause = locations.redact(getattr(error, "strerror", None) or str(error))
                warnings.warn(
                    f"The checkpoint {self._shown} cannot be {done}: {cause.rstrip('.')}. "
                    f"{_CONSEQUENCES[done]}",
                    stacklevel=3,
                )
