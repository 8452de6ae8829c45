"""Launch the prediction kernels, and keep the last few forests on the GPU."""

from __future__ import annotations

import collections
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import cupy
import numpy as np

from distrf.engines.cuda import gpus, launching, sources, sparse
from distrf.engines.cuda.arena import DeviceArena, Spare, rmm_allocator
from distrf.engines.cuda.launching import NULL, blocks_for
from distrf.engines.cuda.sources import BLOCK_THREADS, WALK_THREADS, WALKED_ROWS, struct
from distrf.engines.cuda.staging import Upload
from distrf.engines.engine import OutOfBag
from distrf.engines.rules import LoadedTable
from distrf.forest.forest import Forest
from distrf.forest.trees import FEATURE_SHIFT, LEAF, Tree, starts_of
from distrf.table.arrays import DeviceArray, HostArray
from distrf.table.rates import Rates
from distrf.table.sparse import SparseBins

CACHED_FORESTS = 2  # in a process
THREADS_PER_MULTIPROCESSOR = 1 << 14  # with fewer rows than fill these, blocks share the trees out
LEAST_THREADS = 128
STAGED_ROW_BYTES = 128  # longer rows would leave too few on a multiprocessor
HEAP_WORDS = 4096  # of a tree's top levels; rows that go further down seldom share a cache line
NODES_TO_A_HEAP_WORD = 4  # the fewest
STAGED_BYTES = 62 << 10  # of a block's rows, which every GPU allows

Copy = TypeVar("Copy")


