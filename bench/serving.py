"""The serving benchmarks of docs/performance.md. Each case prints its tables and writes them to OUT/CASE.md.

python bench/serving.py [llama small torch gguf drafts turn overhead accuracy] [--runs 3]
"""

import argparse
from functools import partial
from pathlib import Path

import accuracy
import overhead
import servers
import shortcuts
import torch
from against_python import against_llama_cpp_python, against_transformers
from load import memory_bandwidth
from random_model import random_model

from papagan.checkpoint.locate import locate
from papagan.files import write_aside
from papagan.model.config import PRESETS

SMALL, MEDIUM = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M"))


def against_llama_server(options: argparse.Namespace) -> str:
    from against_llama_server import run  # matplotlib, which the other cases do without

    return run(options)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="default: all")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--clients", type=int, nargs="+")
    parser.add_argument("--words", type=int, default=16, help="of each prompt; a word is one token")
    parser.add_argument("--tokens", type=int, default=32, help="of each answer")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--preset", choices=PRESETS, default="papagan-1.3b", help="the shape of the random weights")
    parser.add_argument("--text", type=Path, nargs="+", help="for accuracy: UTF-8 files")
    parser.add_argument("--windows", type=int, default=4, help="for accuracy: of 512 tokens, from each text")
    parser.add_argument("--models", type=Path, default=Path("bench/models"), help="where random weights are kept")
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    options = parser.parse_args()
    large = partial(random_model, options.models, options.preset)
    cases = {
        "llama": lambda: against_llama_server(options),
        "small": lambda: against_transformers("SmolLM2-135M", locate(SMALL), [1], options),
        "torch": lambda: against_transformers("1.3B", large(), [1, 8 if options.device == "cpu" else 64], options),
        "gguf": lambda: against_llama_cpp_python(large("Q4_K_M"), options),
        "drafts": lambda: shortcuts.drafts(MEDIUM, options),
        "turn": lambda: shortcuts.second_turn(large(), options),
        "overhead": lambda: overhead.run(large(), options.runs),
        "accuracy": lambda: accuracy.run(MEDIUM, options),
    }
    if unknown := set(options.cases) - set(cases):
        parser.error(f"no case {', '.join(unknown)}: choose from {', '.join(cases)}")
    torch.set_num_threads(servers.THREADS)
    options.bandwidth = memory_bandwidth(options.device)
    processor = torch.cpu.get_capabilities()["cpu_name"] if options.device == "cpu" else torch.cuda.get_device_name()
    machine = f"{processor}, {servers.THREADS} threads, reads {options.bandwidth / 1e9:.1f} GB/s."
    machine += f" Median (range) of {options.runs} runs."
    options.out.mkdir(parents=True, exist_ok=True)
    for case in options.cases or cases:
        report = f"## {case}\n\n{machine}\n\n{cases[case]()}\n"
        print(report, flush=True)
        with write_aside(options.out / f"{case}.md") as path:
            path.write_text(report, encoding="utf-8")


if __name__ == "__main__":
    main()
