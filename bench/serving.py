"""The serving benchmarks of docs/performance.md. Each case prints its tables and writes them to OUT/CASE.md.

python bench/serving.py [llama start small openvino interfaces drafts adapters turn overhead accuracy] [--runs 3]
"""

import argparse
import os
from functools import partial
from pathlib import Path

import accuracy
import against_llama_server
import against_openvino
import interfaces
import overhead
import servers
import shortcuts
import torch
from load import Load, make_ids, memory_bandwidth
from random_model import gguf_of, random_model

from papagan.checkpoint.locate import locate
from papagan.files import write_aside
from papagan.model.config import PRESETS

SMALL, MEDIUM, LARGE = (f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B"))
LOADS = "1x12+48 8x24+40 24x20+24 1x700+1 4x450+48 1x1800+1"


def small_files(options: argparse.Namespace) -> dict[str, Path]:
    models = {"SmolLM2-135M": (SMALL, "Q8_0"), "mini": ("mini", "F16")}
    return {
        f"{name} {kind}": gguf_of(locate(model), options.models / f"{model.rpartition('/')[2]}.{kind}.gguf", kind)
        for name, (model, kind) in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", help="default: all, with openvino only if OPENVINO_PYTHON is set")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--loads", type=Load.parse, nargs="+", help=f"clients x prompt + answer; default: {LOADS}")
    parser.add_argument("--kinds", nargs="+", default=["Q4_K_M", "Q4_0", "Q8_0"], help="GGUF types")
    parser.add_argument("--preset", choices=PRESETS, default="papagan-1.3b", help="the shape of the random weights")
    parser.add_argument("--text", type=Path, nargs="+", help="for accuracy: UTF-8 files")
    parser.add_argument("--windows", type=int, default=4, help="for accuracy: of 512 tokens, from each text")
    parser.add_argument("--models", type=Path, default=Path("bench/models"), help="where the models are kept")
    parser.add_argument("--out", type=Path, default=Path("bench/results"))
    options = parser.parse_args()
    small = argparse.Namespace(**vars(options))
    small.loads = options.loads or [Load(1, 16, 128), Load(8, 24, 64), Load(1, 500, 1)]
    options.loads = options.loads or [Load.parse(each) for each in LOADS.split()]
    large = partial(random_model, options.models, options.preset)
    cases = {
        "llama": lambda: against_llama_server.run({kind: large(kind) for kind in options.kinds}, options),
        "start": lambda: against_llama_server.starts(large("Q4_K_M"), options),
        "small": lambda: against_llama_server.run(small_files(options), small, make_ids),
        "openvino": lambda: against_openvino.run(large("Q4_K_M"), options),
        "interfaces": lambda: interfaces.run(large("Q4_K_M"), options),
        "drafts": lambda: shortcuts.drafts(LARGE, options),
        "adapters": lambda: shortcuts.adapters(MEDIUM, options),
        "turn": lambda: shortcuts.second_turn(large("Q4_K_M"), options),
        "overhead": lambda: overhead.run(large(), options.runs),
        "accuracy": lambda: accuracy.run([MEDIUM, "EleutherAI/pythia-160m"], options),
    }
    unknown = set(options.cases) - set(cases)
    if unknown:
        parser.error(f"no case {', '.join(unknown)}: choose from {', '.join(cases)}")
    torch.set_num_threads(servers.THREADS)
    options.out.mkdir(parents=True, exist_ok=True)
    for case in options.cases or [case for case in cases if case != "openvino" or "OPENVINO_PYTHON" in os.environ]:
        machine = f"{torch.cpu.get_capabilities()['cpu_name']}, {servers.THREADS} threads, "
        machine += f"reads {memory_bandwidth() / 1e9:.1f} GB/s. Median (range) of {options.runs} runs."
        report = f"## {case}\n\n{machine}\n\n{cases[case]()}\n"
        print(report, flush=True)
        with write_aside(options.out / f"{case}.md") as path:
            path.write_text(report, encoding="utf-8")


if __name__ == "__main__":
    main()