class DeviceTrees(NamedTuple):
    nodes: DeviceArray
    node_starts: DeviceArray
    values: DeviceArray
    value_starts: DeviceArray
    short_nodes: DeviceArray | None = None  # see `ShortNodes` in the kernels
    feature_bits: int = 0
    heap_words: int = 0

    @classmethod
    def of(cls, trees: Sequence[Tree], upload: Upload) -> DeviceTrees:
        nodes, values = [tree.nodes for tree in trees], [tree.values for tree in trees]
        return cls(
            upload(nodes), upload([starts_of(nodes)]), upload(values), upload([starts_of(values)])
        )

    def shortened(self, forest: Forest) -> DeviceTrees:
        """Add the nodes in one word each, if every split fits one and rows can be staged."""
        n_features, n_trees = forest.schema.n_features, forest.n_trees
        feature_bits = (n_features - 1).bit_length()
        most_nodes = max(len(tree.nodes) for tree in forest.trees)
        n_spare = (2 * LEAF >> FEATURE_SHIFT + feature_bits) - 1 - most_nodes
        if n_features > STAGED_ROW_BYTES or n_spare < 2:
            return self
        wanted = min(HEAP_WORDS, n_spare, forest.n_nodes // n_trees // NODES_TO_A_HEAP_WORD)
        heap_words = 1 << max(2, wanted).bit_length() - 1
        words = cupy.empty(forest.n_nodes + n_trees * (heap_words + 1), np.uint32)
        short = {"short_nodes": words, "feature_bits": feature_bits, "heap_words": heap_words}
        job = struct("Shortening", nodes=self.nodes, node_starts=self.node_starts, **short)
        grid = n_trees, blocks_for(most_nodes, 8 * BLOCK_THREADS)
        launching.kernels(sources.PREDICT).launch("shorten_nodes", grid, BLOCK_THREADS, job)
        launching.wait()  # other streams will find it in the cache
        return self._replace(**short)

    @property
    def n_trees(self) -> int:
        return len(self.node_starts) - 1

    def walk(self, bins: DeviceArray, n_staged: int = 0) -> HostArray:
        """Return the kernels' `Walk` of these rows."""
        trees = {"n_trees": self.n_trees, "width": self.values.shape[1], **self._asdict()}
        return struct("Walk", n_staged=n_staged, **sparse.row_fields(bins), **trees)


class DeviceBag(NamedTuple):
    rates: Rates
    draw_keys: DeviceArray
    saw_table: DeviceArray

    @classmethod
    def of(cls, bag: OutOfBag) -> DeviceBag:
        return cls(bag.rates, cupy.asarray(bag.draw_keys), cupy.asarray(bag.saw_table))

    def struct(self, first: int) -> HostArray:
        """Return the kernels' `Bag` for the trees from `first` on."""
        by_tree = {"draw_keys": self.draw_keys[first:], "saw_table": self.saw_table[first:]}
        return struct("Bag", rates=launching.rates_struct(self.rates), **by_tree)


class Copies(Generic[Copy]):
    """The GPU's copies of the last few things, each until its original is dropped."""

    def __init__(self) -> None:
        self._by_key: collections.OrderedDict[tuple[int, int], Copy] = collections.OrderedDict()
        self._lock = threading.RLock()

    def __len__(self) -> int:
        return len(self._by_key)

    def get(self, original: object, make: Callable[[], Copy]) -> Copy:
        key = id(original), gpus.current()
        with self._lock:
            if (copy := self._by_key.pop(key, None)) is None:
                with cupy.cuda.using_allocator(rmm_allocator()):
                    copy = make()
                gpus.when_dropped(original, lambda: self._by_key.pop(key, None))
            self._by_key[key] = copy
            while len(self) > CACHED_FORESTS:
                self._by_key.popitem(last=False)
        return copy


_trees: Copies[DeviceTrees] = Copies()
_edges: Copies[DeviceArray] = Copies()


def cached_trees(forest: Forest, upload: Upload) -> DeviceTrees:
    return _trees.get(forest, lambda: DeviceTrees.of(forest.trees, upload).shortened(forest))


def cached_edges(edges: HostArray, upload: Upload) -> DeviceArray:
    return _edges.get(edges, lambda: upload([edges]))


def runs_of_trees(forest: Forest, upload: Upload, arena: DeviceArena) -> Iterator[DeviceTrees]:
    """Yield a forest's trees in order, in runs that each take at most half of an arena's room.

    A forest that is one run stays in the arena for the next block of rows, while it has room.
    """
    if (spare := arena.spare) and spare.key == forest.token:
        yield spare.arrays
        return
    del spare
    arena.trim()
    sizes = [tree.nodes.nbytes + tree.values.nbytes for tree in forest.trees]
    ends, most_bytes, first = np.cumsum([0, *sizes]), arena.room() // 2, 0
    if ends[-1] <= most_bytes:
        whole = DeviceTrees.of(forest.trees, upload)
        arena.spare = Spare(forest.token, whole, int(ends[-1]))
        yield whole
        return
    while first < forest.n_trees:
        stop = max(first + 1, int(np.searchsorted(ends, ends[first] + most_bytes, "right")) - 1)
        yield DeviceTrees.of(forest.trees[first:stop], upload)
        first = stop


def leaves(bins: DeviceArray, trees: DeviceTrees) -> DeviceArray:
    found = cupy.empty((len(bins), trees.n_trees), np.int32)
    _launch("find_leaves", bins, trees, found)
    return found


def leaf_sums(
    bins: DeviceArray, runs: Iterable[DeviceTrees], width: int, out_of_bag: OutOfBag | None
) -> tuple[DeviceArray, DeviceArray | int]:
    """As `Engine.leaf_sums`, for a forest that comes a run of trees at a time."""
    sums, n_added = cupy.zeros((len(bins), max(width, 1)), np.int64), 0
    votes = NULL if out_of_bag is None else cupy.zeros((len(bins), 1), np.int64)
    bag = DeviceBag.of(out_of_bag) if out_of_bag else None
    for trees in runs:
        if bag or width:
            own = bag.struct(n_added) if bag else np.zeros(1, sources.struct_type("Bag"))
            _launch("add_leaves", bins, trees, own, sums, votes)
        else:
            _launch("add_payloads", bins, trees, sums)
        n_added += trees.n_trees
        del trees  # before the next run is uploaded
    return sums, n_added if out_of_bag is None else votes


def drawn_targets(
    table: LoadedTable, trees: DeviceTrees, draw_keys: HostArray
) -> tuple[DeviceArray, DeviceArray]:
    """As `Engine.drawn_targets`."""
    most = trees.n_trees * min(len(table.bins), table.rates.most_rows)
    keys, counts, n_listed = (
        cupy.empty(most, np.int64),
        cupy.empty(most, np.uint32),
        cupy.zeros(1, np.uint64),
    )
    bag = DeviceBag.of(OutOfBag(table.rates, draw_keys, np.ones(len(draw_keys), bool)))
    places = {"keys": keys, "counts": counts, "n_listed": n_listed}
    job = struct("Listing", targets=table.targets, n_outputs=table.targets.shape[1], **places)
    _launch("list_targets", table.bins, trees, bag.struct(0), job)
    listed = slice(int(n_listed.get()[0]))
    return keys[listed], counts[listed]


def _launch(name: str, bins: DeviceArray, trees: DeviceTrees, *arguments: Any) -> None:
    if len(bins) == 0:
        return
    is_sparse, n_bytes = isinstance(bins, SparseBins), -(-bins.shape[1] // 4) * 4
    n_staged = 0 if is_sparse or n_bytes > STAGED_ROW_BYTES else n_bytes
    threads = WALK_THREADS if n_staged else LEAST_THREADS
    while threads > LEAST_THREADS and threads * WALKED_ROWS > min(
        STAGED_BYTES // n_staged, len(bins)
    ):
        threads //= 2
    n_tiles = blocks_for(len(bins), threads * WALKED_ROWS)
    filling = THREADS_PER_MULTIPROCESSOR // threads * launching.multiprocessors()
    grid, shared = (
        (n_tiles, min(trees.n_trees, blocks_for(filling, n_tiles))),
        n_staged * threads * WALKED_ROWS,
    )
    kernels = launching.kernels(sources.PREDICT._replace(sparse=is_sparse))
    kernels.launch(name, grid, threads, trees.walk(bins, n_staged), *arguments, shared=shared)
