"""Fixed-length vectors of numbers for kernels, which LLVM maps to any CPU's SIMD registers.

Numba vectorises a float sum only if it may reorder it, which would make a distance depend on the
CPU, and it widens small integers to 64 bits. Lanes do neither. All support ``+ - *``, floats
``/``, and unsigned integers ``& >>``, `min` and `max`. The right side may be a scalar. Integers
wrap round.

This is the only file that emits LLVM code, through Numba's low-level extension API.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from cbir_dist.jit import cpu_features

#: Inside a kernel, a value of `_LanesType`.
Lanes = Any
#: In a kernel, a cast. Numba would compile a function anew for each constant that it is given.
int64 = cast(Callable[[Any], int], np.int64)
_INT32 = ir.IntType(32)
#: x86 multiply-add instructions that LLVM does not choose itself: CPU feature, int16 lanes, name.
_PAIR_PRODUCTS = (
    ("+avx512bw", 32, "llvm.x86.avx512.pmaddubs.w.512"),
    ("+avx2", 16, "llvm.x86.avx2.pmadd.ub.sw"),
)


class _LanesType(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"{dtype}x{count}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _LanesType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def _intrinsic(typer: Callable[..., Any]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(typer))


@_intrinsic
def load(_: Any, array: Any, start: Any, dtype: Any, count: Any) -> Any:
    """`count` (a constant) items from `start`, reading a contiguous array as `dtype`. Unchecked."""
    kind = _LanesType(dtype.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values, kind), align=1)

    return kind(array, types.intp, dtype, count), emit


@_intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """The reverse of `load`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, values, lanes), align=1)
        return context.get_dummy_value()

    return types.none(array, types.intp, lanes), emit


@_intrinsic
def load_until(_: Any, array: Any, start: Any, stop: Any, count: Any) -> Any:
    """``array[start:stop]`` as `count` lanes, cut or filled with zeros."""
    kind = _LanesType(array.dtype, count.literal_value)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = _address(context, builder, array, values, kind)
        lane = _indices(range(kind.count))
        left = builder.trunc(builder.sub(values[2], values[1]), lane.type.element)
        wanted = builder.icmp_signed("<", lane, _spread(builder, left, kind.count))
        zeros = context.get_value_type(kind)(None)
        name = f"llvm.masked.load.v{kind.count}{zeros.type.element.intrinsic_name}.p0"
        return _call(builder, name, zeros.type, pointer, _INT32(1), wanted, zeros)

    return kind(array, types.intp, types.intp, count), emit


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to bring an item into the cache. Any index is safe."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        item = _address(context, builder, array, values, _LanesType(array.dtype, 1))
        pointer = builder.bitcast(item, ir.IntType(8).as_pointer())
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, *map(_INT32, (0, 3, 1)))
        return context.get_dummy_value()

    return types.none(array, types.intp), emit


@_intrinsic
def array_at(_: Any, address: Any, dtype: Any, shape: Any) -> Any:
    """The read-only, contiguous array at a memory address. Unchecked."""
    kind = types.Array(dtype.dtype, len(shape), "C", readonly=True)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        array = context.make_array(kind)(context, builder)
        item = context.get_abi_sizeof(context.get_data_type(kind.dtype))
        lengths = [builder.extract_value(values[2], axis) for axis in range(kind.ndim)]
        strides = [context.get_constant(types.intp, item)]
        for length in lengths[:0:-1]:
            strides.insert(0, builder.mul(strides[0], length))
        data = builder.inttoptr(values[0], array.data.type)
        context.populate_array(
            array, data=data, shape=lengths, strides=strides, itemsize=item, meminfo=None
        )
        return array._getvalue()

    return kind(types.intp, dtype, types.UniTuple(types.intp, len(shape))), emit


@_intrinsic
def zeros(_: Any, dtype: Any, count: Any) -> Any:
    kind = _LanesType(dtype.dtype, count.literal_value)
    return kind(dtype, count), lambda context, *_: context.get_value_type(kind)(None)


@_intrinsic
def to_float(_: Any, lanes: Any) -> Any:
    """Signed integers as float32."""
    kind = _LanesType(types.float32, lanes.count)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.sitofp(values[0], context.get_value_type(kind))

    return kind(lanes), emit


