"""LLVM code written with Python's operators. Python's own loops unroll; `Function.loop` is a loop at run time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F16, F32, POINTER = ir.HalfType(), ir.FloatType(), ir.PointerType()
Vector = ir.VectorType


def _element(kind: ir.Type) -> ir.Type:
    return kind.element if isinstance(kind, Vector) else kind


def _operator(on_integers: str, on_floats: str = "") -> Any:
    def apply(self: "Value", other: "Operand") -> "Value":
        name = on_floats if _element(self.type) == F32 else on_integers
        return self.new(getattr(self.f.builder, name)(self.ir, self.like(other).ir))

    return apply


class Value:
    """A scalar, a vector or a pointer to bytes. The other operand is widened to its type."""

    def __init__(self, function: "Function", value: ir.Value) -> None:
        self.f, self.ir, self.type = function, value, value.type

    __sub__ = _operator("sub", "fsub")
    __mul__ = _operator("mul", "fmul")
    __truediv__ = _operator("", "fdiv")
    __floordiv__ = _operator("udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and_")
    __or__ = _operator("or_")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator("lshr")
    shift_signed = _operator("ashr")
    _plus = _operator("add", "fadd")

    def __add__(self, other: "Operand") -> "Value":
        if self.type != POINTER:
            return self._plus(other)
        offset = other.ir if isinstance(other, Value) else I64(other)
        return self.new(self.f.builder.gep(self.ir, [offset], source_etype=I8))

    def __lt__(self, other: "Operand") -> "Value":
        compare = self.f.builder.fcmp_ordered if _element(self.type) == F32 else self.f.builder.icmp_signed
        return self.new(compare("<", self.ir, self.like(other).ir))

    def new(self, value: ir.Value) -> "Value":
        return Value(self.f, value)

    def like(self, other: "Operand") -> "Value":
        if not isinstance(other, Value):
            return self.f.constant(self.type, other)
        if isinstance(self.type, Vector) and not isinstance(other.type, Vector):
            return other.to(self.type.element).splat(self.type.count)
        return other

    def splat(self, lanes: int) -> "Value":
        one = self.f.builder.insert_element(Vector(self.type, lanes)(ir.Undefined), self.ir, I32(0))
        return self.new(one).take([0] * lanes)

    def take(self, lanes: Sequence[int]) -> "Value":
        return self.new(self.f.builder.shuffle_vector(self.ir, self.ir, Vector(I32, len(lanes))(list(lanes))))

    def bits_as(self, element: ir.Type) -> "Value":
        """The same bits, as a vector of `element`."""
        return self.new(self.f.builder.bitcast(self.ir, Vector(element, _bits(self.type) // _bits(element))))

    def to(self, element: ir.Type) -> "Value":
        """The same numbers in another type. Integers count as signed."""
        source = _element(self.type)
        if source == element:
            return self
        if isinstance(source, ir.IntType):
            cast = "sitofp" if element == F32 else "sext" if _bits(element) > _bits(source) else "trunc"
        else:
            cast = "fptosi" if isinstance(element, ir.IntType) else "fpext" if element == F32 else "fptrunc"
        kind = Vector(element, self.type.count) if isinstance(self.type, Vector) else element
        return self.new(getattr(self.f.builder, cast)(self.ir, kind))

    def choose(self, if_true: "Value", if_false: "Operand") -> "Value":
        return self.new(self.f.builder.select(self.ir, if_true.ir, if_true.like(if_false).ir))

    def at_most(self, limit: "Operand") -> "Value":
        return (self < limit).choose(self, limit)

    def plus_product(self, first: "Value", second: "Value") -> "Value":
        return self.f.call(f"llvm.fmuladd.v{self.type.count}f32", self.type, self.like(first), self.like(second), self)

    def load(self, kind: ir.Type) -> "Value":
        return self.new(self.f.builder.load(self.ir, align=1, typ=kind))

    def store(self, value: "Value") -> None:
        self.f.builder.store(value.ir, self.ir, align=1)

    def prefetch(self) -> None:
        self.f.call("llvm.prefetch.p0", ir.VoidType(), self, *(self.f.constant(I32, n) for n in (0, 3, 1)))


Operand = Value | int | float


def _bits(kind: ir.Type) -> int:
    if isinstance(kind, Vector):
        return kind.count * _bits(kind.element)
    return kind.width if isinstance(kind, ir.IntType) else 16 if kind == F16 else 32


class Function:
    """A function that returns nothing. In `signature`, each `p` is a pointer and each `i` a 64-bit integer."""

    def __init__(self, module: ir.Module, name: str, signature: str) -> None:
        kinds = [POINTER if letter == "p" else I64 for letter in signature]
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), kinds), name)
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.arguments = [Value(self, argument) for argument in function.args]

    def __enter__(self) -> "Function":
        return self

    def __exit__(self, *_: object) -> None:
        self.builder.ret_void()

    def constant(self, kind: ir.Type, number: float) -> Value:
        return Value(self, kind([number] * kind.count if isinstance(kind, Vector) else number))

    def call(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        module = self.builder.module
        if name not in module.globals:
            ir.Function(module, ir.FunctionType(result, [each.type for each in arguments]), name)
        return Value(self, self.builder.call(module.globals[name], [each.ir for each in arguments]))

    def local(self, size: int) -> Value:
        """`size` bytes on the stack. Where every offset into them is constant, LLVM keeps them in registers."""
        with self.builder.goto_entry_block():
            space = self.builder.alloca(ir.ArrayType(I8, size))
        space.align, space.type = 64, POINTER
        return Value(self, space)

    @contextmanager
    def loop(self, stop: Value | int, start: Value | int = 0) -> Iterator[Value]:
        builder = self.builder
        first, last = (each.ir if isinstance(each, Value) else I64(each) for each in (start, stop))
        before = builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", first, last), body, after)
        builder.position_at_end(body)
        index = builder.phi(I64)
        index.add_incoming(first, before)
        yield Value(self, index)
        following = builder.add(index, I64(1), flags=["nsw"])
        index.add_incoming(following, builder.block)
        builder.cbranch(builder.icmp_signed("<", following, last), body, after)
        builder.position_at_end(after)
