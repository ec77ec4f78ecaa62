"""A numba type for one register of neighbouring pixels, so that a formula on it is sure to use the vector unit."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16 if "+avx512f" in codegen.get_host_cpu_features() else 8
VECTOR, WHOLE = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


class Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(Lanes)
class _InRegister(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, VECTOR)


LANES_TYPE = Lanes()


def _pick(builder: Any, first: Any, second: Any, places: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(WHOLE, LANES)(places))


def _as_vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """A number goes into every lane, as float32."""
    if kind == LANES_TYPE:
        return value
    first = builder.insert_element(VECTOR(None), context.cast(builder, value, kind, types.float32), WHOLE(0))
    return _pick(builder, first, first, [0] * LANES)


def _define(function: Callable[..., Any], count: int, emit: Callable[..., Any]) -> None:
    """`function` of one or two arguments, of which one may be a number."""

    def result(*kinds: Any) -> Any:
        return LANES_TYPE if LANES_TYPE in kinds else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_as_vector(context, builder, *each) for each in zip(values, signature.args)))

    type_callable(function)(lambda _: (lambda a: result(a)) if count == 1 else (lambda a, b: result(a, b)))
    for kinds in [(Lanes,)] if count == 1 else [(Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)]:
        lower_builtin(function, *kinds)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    # No reassociation: it would undo the rounding trick in exp2.
    return lambda builder, *values: getattr(builder, name)(*values, flags=["contract", "nsz", "arcp"])


def _builtin(name: str) -> Callable[..., Any]:
    kind, full_name = ir.FunctionType(VECTOR, [VECTOR]), f"llvm.{name}.v{LANES}f32"
    return lambda builder, value: builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [value])


def _choice(comparison: str) -> Callable[..., Any]:
    """If either is NaN, the second."""
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define(getattr(operator, _name), 2, _arithmetic(_instruction))
    _define(getattr(operator, f"i{_name}"), 2, _arithmetic(_instruction))
_define(abs, 1, _builtin("fabs"))
_define(math.sqrt, 1, _builtin("sqrt"))
_define(max, 2, _choice(">"))
_define(min, 2, _choice("<"))


@intrinsic
def spread(typing: Any, number: Any) -> Any:
    return LANES_TYPE(number), lambda context, builder, _, values: _as_vector(context, builder, values[0], number)


@intrinsic
def to_exponent(typing: Any, value: Any) -> Any:
    """Moves each float's lowest bits into its exponent."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        shift = ir.VectorType(WHOLE, LANES)([23] * LANES) if value == LANES_TYPE else WHOLE(23)
        return builder.bitcast(builder.shl(builder.bitcast(values[0], shift.type), shift), values[0].type)

    return value(value), emit