@_intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of a power of two of lanes, by adding one half to the other until one is left."""
    add = ir.IRBuilder.fadd if lanes.dtype in types.real_domain else ir.IRBuilder.add
    return lanes.dtype(lanes), _folding(add)


@_intrinsic
def least(_: Any, lanes: Any) -> Any:
    """The least of a power of two of float lanes."""

    def lesser(builder: Any, a: Any, b: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), a, b)

    return lanes.dtype(lanes), _folding(lesser)


def _folding(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        rest = values[0]
        while half := rest.type.count // 2:
            halves = (_pick(builder, rest, range(at, at + half)) for at in (0, half))
            rest = combine(builder, *halves)
        return builder.extract_element(rest, _INT32(0))

    return emit


@_intrinsic
def above(_: Any, left: Any, right: Any) -> Any:
    """A bit for each of 64 float lanes, set where left > right."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(builder.fcmp_ordered(">", *values), ir.IntType(64))

    return types.int64(left, left), emit


@_intrinsic
def pair_products(_: Any, lanes: Any, factors: Any) -> Any:
    """Each two neighbouring unsigned bytes times two signed bytes, added up in an int16 lane.

    `factors` is a uint32 that holds the signed pair twice. Each sum must fit its lane.
    """
    kind = _LanesType(types.int16, lanes.count * lanes.dtype.bitwidth // 16)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        words = context.get_value_type(kind)
        left = builder.bitcast(values[0], words)
        right = builder.bitcast(_spread(builder, values[1], kind.count // 2), words)
        features = cpu_features(context)
        for feature, width, name in _PAIR_PRODUCTS:
            if feature in features and kind.count >= width:
                return _in_registers(builder, name, width, left, right)
        eight = words([8] * kind.count)
        low_factors = builder.ashr(builder.shl(right, eight), eight)
        low = builder.mul(builder.and_(left, words([255] * kind.count)), low_factors)
        return builder.add(low, builder.mul(builder.lshr(left, eight), builder.ashr(right, eight)))

    return kind(lanes, types.uint32), emit


def _in_registers(builder: Any, name: str, width: int, *sides: Any) -> Any:
    """An instruction on the bytes of `width` int16 lanes, applied to a multiple of that."""
    words = sides[0].type
    if words.count == width:
        octets = ir.VectorType(ir.IntType(8), 2 * width)
        return _call(builder, name, words, *(builder.bitcast(side, octets) for side in sides))
    halves = (
        _in_registers(builder, name, width, *(_pick(builder, side, half) for side in sides))
        for half in (range(words.count // 2), range(words.count // 2, words.count))
    )
    return builder.shuffle_vector(*halves, _indices(range(words.count)))


def _define(function: Any, for_floats: Any, for_integers: Any) -> None:
    """Give lanes a function of two arguments, from the builder calls that emit it."""

    def typer(left: Any, right: Any) -> Any:
        fits = isinstance(left, _LanesType) and (right == left or isinstance(right, types.Number))
        return left if fits else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (kind, other), (left, right) = signature.args, values
        if other != kind:
            right = _spread(builder, context.cast(builder, right, other, kind.dtype), kind.count)
        return (for_floats if kind.dtype in types.real_domain else for_integers)(
            builder, left, right
        )

    type_callable(function)(lambda _: typer)
    lower_builtin(function, _LanesType, types.Any)(emit)


def _choose(relation: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.icmp_unsigned(relation, a, b), a, b)


_define(operator.add, ir.IRBuilder.fadd, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.fsub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.fmul, ir.IRBuilder.mul)
_define(operator.truediv, ir.IRBuilder.fdiv, None)
_define(operator.and_, None, ir.IRBuilder.and_)
_define(operator.rshift, None, ir.IRBuilder.lshr)
_define(min, None, _choose("<"))
_define(max, None, _choose(">"))


@_intrinsic
def magnitude(_: Any, lanes: Any) -> Any:
    """The absolute values of float32 lanes."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _call(builder, f"llvm.fabs.v{lanes.count}f32", values[0].type, *values)

    return lanes(lanes), emit


def _address(context: Any, builder: Any, array: Any, values: Any, kind: Any) -> Any:
    """A pointer to lanes, for `values` that begin with an array and an index."""
    vector = context.get_value_type(kind)
    data = context.make_array(array)(context, builder, values[0]).data
    first = builder.gep(builder.bitcast(data, vector.element.as_pointer()), [values[1]])
    return builder.bitcast(first, vector.as_pointer())


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def _indices(numbers: Sequence[int]) -> Any:
    return ir.VectorType(_INT32, len(numbers))(list(numbers))


def _pick(builder: Any, lanes: Any, numbers: Sequence[int]) -> Any:
    return builder.shuffle_vector(lanes, lanes, _indices(numbers))


def _spread(builder: Any, scalar: Any, count: int) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _INT32(0))
    return _pick(builder, one, [0] * count)
