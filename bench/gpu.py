"""Every GPU check, then every GPU benchmark. A failed check stops it: the speed of a wrong kernel means nothing.

python bench/gpu.py [--device cuda] [--preset papagan-1.3b]
"""

import argparse
import subprocess
import sys
from pathlib import Path

import torch
from random_model import random_model

import papagan
from papagan.checkpoint.folder import load_model
from papagan.devices import pick_device
from papagan.engine.request import Request
from papagan.errors import PapaganError
from papagan.model.config import PRESETS
from papagan.sampling import Sampling

HERE = Path(__file__).parent
TOLERANCE = 0.1  # in log-probability, on average; a wrong kernel misses by ten times as much


@torch.inference_mode()
def check_full_size(folder: Path, device: str) -> None:
    """The served model against the plain one in float32: one sequence, then a batch with prompts of every size."""
    generator = torch.Generator().manual_seed(0)
    prompts = [torch.randint(300, 30_000, (size,), generator=generator).tolist() for size in (128, 1, 5, 40, 300)]
    requests = [Request(ids, Sampling(seed=0), 16, ignore_eos=True, logprobs=0) for ids in prompts]
    with papagan.load(folder, device=device, gpu_memory=0.5) as served:
        print(served.info)
        if "because" in served.info.kernels:
            sys.exit("The kernels failed their check at start-up.")
        results = served.run(requests[:1]) + served.run(requests[1:])
    reference = load_model(folder, torch.float32).to(device)
    for ids, result in zip(prompts, results, strict=True):
        hidden = reference(torch.tensor([ids + result.tokens], device=device))[0, len(ids) - 1 : -1]
        expected = reference.logits(hidden).log_softmax(-1).cpu()[range(len(hidden)), result.tokens]
        error = (expected - torch.tensor([score.logprob for score in result.scores])).abs().mean()
        print(f"A prompt of {len(ids)}: log-probabilities differ from float32 by {error:.4f}")
        if not error < TOLERANCE:
            sys.exit("That is too much.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--preset", choices=PRESETS, default="papagan-1.3b")
    parser.add_argument("--models", type=Path, default=HERE / "models")
    parser.add_argument("--check-only", action="store_true", help="only the full-size check")
    options = parser.parse_args()
    if options.check_only:
        return check_full_size(random_model(options.models, options.preset), options.device)
    try:
        pick_device(options.device)
    except PapaganError as error:
        sys.exit(f"Error: {error}")
    common = ["--device", options.device, "--preset", options.preset, "--models", options.models]
    # Each in a process of its own, so that none holds the card's memory. The check also fills Triton's cache.
    for step in (
        ["-m", "pytest", "-q", HERE.parent / "tests/core/test_kernels.py"],
        [__file__, "--check-only", *common],
        [HERE / "serving.py", "torch", "turn", "--words", 128, "--tokens", 128, *common],
        [HERE / "train.py", "--gpu"],
    ):
        if code := subprocess.call([sys.executable, *map(str, step)]):
            sys.exit(code)


if __name__ == "__main__":
    main()
