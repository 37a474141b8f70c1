"""Activations into the form that a product reads, 32 values at a time."""

from llvmlite import ir

from papagan.backends.native.kernels.emit import F32, I8, I16, I32, Function, Value, Vector
from papagan.backends.native.records import CHUNK, INT8_FIELDS, Rounding


def emit_rounding(module: ir.Module, rounding: Rounding) -> None:
    """`round(values, chunks, out, bytes between its chunks)`."""
    with Function(module, "round", "pipi") as f:
        values, chunks, out, stride = f.arguments
        with f.loop(chunks) as n:
            x, record = (values + n * (4 * CHUNK)).load(Vector(F32, CHUNK)), out + n * stride
            if rounding is Rounding.INT8:
                _store_int8(f, x, record)
            elif rounding is Rounding.BFLOAT16:
                bits = x.bits_as(I32)
                record.store(((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(I16))
            else:
                record.store(x)


def _store_int8(f: Function, x: Value, record: Value) -> None:
    # Compared as integers, a NaN is the largest, so it reaches the scale and is not lost.
    bits = f.call(f"llvm.vector.reduce.smax.v{CHUNK}i32", I32, x.bits_as(I32) & 0x7FFFFFFF)
    largest = bits.new(f.builder.bitcast(bits.ir, F32))
    largest = (largest < 1e-30).choose(largest.like(1e-30), largest)
    # Adding 1.5 * 2**23 rounds to a whole number, which then stands in the low bits.
    whole = x.like(12582912.0).plus_product(x, largest.like(127.0) / largest).bits_as(I32) - 0x4B400000
    lower, upper = (
        f.call(f"llvm.vector.reduce.add.v{CHUNK // 2}i32", I32, whole.take(range(start, start + CHUNK // 2)))
        for start in (0, CHUNK // 2)
    )
    scale, total = largest * (1 / 127), lower + upper
    record.store(whole.to(I8))
    fields = {
        "scale": scale,
        "scaled_sum": scale * total.to(F32),
        "negated_sum": total * -1,
        "negated_lower_sum": lower * -1,
    }
    for name, value in fields.items():
        (record + INT8_FIELDS[name]).store(value)
