"""Papağan over HTTP beside OpenVINO GenAI without it, in an environment of its own. docs/performance.md says how.

Run as a script, this file is that other side: it reads a load from each line of input, and prints its seconds.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from pathlib import Path


def run(gguf: Path, options: argparse.Namespace) -> str:
    import servers
    from load import measure, speed
    from tables import COMPARISON, alternate, comparison, table

    command = [os.environ["OPENVINO_PYTHON"], __file__, os.environ["OPENVINO_MODEL"], str(servers.THREADS)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with servers.papagan(gguf) as ours, subprocess.Popen(command, **pipes) as peer:

        def theirs(load) -> float:
            print(*load, file=peer.stdin, flush=True)
            return load.clients * (load.words if load.tokens == 1 else load.tokens) / float(peer.stdout.readline())

        rows = []
        theirs(options.loads[0])  # it compiles on first use
        for load in options.loads:
            sides = [lambda load=load: speed(load, measure(ours.url, *load)), lambda load=load: theirs(load)]
            mine, others = alternate(sides, options.runs)
            rows.append(comparison(f"Q4_K_M, {load}", mine, "OpenVINO GenAI, int4", others))
    return table(COMPARISON, rows)


def serve_loads(folder: str, threads: int) -> None:
    import numpy as np
    import openvino
    import openvino_genai as genai

    scheduler = genai.SchedulerConfig()
    scheduler.cache_size, scheduler.enable_prefix_caching = 2, False
    pipeline = genai.ContinuousBatchingPipeline(folder, scheduler, "CPU", {"INFERENCE_NUM_THREADS": threads})
    for line in sys.stdin:
        clients, words, tokens = map(int, line.split())
        settings = genai.GenerationConfig(max_new_tokens=tokens, ignore_eos=True, do_sample=False)
        prompts = [openvino.Tensor(np.array([random.choices(range(300, 9000), k=words)])) for _ in range(clients)]
        start = time.perf_counter()
        pipeline.generate(prompts, [settings] * clients)
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    serve_loads(sys.argv[1], int(sys.argv[2]))
