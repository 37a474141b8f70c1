"""Runs a list of operations on several threads.

There is no barrier that every thread must reach. An operation is over when its items are done, by whichever threads
were there to claim them, so a thread that is late or has lost its core holds up only the items in its hands.
"""

from papagan.backends.native.ops.machine import (
    atomic_add,
    atomic_read,
    atomic_replace,
    atomic_write,
    call,
    entry,
    give_way,
    helper,
    longs,
    pause,
    record_of,
    sleep_microseconds,
)
from papagan.backends.native.records import OP, POOL

_op, _pool = record_of(OP), record_of(POOL)
_OPEN, _INSIDE, _CLAIMED, _DONE = (POOL.fields[name][1] for name in ("open", "inside", "claimed", "done"))  # type: ignore[index]
_SPINS, _YIELDS = 1000, 1500  # about 20 microseconds, and then about half a millisecond


@helper
def _wait(tries: int) -> int:
    if tries < _SPINS:
        pause()
    elif tries < _SPINS + _YIELDS:
        give_way()
    else:  # an idle core lets the system move the thread that we are waiting for onto it
        sleep_microseconds(50)
    return tries + 1


@helper
def _work(address: int, scratch: int) -> int:
    """Take part in each operation in turn; returns how many items they have in all."""
    pool, end = _pool(address, 0), 0
    for n in range(pool.length):
        begin, tries = end, 0
        while atomic_read(address + _DONE) < begin:
            tries = _wait(tries)
        op = _op(pool.ops, n)
        end = begin + op.times * (longs(op.count)[0] if op.count else 1)
        first = atomic_read(address + _CLAIMED)
        while first < end:
            # Long runs first, which stream from memory; single items last, so that all threads end together.
            count = max(1, 2 * (end - first) // (3 * pool.threads))
            if atomic_replace(address + _CLAIMED, first, first + count):
                call(op.run, op.arguments, first - begin, first - begin + count, scratch)
                atomic_add(address + _DONE, count)
            first = atomic_read(address + _CLAIMED)
    return end


@entry
def lead(address: int, scratch: int) -> None:
    """Run the pool's operations to their end."""
    pool = _pool(address, 0)
    pool.claimed = pool.done = 0
    pool.generation += 1
    if pool.threads > 1:
        atomic_write(address + _OPEN, pool.generation)
    total, tries = _work(address, scratch), 0
    atomic_write(address + _OPEN, 0)
    while atomic_read(address + _DONE) < total or atomic_read(address + _INSIDE):
        tries = _wait(tries)


@entry
def follow(address: int, scratch: int) -> None:
    """Join whatever is led, and return once nothing has been for a moment."""
    seen = tries = 0
    while tries < _SPINS + _YIELDS:
        generation = atomic_read(address + _OPEN)
        if not generation or generation == seen:
            tries = _wait(tries)
            continue
        atomic_add(address + _INSIDE, 1)
        if atomic_read(address + _OPEN) == generation:  # so the leader will not return before we have left
            _work(address, scratch)
        atomic_add(address + _INSIDE, -1)
        seen, tries = generation, 0
