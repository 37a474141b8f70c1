"""From a file's rows to panels; see `kernels.layouts`."""

from papagan.backends.native.ops.machine import atomic_add, entry, helper, record_of, shorts, words
from papagan.backends.native.records import HUGE_PAGE, PACK, PANEL

_pack = record_of(PACK)


@helper
def _by_byte(bits: int) -> int:
    """Bit 4k + b moves to bit k of byte b, where a kernel finds it beside its weight's other four."""
    moved = 0
    for k in range(8):
        moved |= (((bits >> 4 * k) & 15) * 0x00204081 & 0x01010101) << k
    return moved


@entry
def touch(address: int, first: int, last: int, scratch: int) -> None:
    """An item is a huge page of fresh memory. Threads that first met on one page would each wait for a copy of it."""
    for page in range(first, last):
        atomic_add(address + page * HUGE_PAGE, 0)


@entry
def pack(address: int, first: int, last: int, scratch: int) -> None:
    """An item is a panel. Rows past the matrix's last stay zero."""
    op = _pack(address, 0)
    size, row_bytes, count = op.size, op.row_bytes, op.size // 4
    skip = 2 if op.half_at == 0 else 0
    for panel in range(first, last):
        lanes = min(PANEL, op.rows - panel * PANEL)
        for block in range(op.blocks):
            source, out = op.source + panel * PANEL * row_bytes + block * size, op.out
            out += (panel * op.blocks + block) * size * PANEL
            for lane in range(lanes):
                x, y = words(source + lane * row_bytes + skip), words(out + 4 * lane)
                for n in range(count):
                    y[n * PANEL] = x[n]
                if op.half_at >= 0:
                    shorts(out + 4 * count * PANEL)[lane] = shorts(source + lane * row_bytes + op.half_at)[0]
            if op.fifth_bits_at >= 0:
                high = words(out + 4 * PANEL * op.fifth_bits_at)
                for lane in range(PANEL):
                    high[lane] = _by_byte(high[lane])
