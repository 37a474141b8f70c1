"""How each type of weights lies in memory, and how a kernel decodes it.

A matrix is cut into panels of 32 rows. Packing only transposes: each 32-bit word of a GGUF block moves beside the same
word of the panel's other rows. So the values and their size stay exactly those of the file, and a register holds
four weights of as many rows as it has lanes.
"""

from collections.abc import Callable
from dataclasses import dataclass

from papagan.backends.native.kernels.emit import F16, F32, I16, I32, Value, Vector
from papagan.backends.native.records import CHUNK, PANEL

_NIBBLES, _BITS = 0x0F0F0F0F, 0x01010101


@dataclass(frozen=True)
class Block:
    """One block of `lanes` neighbouring rows."""

    start: Value  # of the whole panel's block
    lane: Value  # the first of the rows
    lanes: int
    words: int

    def word(self, index: Value | int) -> Value:
        return (self.start + self.lane * 4 + index * (4 * PANEL)).load(Vector(I32, self.lanes))

    def half(self) -> Value:
        """The float16 that does not fill a word; those lie after the words."""
        return (self.start + self.lane * 2 + self.words * 4 * PANEL).load(Vector(F16, self.lanes)).to(F32)

    def halves(self, index: Value | int) -> list[Value]:
        """The two float16 values of a word."""
        word = self.word(index)
        return [part.to(I16).bits_as(F16).to(F32) for part in (word, word >> 16)]


@dataclass(frozen=True)
class Layout:
    """A weight is `scale * (whole - zero) + minimum`, or, where there are no `factors`, a float."""

    name: str
    weights: int  # in a block
    size: int  # of a block, in bytes
    decode: Callable[[Block, Value], list[Value]]  # eight vectors of the block's nth group
    # For each chunk of a block: its scale; or that and its minimum; or, if `split`, the scale of each half.
    factors: Callable[[Block], list[list[Value]]] | None = None
    zero: int = 0
    largest: int = 0  # of the whole numbers
    split: bool = False
    half_at: int = -1  # where the file's block has a float16 that does not fill a word
    fifth_bits_at: int = -1  # the word that holds one bit of each weight in turn, which packing reorders

    @property
    def words(self) -> int:
        return self.size // 4

    @property
    def chunks(self) -> int:
        return self.weights // CHUNK


def _nibbles(block: Block, first: int) -> list[Value]:
    words = [block.word(first + k) for k in range(4)]
    return [word & _NIBBLES for word in words] + [(word >> 4) & _NIBBLES for word in words]


def _five_bits(block: Block, first: int) -> list[Value]:
    high = block.word(first)
    moved = [high << (4 - k) if k < 4 else high >> (k - 4) for k in range(8)]
    return [low | (bits & (_BITS << 4)) for low, bits in zip(_nibbles(block, first + 1), moved, strict=True)]


def _k_nibbles(block: Block, group: Value, first: int = 4) -> list[Value]:
    return [(block.word((group >> 1) * 8 + first + k) >> (group & 1) * 4) & _NIBBLES for k in range(8)]


def _k_five_bits(block: Block, group: Value) -> list[Value]:
    return [low | (((block.word(4 + k) >> group) & _BITS) << 4) for k, low in enumerate(_k_nibbles(block, group, 12))]


def _k_factors(block: Block) -> list[list[Value]]:
    """Eight scales and eight minimums of six bits, in twelve bytes."""
    first, second, shared = (block.word(k) for k in (1, 2, 3))

    def unpack(own: Value, nibbles: Value, unit: Value) -> list[Value]:
        upper = (nibbles & _NIBBLES) | ((own >> 2) & 0x30303030)
        return [((word >> 8 * k) & 63).to(F32) * unit for word in (own, upper) for k in range(4)]

    scale, minimum = block.halves(0)
    pairs = zip(unpack(first, shared, scale), unpack(second, shared >> 4, minimum * -1.0), strict=True)
    return [list(pair) for pair in pairs]


def _k_six_bits(block: Block, group: Value) -> list[Value]:
    half, quarter = group >> 2, group & 3
    lows = [(block.word(half * 16 + (group & 1) * 8 + k) >> (quarter >> 1) * 4) & _NIBBLES for k in range(8)]
    highs = [(block.word(half * 8 + 32 + k) >> quarter * 2) & (3 * _BITS) for k in range(8)]
    return [low | (high << 4) for low, high in zip(lows, highs, strict=True)]


def _k_six_factors(block: Block) -> list[list[Value]]:
    unit = block.half()
    scales = [(block.word(48 + n // 4) << 24 - 8 * (n % 4)).shift_signed(24).to(F32) * unit for n in range(16)]
    return [scales[n : n + 2] for n in range(0, 16, 2)]


def _bfloat16(block: Block, group: Value) -> list[Value]:
    words = [block.word(group * 4 + k) for k in range(4)]
    return [part.bits_as(F32) for word in words for part in (word << 16, (word >> 16) << 16)]


def _float16(block: Block, group: Value) -> list[Value]:
    return [half for k in range(4) for half in block.halves(group * 4 + k)]


def words_of(block: Block, group: Value) -> list[Value]:
    return [block.word(group * 8 + k) for k in range(8)]


def _scale(block: Block) -> list[list[Value]]:
    return [[block.half()]]


def _scale_and_minimum(block: Block) -> list[list[Value]]:
    return [block.halves(0)]


_ALL = (
    Layout("F32", 32, 128, lambda block, group: [word.bits_as(F32) for word in words_of(block, group)]),
    Layout("F16", 32, 64, _float16),
    Layout("BF16", 32, 64, _bfloat16),
    Layout("Q8_0", 32, 34, lambda b, g: [w ^ ~0x7F7F7F7F for w in words_of(b, g)], _scale, 128, 255, half_at=0),
    Layout("Q4_0", 32, 18, lambda block, _: _nibbles(block, 0), _scale, 8, 15, half_at=0),
    Layout("Q4_1", 32, 20, lambda block, _: _nibbles(block, 1), _scale_and_minimum, 0, 15),
    Layout("Q5_0", 32, 22, lambda block, _: _five_bits(block, 0), _scale, 16, 31, half_at=0, fifth_bits_at=0),
    Layout("Q5_1", 32, 24, lambda block, _: _five_bits(block, 1), _scale_and_minimum, 0, 31, fifth_bits_at=1),
    Layout("Q4_K", 256, 144, _k_nibbles, _k_factors, 0, 15),
    Layout("Q5_K", 256, 176, _k_five_bits, _k_factors, 0, 31),
    Layout("Q6_K", 256, 210, _k_six_bits, _k_six_factors, 32, 63, split=True, half_at=208),
)
LAYOUTS = {layout.name: layout for layout in _ALL}
