"""Runs one training again and again, killing it outright at a later point each time. Children are forked, not started.

The points are the calls that change the disk, so kills land between steps, inside saves, pruning and the export.
"""

import itertools
import os
import signal
import sys
from pathlib import Path

from papagan_training.train import loop
from papagan_training.train.pretrain import pretrain
from tests.train.common import small

SETTINGS = small(steps=4, validation={"every": 2}, checkpoints={"keep": 1})


def die_at(count):
    left = itertools.count(count - 1, -1)

    def watch(event, _):
        if event in ("os.rename", "shutil.copyfile", "shutil.rmtree") and next(left) == 0:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(watch)


def main(shards, folder):
    loop.plot_curves = lambda run: None
    pretrain(shards, folder / "whole", SETTINGS)  # also does, once for all children, what torch sets up on first use
    run, count, reached = folder / "killed", 0, None
    while True:
        newest = max(run.glob("checkpoints/step-*"), default=None)
        count, reached = count + 2 if newest == reached else 1, newest
        child = os.fork()
        if child == 0:
            die_at(count)
            pretrain(shards, run, SETTINGS)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(status, *sorted(path.name for path in [*run.glob("*"), *run.glob("checkpoints/*")]), flush=True)
        if status != -signal.SIGKILL:
            sys.exit(status)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
