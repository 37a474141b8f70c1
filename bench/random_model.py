"""Random weights in a preset's shape, as a model folder and as GGUFs. Speed does not depend on the values.

python bench/random_model.py OUT [--preset papagan-1.3b] [--gguf Q4_K_M Q8_0]
"""

import argparse
import itertools
import string
import tempfile
from pathlib import Path

import torch
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec

from papagan.formats.assets import PAPAGAN_SAMPLING, Assets
from papagan.formats.folder.writer import save_model
from papagan.model.config import PRESETS, PapaganConfig
from papagan.model.transformer import Papagan
from papagan.text.templates import PapaganTemplate
from papagan.tokenizer import load_tokenizer
from papagan.tokenizer.export import write_json_tokenizer


def write_tokenizer(folder: Path, size: int) -> None:
    """Papağan's layout over made-up words, so that every token streams as visible text."""
    model, kind = ModelProto(), ModelProto.SentencePiece
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = TrainerSpec.BPE, True
    model.normalizer_spec.add_dummy_prefix = model.normalizer_spec.remove_extra_whitespaces = False
    model.pieces.add(piece="<unk>", type=kind.UNKNOWN)
    for piece in ["<s>", "</s>", *(f"<|reserved{n}|>" for n in range(3, 17)), "<|user|>", "<|assistant|>"]:
        model.pieces.add(piece=piece, type=kind.CONTROL)
    for byte in range(256):
        model.pieces.add(piece=f"<0x{byte:02X}>", type=kind.BYTE)
    words = ("▁" + "".join(word) for n in range(5) for word in itertools.product(string.ascii_lowercase, repeat=n))
    for piece in itertools.islice(itertools.chain(string.ascii_lowercase, words), size - len(model.pieces)):
        model.pieces.add(piece=piece, score=-len(model.pieces))
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    write_json_tokenizer(folder)


def write_random_model(folder: Path, config: PapaganConfig) -> None:
    torch.manual_seed(0)
    noise = (0.02 * torch.randn(2**22)).bfloat16()  # drawing a billion numbers would take longer than the benchmark

    def fill(name: str, like: torch.Tensor) -> torch.Tensor:
        if like.ndim == 1:
            return torch.full(like.shape, float(name.endswith("norm.weight")), dtype=noise.dtype)
        starts = torch.randint(len(noise) - like.shape[1], (len(like),))
        return noise.unfold(0, like.shape[1], 1).index_select(0, starts)

    with tempfile.TemporaryDirectory() as scratch:
        write_tokenizer(Path(scratch), config.vocab_size)
        tokenizer = load_tokenizer(Path(scratch))
        weights = {name: fill(name, like) for name, like in Papagan.skeleton(config).state_dict().items()}
        save_model(folder, config, weights, Assets(tokenizer, PapaganTemplate(tokenizer), PAPAGAN_SAMPLING))


def random_model(out: Path, preset: str = "papagan-1.3b", kind: str | None = None) -> Path:
    """The folder, or its GGUF of this kind. What is already in `out` is used again."""
    folder = out / f"random-{preset}"
    if not folder.exists():
        write_random_model(folder, PRESETS[preset])
    return folder if kind is None else gguf_of(folder, out / f"random-{preset}.{kind}.gguf", kind)


def gguf_of(folder: Path, path: Path, kind: str) -> Path:
    from papagan.formats.gguf.writer import write_gguf

    if not path.exists():
        write_gguf(folder, path, kind)
    return path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--preset", choices=PRESETS, default="papagan-1.3b")
    parser.add_argument("--gguf", nargs="*", default=[], metavar="TYPE")
    arguments = parser.parse_args()
    for each in [None, *arguments.gguf]:
        print(random_model(arguments.out, arguments.preset, each))
