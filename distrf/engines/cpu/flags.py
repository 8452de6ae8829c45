"""List the places of an array's nonzero bytes, 64 at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from distrf.engines.cpu.compiling import inline
from distrf.engines.cpu.intrinsics import count_bits
from distrf.engines.cpu.vectors import Lanes, load, store
from distrf.table.arrays import HostArray

# Whether the processor that Numba compiles for can squeeze chosen bytes of a vector together.
_COMPRESSES = "+avx512vbmi2" in cpu_target.target_context.codegen().magic_tuple()[2]
# For each byte, eight places: those of its set bits first.
_SET_BITS = np.array(
    [sorted(range(8), key=lambda bit: ~byte >> bit & 1) for byte in range(256)], np.uint8
)
_BYTES = ir.VectorType(ir.IntType(8), 64)


@intrinsic
def take_flags(_typing: Any, flags: Any, start: Any) -> Any:
    """Return a bit for each nonzero byte of `flags[start : start + 64]`, and clear the bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), _BYTES.as_pointer())
        zeros = ir.Constant(_BYTES, None)
        nonzero = builder.icmp_unsigned("!=", builder.load(address, align=1), zeros)
        builder.store(zeros, address, align=1)
        return builder.bitcast(nonzero, ir.IntType(64))

    return types.int64(flags, types.int64), generate


@inline
def list_flags(flags: int, start: int, places: HostArray, n_listed: int) -> int:
    """Append `start` plus the place of each set bit, and return how many are now listed.

    It may write to 64 elements from `n_listed` on.
    """
    if _COMPRESSES:
        store(places, n_listed, _places_of(flags) + start)
        return n_listed + count_bits(flags)
    for offset in range(0, 64, 8):
        byte = flags >> offset & 0xFF
        store(places, n_listed, load(_SET_BITS, 8 * byte, 8) + (start + offset))
        n_listed += count_bits(byte)
    return n_listed


@intrinsic
def _places_of(_typing: Any, flags: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(arguments[0], ir.VectorType(ir.IntType(1), 64))
        kind = ir.FunctionType(_BYTES, [_BYTES, _BYTES, mask.type])
        name = "llvm.x86.avx512.mask.compress.v64i8"
        operands = ir.Constant(_BYTES, list(range(64))), ir.Constant(_BYTES, None), mask
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return Lanes(types.uint8, 64)(types.int64), generate
