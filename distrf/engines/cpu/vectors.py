"""Short vectors as Numba values, for loops that its compiler would leave scalar.

Operators work lane by lane and round as scalars do; a scalar operand is copied to every lane.
These are LLVM's generic vectors, so they suit any processor. Nothing here checks a bound.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 4  # of 64 bits, which fill an AVX2 register


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype} x {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


def _index(value: int) -> Any:
    return ir.Constant(ir.IntType(32), value)


def _gather(builder: Any, vector: Any, values: list[Any]) -> Any:
    lanes = ir.Constant(vector, None)
    for index, value in enumerate(values):
        lanes = builder.insert_element(lanes, value, _index(index))
    return lanes


def _pick(builder: Any, lanes: Any, places: range) -> Any:
    chosen = ir.Constant(ir.VectorType(ir.IntType(32), len(places)), list(places))
    return builder.shuffle_vector(lanes, lanes, chosen)


def _fold(builder: Any, lanes: Any, join: Callable[[Any, Any], Any]) -> Any:
    """Join a half to a half, until one lane is left."""
    while half := lanes.type.count // 2:
        lanes = join(
            _pick(builder, lanes, range(half)), _pick(builder, lanes, range(half, 2 * half))
        )
    return builder.extract_element(lanes, _index(0))


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if isinstance(given, Lanes):
        return value
    value = context.cast(builder, value, given, lanes.dtype)
    return _gather(builder, context.get_value_type(lanes), [value] * lanes.count)


def _lanes_among(first: Any, second: Any) -> Lanes | None:
    if isinstance(first, Lanes) and (first == second or isinstance(second, types.Number)):
        return first
    return second if isinstance(second, Lanes) and isinstance(first, types.Number) else None


def _define(function: Any, on_integers: str | None, on_floats: str | None) -> None:
    """Give an operator its LLVM instructions or, for a comparison, its predicates."""
    compares = on_integers in ("<", ">", ">=", "==")

    def result_type(first: Any, second: Any) -> Lanes | None:
        lanes = _lanes_among(first, second)
        return Lanes(types.boolean, lanes.count) if lanes and compares else lanes

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes: Any = _lanes_among(*signature.args)
        operands = [
            _as_lanes(context, builder, value, given, lanes)
            for value, given in zip(arguments, signature.args, strict=True)
        ]
        floats = isinstance(lanes.dtype, types.Float)
        name: Any = on_floats if floats else on_integers
        if not compares:
            return getattr(builder, name)(*operands)
        if floats:
            return builder.fcmp_ordered(name, *operands)
        return (builder.icmp_signed if lanes.dtype.signed else builder.icmp_unsigned)(
            name, *operands
        )

    type_callable(function)(lambda _context: result_type)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(generate)


_define(operator.add, "add", "fadd")
_define(operator.sub, "sub", "fsub")
_define(operator.mul, "mul", "fmul")
_define(operator.truediv, None, "fdiv")
_define(operator.and_, "and_", None)
_define(operator.or_, "or_", None)
_define(operator.xor, "xor", None)
_define(operator.rshift, "lshr", None)  # shifts in zeros
_define(operator.lt, "<", "<")
_define(operator.gt, ">", ">")
_define(operator.ge, ">=", ">=")
_define(operator.eq, "==", "==")


def _address(context: Any, builder: Any, signature: Any, arguments: Any, lanes: Lanes) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    pointer = context.get_value_type(lanes).as_pointer()
    return builder.bitcast(builder.gep(data, [arguments[1]]), pointer)


@intrinsic(prefer_literal=True)
def load(_typing: Any, array: Any, start: Any, count: Any) -> Any:
    """Return `count` elements, a constant, that lie in memory from `start` past the first."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, lanes), align=1)

    return lanes(array, types.int64, count), generate


