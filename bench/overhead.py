"""What a step costs without the model: the scheduler, the sampler, the pipe, and streaming over HTTP.

Run as a program, this is `papagan` with a back end that hands out the same logits at once.
"""

import sys
from pathlib import Path
from typing import Any

import papagan.backends
from papagan.cli import main
from papagan.engine.pages import PageTable
from papagan.engine.request import EngineInfo

TOKENS = 2000
SAMPLINGS = {"Greedy": {}, "Temperature 0.7, top-k 40": {"temperature": 0.7, "top_k": 40}}


class NoModel:
    def __init__(self, path: Path, options: object, assets: Any) -> None:
        import numpy as np

        from papagan.backends.native.sampler import ArraySampler
        from papagan.engine.backend import Limits

        self.pages, self.limits = PageTable(4, 256, 2048), Limits(4, 256, 0)
        self.info = EngineInfo("none", "cpu", "float32", "none", 0, 0, assets.tokenizer.vocab_size, 2048, 1, 4096)
        self.fork, self.truncate, self.close = self.pages.share, self.pages.truncate, lambda: None
        self._logits = np.random.default_rng(0).standard_normal((1, self.info.vocab_size), np.float32)
        self._sampler = ArraySampler(1, self.info.vocab_size)

    def step(self, spans: object, picks: Any) -> object:
        self.pages.copies.clear()
        return self._sampler.sample(self._logits[: len(picks)], picks)


def run(model: Path, runs: int) -> str:
    import servers
    from load import measure
    from tables import spread, table

    rows = []
    with servers.running(sys.executable, __file__, "serve", model, "--no-web", "--no-log-requests") as server:
        parts = [max(server.process.children(), key=lambda child: child.memory_info().rss), server.process]
        for name, fields in SAMPLINGS.items():
            results = []
            for _ in range(runs):
                before = [sum(part.cpu_times()[:2]) for part in parts]
                pace = measure(server.url, 1, 16, TOKENS, **fields).between_tokens_ms
                used = [sum(part.cpu_times()[:2]) - start for part, start in zip(parts, before, strict=True)]
                results.append([1000 * pace, *(1e6 * seconds / TOKENS for seconds in used)])
            rows.append([name, *(spread(column, digits=0) for column in zip(*results, strict=True))])
    return table(("Microseconds a token", "At the client", "Engine's processor time", "HTTP's processor time"), rows)


if __name__ in ("__main__", "__mp_main__"):  # the second is the engine's process
    papagan.backends.open_backend = NoModel
if __name__ == "__main__":
    main()
