"""Finished shards on disk or in object storage, so that a fit that dies can go on."""

from __future__ import annotations

import contextlib
import contextvars
import hashlib
import json
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from distrf import locations
from distrf.engines.engine import Shard
from distrf.engines.rules import FOREST_VERSION
from distrf.errors import ModelFileError
from distrf.forest import file
from distrf.forest.encoding import FORMAT_VERSION, decode_trees
from distrf.forest.trees import Packed
from distrf.training.plan import Plan

WRITE_SECONDS = 1.0  # trees that arrive sooner than this after a write share the next one


_held: contextvars.ContextVar[list[Checkpoint]] = contextvars.ContextVar("held")


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Keep the checkpoints of the block's fits until it ends well, as by saving their models."""
    delivered: list[Checkpoint] = []
    token = _held.set(delivered)
    try:
        yield
    finally:
        _held.reset(token)
    for checkpoint in delivered:
        checkpoint.remove()


def require_usable(location: str) -> None:
    """Try the location now, so that a mistake in it does not cost the survey and the binning."""
    try:
        files, root = locations.resolve(location)
        files.makedirs(root, exist_ok=True)
        trial = f"{root}/distrf-{uuid.uuid4().hex}.partial"
        files.pipe_file(trial, b"")
        files.rm_file(trial)
    except (ImportError, OSError, ValueError) as error:
        cause = locations.redact(str(error))
        raise ValueError(f"The checkpoint folder cannot be written: {cause}") from error


class Checkpoint:
    """A folder of its own under `location`, named after the table and all that shapes a tree."""

    def __init__(self, location: str, plan: Plan, checksum: str, seed_is_given: bool) -> None:
        self._files, root = locations.resolve(location)
        rules = plan.rules if seed_is_given else replace(plan.rules, seed=-1)
        shaping = [FORMAT_VERSION, FOREST_VERSION, checksum, asdict(rules), plan.sampling.bootstrap]
        shaping += [plan.n_trees, plan.n_groups, plan.max_leaves, plan.quantiles]
        digest = hashlib.sha256(json.dumps(shaping).encode())
        digest.update(plan.schema.bins.lows.data)
        digest.update(plan.schema.bins.highs.data)
        self._folder = f"{root}/distrf-{digest.hexdigest()[:32]}"
        self._unwritten: Shard = {}
        self._written_at = -WRITE_SECONDS
        self.seed = plan.rules.seed

    def resume(self) -> Shard:
        """Return the trees of every whole shard, and take over the seed that they grew from."""
        self._files.makedirs(self._folder, exist_ok=True)
        by_seed: dict[int, Shard] = {}
        for path in sorted(self._files.find(self._folder)):
            if not path.endswith(".shard"):
                continue
            with contextlib.suppress(ModelFileError, FileNotFoundError):  # its trees are regrown
                document, arrays = file.from_bytes(self._files.cat_file(path), path)
                trees = zip(arrays["numbers"].tolist(), decode_trees(arrays).trees(), strict=True)
                by_seed.setdefault(document["seed"], {}).update(trees)
        self.seed = max(by_seed, key=lambda seed: len(by_seed[seed]), default=self.seed)
        return by_seed.get(self.seed, {})

    def add(self, shard: Shard) -> None:
        self._unwritten |= shard
        if time.monotonic() - self._written_at >= WRITE_SECONDS:
            self.flush()

    def flush(self) -> None:
        if not self._unwritten:
            return
        shard, self._unwritten = self._unwritten, {}
        arrays = vars(Packed.of(list(shard.values()))) | {"numbers": np.array(list(shard))}
        name = f"{self._folder}/{min(shard):07}-{uuid.uuid4().hex[:8]}"
        self._files.makedirs(self._folder, exist_ok=True)  # a twin of this fit may have removed it
        self._files.pipe_file(f"{name}.partial", file.to_bytes({"seed": self.seed}, arrays))
        locations.move(self._files, f"{name}.partial", f"{name}.shard")
        self._written_at = time.monotonic()

    @property
    def is_held(self) -> bool:
        return _held.get(None) is not None

    def remove(self) -> None:
        if self.is_held:
            _held.get().append(self)
            return
        with contextlib.suppress(FileNotFoundError):
            self._files.rm(self._folder, recursive=True)
