"""The kernels' source text, their variants, and what they share with Python. Needs no CuPy.

Constants are declared in Python and handed to the kernels. Structs are declared in the kernels and
read from there.
"""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from distrf.engines import cache, counting, rules, swaps
from distrf.engines.rules import Criterion, Rules
from distrf.forest import trees
from distrf.table import bins, rows, targets, weights
from distrf.table.arrays import HostArray

FOLDER = Path(__file__).with_name("kernels")
OPTIONS = ("-std=c++17", "--fmad=false")

BLOCK_THREADS = 256
WIDE_THREADS = 1024  # for kernels that do better with few blocks
TINY_THREADS = 128
CHAIN_THREADS = 512  # as many as have the registers to scan
TINY_ROWS = 32  # a row to a lane
RUN_ROWS = 8  # that a thread of a block adds to a histogram at once
WORD_BINS = 4  # that a thread reads of a row at once, where it needs them all
SORTED_AT_ONCE = 16  # rows whose bins a lane gathers together, where each sorts by its own
SWEPT_OUTPUTS = 16  # whose sums a lane keeps in registers
AFTER_STEPS = 2**32 - 1  # in place of a step's number
ROW_WINDOWS = BLOCK_THREADS  # into which chunks are sorted by their rows
SUMMING, PARTING = range(2)  # the stages of a step that chunks are sorted for
DRAWN_ROWS = 2048  # that a block draws
SEGMENT_BINS = 128  # that a warp scans at once, 16 bytes to a lane
PLANE_PADDING = 4  # the missing cell, and three that keep planes 16-byte aligned
TABULATED_COUNTS = 1 << 14  # whose entropy is looked up; a block's nodes seldom weigh more
MOST_KINDS = 4096  # of rows in a balanced draw, that a block counts in shared memory
SORT_TILE = 4096  # keys that a block sorts in 32 KB of shared memory
BIN_COLUMNS = 16  # whose edges fill 32 KB of shared memory
TURNED_CELLS = 128  # the side of a tile that a block transposes
WALK_THREADS = 1024  # the most; a large block finds more of a tree in the L1 cache
WALKED_ROWS = 2  # by a thread; more would leave too little of that cache
GATHERED_ROWS = 4096  # that a block sorts by slot, so that each slot's cross the bus together
SWAPPED_ROWS = 2048  # that a block takes through a tree; about a third are out of its bag
EXPLAIN_THREADS = 128
EXPLAINED_POINTS = 8  # that a thread keeps in registers
STACK_PLANES = 2 * EXPLAINED_POINTS + 1  # products, totals, and whether the row follows

_SHARED_NAMES = (
    (bins, "BIN_SLOTS MISSING_BIN WIDTH_UNITS CAP_UNITS MOST_CAPS"),
    (counting, "NO_SLOT MOST_TARGET GATHERED_SLOTS"),
    (rows, "MIX_STEP MIX_FIRST MIX_SECOND SAMPLE_KEY"),
    (rules, "SHUFFLE_ROUNDS ENTROPY_UNIT LOG_TERMS LN2 ROOT_HALF"),
    (swaps, "HALF_BITS"),
    (targets, "SHARE_ONE"),
    (trees, "LEAF MIXED FEATURE_SHIFT MISSING_LEFT"),
    (weights, "UNIT_DRAW_LIMITS"),
)
_SCALARS = {"u32": "u4", "u64": "u8", "i64": "i8", "double": "f8"}


class Variant(NamedTuple):
    """One compilation. Shapes, limits and the layout of entries are all run-time values."""

    file: str
    criterion: Criterion = Criterion.GINI
    two_class_gini: bool = False
    several_outputs: bool = False
    monotone: bool = False
    sparse: bool = False

    @property
    def name(self) -> str:
        flags = [flag.split("_")[0] for flag in self._fields[2:] if getattr(self, flag)]
        return "-".join([self.file, *[self.criterion.name.lower()] * (self.file == "grow"), *flags])

    def source(self) -> str:
        constants = {
            name: getattr(module, name) for module, names in _SHARED_NAMES for name in names.split()
        }
        constants |= {name: value for name, value in globals().items() if _is_size(name, value)}
        constants |= {criterion.name: criterion.value for criterion in Criterion}
        constants |= {field.upper(): int(getattr(self, field)) for field in self._fields[1:]}
        lines = [f"#define {name} {_literal(value)}" for name, value in constants.items()]
        # The cache is keyed by this text, so it must change when an included file does.
        digest = cache.source_digest("engines/cuda/kernels/*.cu*")
        return "\n".join([f"// {digest}", *lines, f'#include "{self.file}.cu"', ""])


TABLE = Variant("table")
PREDICT = Variant("predict")
PIECES = Variant("pieces")
EXPLAIN = Variant("explain")
SWAP = Variant("swap")
_GROWTH = (
    Variant("grow", two_class_gini=True),
    *(
        Variant("grow", own, several_outputs=several)
        for own in Criterion
        for several in (False, True)
    ),
    *(Variant("grow", own, own == Criterion.GINI, monotone=True) for own in Criterion),
)
VARIANTS = (
    *(TABLE, PREDICT, PIECES, EXPLAIN, SWAP, *_GROWTH),
    *(own._replace(sparse=True) for own in (PREDICT, SWAP, *_GROWTH)),
)


def growth_variant(rules: Rules, is_sparse: bool) -> Variant:
    several, monotone = rules.n_outputs > 1, bool(rules.directions)
    return Variant("grow", rules.criterion, rules.two_class_gini, several, monotone, is_sparse)


@functools.cache
def struct_type(name: str) -> np.dtype[Any]:
    """Return the layout of a kernel struct that has one field to a line."""
    text = "".join(path.read_text("utf-8") for path in FOLDER.glob("*.cu*"))
    (body,) = re.findall(rf"^struct {name} {{\n(.*?)^}};", text, re.MULTILINE | re.DOTALL)
    fields = re.findall(r"^ +(?:const )?(\w+)(\*?) (\w+);", body, re.MULTILINE)
    return np.dtype(
        [
            (field, "u8" if star else _SCALARS.get(kind) or struct_type(kind))
            for kind, star, field in fields
        ],
        align=True,
    )


def struct(name: str, **fields: Any) -> HostArray:
    """Return a kernel argument, in which a device array becomes its address and None is null."""
    record = np.zeros(1, struct_type(name))
    if fields.keys() != set(record.dtype.names or ()):
        raise TypeError(f"{name} has other fields: {fields.keys() ^ set(record.dtype.names or ())}")
    for field, value in fields.items():
        if value is not None:
            record[field] = value.data.ptr if hasattr(value, "__cuda_array_interface__") else value
    return record


def _is_size(name: str, value: object) -> bool:
    return name.isupper() and type(value) is int


def _literal(value: float | tuple[int, ...]) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(_literal, value))
    if isinstance(value, float):
        return repr(value)
    return f"{value}u" if value < 2**32 else f"{value}ull"
