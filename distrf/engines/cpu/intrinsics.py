"""Machine operations that Numba does not spell."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def span(_typing: Any, array: Any, start: Any, length: Any) -> Any:
    """`array.ravel()[start : start + length]`, without a slice's many tests of its bounds."""
    flat = array.copy(ndim=1)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        whole = context.make_array(array)(context, builder, arguments[0])
        view, size = context.make_array(flat)(context, builder), context.get_abi_sizeof
        step = context.get_constant(types.intp, size(context.get_data_type(array.dtype)))
        data = builder.gep(whole.data, [arguments[1]])
        context.populate_array(
            view, data=data, shape=[arguments[2]], strides=[step], itemsize=step, meminfo=None
        )
        return view._getvalue()

    return (flat(array, types.int64, types.int64), generate) if array.layout == "C" else None


@intrinsic
def lowest_bit(_typing: Any, bits: Any) -> Any:
    """The index of the lowest set bit, or 64."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.Constant(ir.IntType(1), 0))

    return types.int64(types.int64), generate


@intrinsic
def bit_length(_typing: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        zeros = builder.ctlz(arguments[0], ir.Constant(ir.IntType(1), 0))
        return builder.sub(ir.Constant(zeros.type, 64), zeros)

    return types.int64(types.int64), generate


@intrinsic
def count_bits(_typing: Any, bits: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@intrinsic
def choose(_typing: Any, condition: Any, chosen: Any, other: Any) -> Any:
    """`chosen if condition else other`, which the compiler is told not to make a branch of."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        selected = builder.select(*arguments)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return types.int64(types.boolean, types.int64, types.int64), generate


@intrinsic
def prefetch(_typing: Any, cells: Any, index: Any) -> Any:
    """Ask for an element to be brought into the cache, without waiting for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
        address = builder.bitcast(builder.gep(data, [arguments[1]]), pointer)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, to_keep, as_data = word(0), word(3), word(1)
        builder.call(function, [address, to_read, to_keep, as_data])

    return types.none(cells, types.int64), generate