@intrinsic(prefer_literal=True)
def load_widened(_typing: Any, array: Any, start: Any, n_wanted: Any, count: Any) -> Any:
    """As `load`, from 32 bits to 64. Lanes past `n_wanted` are 0, and their memory is not read."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    narrow, wide = Lanes(array.dtype, count.literal_value), Lanes(types.int64, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        offsets = ir.Constant(context.get_value_type(wide), list(range(wide.count)))
        limit = _as_lanes(context, builder, arguments[2], types.int64, wide)
        operands = [
            _address(context, builder, signature, arguments, narrow),
            _index(4),  # the alignment
            builder.icmp_signed("<", offsets, limit),
            ir.Constant(context.get_value_type(narrow), None),
        ]
        kind = ir.FunctionType(operands[-1].type, [own.type for own in operands])
        name = f"llvm.masked.load.v{wide.count}i32.p0"
        loaded = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)
        return builder.zext(loaded, offsets.type)

    return wide(array, types.int64, types.int64, count), generate


@intrinsic
def store(_typing: Any, array: Any, start: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments, lanes)
        builder.store(arguments[2], address, align=1)

    return (types.none(array, types.int64, lanes), generate) if array.dtype == lanes.dtype else None


@intrinsic
def lanes_of(_typing: Any, values: Any) -> Any:
    """Make lanes of a tuple."""
    lanes = Lanes(values.dtype, values.count)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        elements = [builder.extract_value(arguments[0], index) for index in range(lanes.count)]
        return _gather(builder, context.get_value_type(lanes), elements)

    return lanes(values), generate


@intrinsic
def lane(_typing: Any, lanes: Any, index: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.extract_element(*arguments)

    return lanes.dtype(lanes, types.int64), generate


@intrinsic
def total_of(_typing: Any, lanes: Any) -> Any:
    """Add up integer lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _fold(builder, arguments[0], builder.add)

    return lanes.dtype(lanes), generate


@intrinsic
def highest_of(_typing: Any, lanes: Any) -> Any:
    """Of floats, none of which is NaN."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        def higher(first: Any, second: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", first, second), first, second)

        return _fold(builder, arguments[0], higher)

    return lanes.dtype(lanes), generate


@intrinsic
def where(_typing: Any, mask: Any, chosen: Any, other: Any) -> Any:
    """`other` may be a scalar."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        rest = _as_lanes(context, builder, arguments[2], other, chosen)
        return builder.select(arguments[0], arguments[1], rest)

    return chosen(mask, chosen, other), generate


@intrinsic
def as_bits(_typing: Any, mask: Any) -> Any:
    """A bit for each lane of a comparison, the first lane lowest."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), generate


@intrinsic
def as_flags(_typing: Any, mask: Any) -> Any:
    """A byte for each lane of a comparison, which is nonzero where it holds."""
    result = Lanes(types.uint8, mask.count)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.sext(arguments[0], context.get_value_type(result))

    return result(mask), generate


@intrinsic
def evens(_typing: Any, lanes: Any) -> Any:
    """Every other lane, from the first."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return _pick(builder, arguments[0], range(0, lanes.count, 2))

    return Lanes(lanes.dtype, lanes.count // 2)(lanes), generate


@intrinsic
def add_pairs(_typing: Any, lanes: Any) -> Any:
    """Add each even lane of floats to the next, which leaves half as many."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        halves = (_pick(builder, arguments[0], range(first, lanes.count, 2)) for first in (0, 1))
        return builder.fadd(*halves)

    return Lanes(lanes.dtype, lanes.count // 2)(lanes), generate


@intrinsic
def as_floats(_typing: Any, lanes: Any) -> Any:
    """Round unsigned integers to float64."""
    result = Lanes(types.float64, lanes.count)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.uitofp(arguments[0], context.get_value_type(result))

    return result(lanes), generate


@intrinsic
def small_floats(_typing: Any, lanes: Any) -> Any:
    """Convert integers below 2**52, in fewer steps than `as_floats` where vectors lack that."""
    result = Lanes(types.float64, lanes.count)

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        offset = ir.Constant(context.get_value_type(result), [2.0**52] * lanes.count)
        bits = builder.or_(arguments[0], builder.bitcast(offset, arguments[0].type))
        return builder.fsub(builder.bitcast(bits, offset.type), offset)

    return result(lanes), generate