@intrinsic
def at_least(typing: Any, values: Any, limits: Any) -> Any:
    """An integer with one bit for each lane, from the lowest."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">=", *values), ir.IntType(LANES)), ir.IntType(64))

    return types.int64(values, limits), emit


@intrinsic
def interleave(typing: Any, even: Any, odd: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = [index // 2 + index % 2 * LANES for index in range(2 * LANES)]
        halves = [_pick(builder, values[0], values[1], places[start : start + LANES]) for start in (0, LANES)]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(LANES_TYPE, 2)(even, odd), emit


class _Place:
    """Where an index points in a contiguous float32 array, and the same place further along its first axis."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        (kind, index_kinds), self.builder = signature.args[:2], builder
        array = context.make_array(kind)(context, builder, values[0])
        index = zip(cgutils.unpack_tuple(builder, values[1]), index_kinds)
        *outer, self.x = (context.cast(builder, *each, types.intp) for each in index)
        self.row = cgutils.get_item_pointer(context, builder, kind, array, [*outer, self.x.type(0)])
        self.width = builder.extract_value(array.shape, kind.ndim - 1)
        self.plane = builder.ashr(builder.extract_value(array.strides, 0), self.x.type(2))

    def pixel(self, plane: int, x: Any) -> Any:
        return self.builder.gep(self.row, [self.builder.add(self.builder.mul(self.plane, x.type(plane)), x)])

    def load(self, plane: int = 0) -> Any:
        return self.builder.load(self.builder.bitcast(self.pixel(plane, self.x), VECTOR.as_pointer()), align=4)

    def store(self, vector: Any, plane: int = 0) -> None:
        self.builder.store(vector, self.builder.bitcast(self.pixel(plane, self.x), VECTOR.as_pointer()), align=4)

    def whole_or_ragged(self) -> Any:
        builder, number = self.builder, self.x.type
        ends_inside = builder.icmp_signed("<=", builder.add(self.x, number(LANES)), self.width)
        return builder.if_else(builder.and_(builder.icmp_signed(">=", self.x, number(0)), ends_inside), likely=True)

    def each_lane(self) -> Any:
        """A loop whose length is hidden from the compiler, which would write it out at every use."""
        hidden = self.builder.and_(self.builder.ashr(self.width, self.x.type(62)), self.x.type(1))
        return cgutils.for_range(self.builder, self.builder.sub(self.x.type(LANES), hidden))

    def read(self, count: int) -> list[Any]:
        builder, number = self.builder, self.x.type
        vectors, pixels = [cgutils.alloca_once(builder, VECTOR) for _ in range(count)], _room(builder, count)
        with self.whole_or_ragged() as (whole, ragged):
            with whole:
                for plane, vector in enumerate(vectors):
                    builder.store(self.load(plane), vector)
            with ragged:
                with self.each_lane() as lane:
                    x = builder.add(self.x, lane.index)
                    for comparison, limit in ((">", number(0)), ("<", builder.sub(self.width, number(1)))):
                        x = builder.select(builder.icmp_signed(comparison, x, limit), x, limit)
                    for plane, room in enumerate(pixels):
                        builder.store(builder.load(self.pixel(plane, x)), _lane_of(builder, room, lane.index))
                for vector, room in zip(vectors, pixels):
                    builder.store(builder.load(room), vector)
        return [builder.load(vector) for vector in vectors]

    def write(self, vectors: list[Any]) -> None:
        builder, pixels = self.builder, _room(self.builder, len(vectors))
        with self.whole_or_ragged() as (whole, ragged):
            with whole:
                for plane, vector in enumerate(vectors):
                    self.store(vector, plane)
            with ragged:
                for vector, room in zip(vectors, pixels):
                    builder.store(vector, room)
                with cgutils.for_range(builder, builder.sub(self.width, self.x)) as lane:
                    for plane, room in enumerate(pixels):
                        pixel = builder.load(_lane_of(builder, room, lane.index))
                        builder.store(pixel, self.pixel(plane, builder.add(self.x, lane.index)))


def _room(builder: Any, count: int) -> list[Any]:
    return [cgutils.alloca_once(builder, VECTOR) for _ in range(count)]


def _lane_of(builder: Any, room: Any, lane: Any) -> Any:
    return builder.gep(builder.bitcast(room, ir.FloatType().as_pointer()), [lane])


def _if_it_fits(result: Any, array: Any, index: Any, *more: Any) -> Any:
    fits = array.dtype == types.float32 and array.layout == "C" and array.ndim == len(index)
    return result(array, index, *more) if fits else None


def _vectors(builder: Any, value: Any) -> list[Any]:
    return [value] if value.type == VECTOR else cgutils.unpack_tuple(builder, value)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The pixels from `index` on. Nothing checks that they lie in the array."""
    return _if_it_fits(LANES_TYPE, array, index), lambda *call: _Place(*call).load()


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Nothing checks the place. A tuple goes along the first axis."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        place = _Place(context, builder, signature, values)
        for plane, vector in enumerate(_vectors(builder, values[2])):
            place.store(vector, plane)

    return _if_it_fits(numba.void, array, index, value), emit


@intrinsic
def read(typing: Any, array: Any, index: Any) -> Any:
    """As `load`, but beyond the row's ends their pixels repeat."""
    return _if_it_fits(LANES_TYPE, array, index), lambda *call: _Place(*call).read(1)[0]


@intrinsic(prefer_literal=True)
def read_each(typing: Any, array: Any, index: Any, count: Any) -> Any:
    """As `read`, for a constant `count` of places along the first axis."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = _Place(context, builder, signature, values).read(count.literal_value)
        return context.make_tuple(builder, signature.return_type, vectors)

    return _if_it_fits(types.UniTuple(LANES_TYPE, count.literal_value), array, index, count), emit


@intrinsic
def write(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """As `store`, but what lies past the row's end is dropped."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _Place(context, builder, signature, values).write(_vectors(builder, values[2]))

    return _if_it_fits(numba.void, array, index, value), emit
