"""Fair shares of the slots and of a step's tokens: by owner, and among an owner's submissions."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from papagan.engine.job import Job

CROWD = 8  # a side with more answers than this takes turns while others are there
_PROMPT_SHARES = 4  # a prompt's tokens cost less than an answer's
_LOOK_AHEAD = 128  # waiting requests considered in one step


@dataclass(eq=False)
class Group:
    """The requests that were submitted together, such as the choices of one chat."""

    owner: str | None
    waiting: deque[Job] = field(default_factory=deque)
    running: list[Job] = field(default_factory=list)  # oldest first


class Shares:
    """Who runs and who waits. A step can take `cheap_rows` tokens at little cost."""

    def __init__(self, cheap_rows: int) -> None:
        self.group_of: dict[Job, Group] = {}
        self.waiting = 0
        self._cheap, self._share = cheap_rows, max(CROWD, cheap_rows)
        self._groups: dict[Group, None] = {}  # oldest first
        self._running: Counter[str | None] = Counter()  # by owner
        self._turn = 0
        self._last_turn: dict[Job, int] = {}
        self._read = 0  # tokens of prompts so far: the clock by which prompts fall due
        self._due: dict[Job, int] = {}

    def add(self, jobs: list[Job]) -> None:
        group = Group(jobs[0].request.owner, deque(jobs))
        self._groups[group] = None
        self.waiting += len(jobs)
        due = self._read
        for job in jobs:
            due += 1 if job.request.choice else len(job.tokens)
            self.group_of[job], self._due[job], self._last_turn[job] = group, due, 0

    def start(self, job: Job) -> None:
        group = self.group_of[job]
        group.waiting.remove(job)
        group.running.append(job)
        self.waiting -= 1
        self._running[group.owner] += 1

    def requeue(self, job: Job) -> None:
        group = self.group_of[job]
        group.running.remove(job)
        group.waiting.appendleft(job)
        self.waiting += 1
        self._running[group.owner] -= 1

    def remove(self, job: Job) -> None:
        if job in self.group_of[job].running:
            self.requeue(job)
        group = self.group_of.pop(job)
        group.waiting.remove(job)
        self.waiting -= 1
        del self._due[job], self._last_turn[job]
        if not group.waiting and not group.running:
            del self._groups[group]

    def candidates(self, wants_more: Callable[[Group], bool]) -> Iterator[Job]:
        """Waiting jobs, each from the group that has least at that moment; among equals the oldest."""
        queues = {group: deque(islice(group.waiting, _LOOK_AHEAD)) for group in self._groups if group.waiting}
        while queues:
            group = min(queues, key=self._holdings)
            if queues[group] and wants_more(group):
                yield queues[group].popleft()
            else:
                del queues[group]

    def victim(self) -> Job:
        """The running job that gives way first: the newest of the group that has most."""
        return max((group for group in reversed(self._groups) if group.running), key=self._holdings).running[-1]

    def victim_for(self, job: Job) -> Job | None:
        """A running job whose side would still have as much as `job`'s after giving way to it."""
        if not self._running.total():
            return None
        ours, victim = self.group_of[job], self.victim()
        if self._running[victim.request.owner] > self._running[ours.owner] + 1:
            return victim
        largest = max((group for group in self._groups if group.owner == ours.owner), key=self._holdings)
        return largest.running[-1] if len(largest.running) > len(ours.running) + 1 else None

    def decoding(self, jobs: list[Job], budget: int) -> list[Job]:
        """Which of the jobs that need one token get it in this step. The members of a crowd take turns."""
        if len(jobs) <= budget and (len(jobs) <= self._share or len(self._groups) == 1):
            return jobs
        room = self._caps(prompts=False)
        if not room and len(jobs) <= budget:
            return jobs
        ranks: dict[Group, int] = {}
        ranked = []
        for job in sorted(jobs, key=self._last_turn.__getitem__):
            group = self.group_of[job]
            ranks[group] = rank = ranks.get(group, 0) + 1
            if rank <= room.get(group, budget):
                ranked.append((rank, job))
        self._turn += 1
        chosen: list[Job] = []
        for _, job in sorted(ranked, key=lambda each: each[0]):
            if len(chosen) < budget and self._grant(room, job, 1):
                self._last_turn[job] = self._turn
                chosen.append(job)
        return chosen

    def prefilling(self, needs: dict[Job, int], budget: int) -> dict[Job, int]:
        """How many tokens each prompt may read: owners alike, and an owner's prompts in the order that they fall due.

        So a short prompt overtakes a long one, but not for ever, and prompts that arrive together fill whole steps.
        """
        room = self._caps(prompts=True)
        by_owner: dict[str | None, list[Job]] = {}
        for job in sorted(needs, key=self._due.__getitem__):
            by_owner.setdefault(job.request.owner, []).append(job)
        granted = {}
        # The owners that need least go first, which leaves the others what they do not use.
        for left, jobs in zip(
            range(len(by_owner), 0, -1),
            sorted(by_owner.values(), key=lambda jobs: sum(needs[job] for job in jobs)),
            strict=True,
        ):
            portion = -(-budget // left)
            for job in jobs:
                count = self._grant(room, job, min(needs[job], portion))
                if count:
                    granted[job] = count
                    portion -= count
                    budget -= count
                    self._read += count
        return granted

    def _holdings(self, group: Group) -> tuple[int, int]:
        return self._running[group.owner], len(group.running)

    def _caps(self, *, prompts: bool) -> dict[Hashable, int]:
        """The tokens that each crowd may have: a group or an owner with more than a share, and more than another."""
        groups = [(group, len(group.running) + len(group.waiting)) for group in self._groups if group.running]
        owners = [(owner, count) for owner, count in self._running.items() if count]
        caps, crowds = self._crowds(owners), self._crowds(groups)
        # The groups divide one share, or a client could slow the others by sending more crowds.
        others = max(self._cheap, sum(size for group, size in groups if group not in crowds))
        caps |= {group: max(1, (cap if prompts else min(cap, others)) // len(crowds)) for group, cap in crowds.items()}
        return {side: _PROMPT_SHARES * cap for side, cap in caps.items()} if prompts else caps

    def _crowds(self, sizes: Iterable[tuple[Hashable, int]]) -> dict[Hashable, int]:
        size_of = dict(sizes)
        cap = max(self._share, min(size_of.values(), default=0))
        return {side: cap for side, size in size_of.items() if size > cap}

    def _grant(self, room: dict[Hashable, int], job: Job, wanted: int) -> int:
        sides = [side for side in (self.group_of[job], job.request.owner) if side in room]
        count = min([wanted, *(room[side] for side in sides)])
        for side in sides:
            room[side] -= count
        return count
