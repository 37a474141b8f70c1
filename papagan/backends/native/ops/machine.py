"""What the operations need beyond Numba's own: raw addresses, atomics, calls to kernels, and math that vectorises."""

import platform
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, njit, types
from numba.core import cgutils
from numba.extending import intrinsic

f32, i32 = np.float32, np.int32
_I32, _I64, _F32, _VOID = ir.IntType(32), ir.IntType(64), ir.FloatType(), ir.VoidType()
# Sums may be reordered, so that they vectorise. The order is fixed at compile time and no batch changes it.
ANY_ORDER = {"reassoc", "contract", "nsz"}
_OPTIONS = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}

helper = njit(fastmath=ANY_ORDER, forceinline=True, **_OPTIONS)
exact_helper = njit(fastmath={"contract"}, forceinline=True, **_OPTIONS)
ENTRIES: defaultdict[str, list[Callable[..., None]]] = defaultdict(list)  # by module


def entry(function: Callable[..., None]) -> Callable[..., None]:
    """Export `function`, whose arguments are all 64-bit integers, under its own name."""
    ENTRIES[function.__module__].append(function)
    return function


def _primitive(result: Any, arguments: list[Any], emit: Callable[..., Any]) -> Any:
    """`emit(builder, LLVM's type of the result, *values)` is the code of a function of up to three arguments."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        value = emit(builder, context.get_value_type(result), *values)
        return context.get_dummy_value() if result is types.void else value

    typed = result(*arguments), generate
    shapes = (lambda _: typed, lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed)
    return intrinsic(shapes[len(arguments)])


def _call(builder: Any, name: str, result: ir.Type, *values: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values, **options)


def pointer_to(kind: Any) -> Any:
    return _primitive(types.CPointer(kind), [types.int64], lambda b, result, address: b.inttoptr(address, result))


def record_of(dtype: np.dtype) -> Any:
    """A function from an array's address and an index to that record."""
    return _primitive(
        from_dtype(dtype),
        [types.int64, types.int64],
        lambda b, result, address, n: b.inttoptr(b.add(address, b.mul(n, _I64(dtype.itemsize))), result),
    )


floats, ints, longs = (pointer_to(kind) for kind in (types.float32, types.int32, types.int64))
octets, shorts, words = (pointer_to(kind) for kind in (types.uint8, types.uint16, types.uint32))


@intrinsic
def call(_: Any, address: Any, *arguments: Any) -> Any:
    """Call the kernel at `address`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(cgutils.unpack_tuple(builder, values[1]), signature.args[1], strict=True)
        numbers = [context.cast(builder, value, kind, types.int64) for value, kind in pairs]
        builder.call(builder.inttoptr(values[0], ir.FunctionType(_VOID, [_I64] * len(numbers)).as_pointer()), numbers)
        return context.get_dummy_value()

    return types.void(types.int64, types.StarArgTuple.from_types(arguments)), generate


def _counter(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _I64.as_pointer())


_long, _float = types.int64, types.float32
atomic_read = _primitive(_long, [_long], lambda b, _, at: b.load_atomic(_counter(b, at), "seq_cst", 8))
atomic_write = _primitive(_long, [_long] * 2, lambda b, _, at, n: b.atomic_rmw("xchg", _counter(b, at), n, "seq_cst"))
atomic_add = _primitive(_long, [_long] * 2, lambda b, _, at, n: b.atomic_rmw("add", _counter(b, at), n, "seq_cst"))
atomic_replace = _primitive(
    types.boolean,
    [_long] * 3,
    lambda b, _, at, old, new: b.extract_value(b.cmpxchg(_counter(b, at), old, new, "seq_cst", "seq_cst"), 1),
)
_X86 = platform.machine().lower() in ("x86_64", "amd64")
pause = _primitive(types.void, [], lambda b, _: _call(b, "llvm.x86.sse2.pause" if _X86 else "llvm.donothing", _VOID))
prefetch = _primitive(
    types.void,
    [_long],
    lambda b, _, at: _call(b, "llvm.prefetch.p0", _VOID, _counter(b, at), _I32(0), _I32(3), _I32(1)),
)
give_way = types.ExternalFunction("sched_yield", types.int32())
sleep_microseconds = types.ExternalFunction("usleep", types.int32(types.uint32))

bits_of = _primitive(types.int32, [_float], lambda b, result, x: b.bitcast(x, result))
from_bits = _primitive(_float, [types.int32], lambda b, result, bits: b.bitcast(bits, result))
from_half = _primitive(_float, [types.uint16], lambda b, result, bits: b.fpext(b.bitcast(bits, ir.HalfType()), result))
to_half = _primitive(types.uint16, [_float], lambda b, result, x: b.bitcast(b.fptrunc(x, ir.HalfType()), result))
# Python's `max` orders NaNs, which keeps a loop from vectorising. These are for numbers.
larger, smaller = (
    _primitive(
        _float,
        [_float] * 2,
        lambda b, result, x, y, name=name: _call(b, f"llvm.{name}.f32", result, x, y, fastmath=("nnan", "nsz")),
    )
    for name in ("maxnum", "minnum")
)


@exact_helper
def exp(x: Any) -> Any:
    """Within two units in the last place. Under -64 it is 0, as subnormal products are slow on some processors."""
    bounded = f32(88) if x > f32(88) else x
    shifted = bounded * f32(1.442695041) + f32(12582912)
    power = shifted - f32(12582912)
    r = bounded - power * f32(0.693359375) + power * f32(2.12194440e-4)
    series = f32(1 / 720) + r * f32(1 / 5040)
    series = f32(1 / 24) + r * (f32(1 / 120) + r * series)
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * (f32(1 / 6) + r * series)))
    return f32(0) if x < f32(-64) else series * from_bits(i32((bits_of(shifted) + 127) << 23))


@helper
def copy_floats(source: int, out: int, count: int) -> None:
    x, y = floats(source), floats(out)
    for n in range(count):
        y[n] = x[n]


@helper
def gather(tiles: int, pitch: int, row: int, first: int, count: int, out: int) -> int:
    """Values `first` to `first + count` of a row of tiles. It writes whole chunks, and returns their place."""
    start = first >> 5
    for n in range(((first + count + 31) >> 5) - start):
        copy_floats(tiles + ((start + n) * pitch + row) * 128, out + n * 128, 32)
    return out + 4 * (first & 31)


@helper
def scatter(source: int, count: int, tiles: int, pitch: int, row: int) -> None:
    for n in range((count + 31) >> 5):
        copy_floats(source + n * 128, tiles + (n * pitch + row) * 128, 32)


@helper
def fill(address: int, count: int, value: Any) -> None:
    x = floats(address)
    for n in range(count):
        x[n] = value


@helper
def largest_of(address: int, count: int) -> Any:
    x, best = floats(address), f32(-np.inf)
    for n in range(count):
        best = larger(best, x[n])
    return best


@helper
def exponentiate(source: int, out: int, count: int, shift: Any, scale: Any) -> Any:
    """`out = exp((source - shift) * scale)`; returns its sum."""
    x, y, total = floats(source), floats(out), f32(0)
    for n in range(count):
        value = exp((x[n] - shift) * scale)
        y[n] = value
        total += value
    return total
