"""Tiny random models with Papağan's tokenizer layout, made without the training package."""

import io
import random
from dataclasses import replace

import sentencepiece
import torch

from papagan.formats.assets import PAPAGAN_SAMPLING, Assets
from papagan.formats.folder.writer import save_model
from papagan.model.config import PapaganConfig, neox_config
from papagan.model.transformer import Papagan
from papagan.text.templates import PapaganTemplate
from papagan.tokenizer import load_tokenizer

VOCAB = 512
LLAMA = PapaganConfig(vocab_size=VOCAB, layers=2, width=64, heads=4, kv_heads=2, mlp_width=128, context=256)
NEOX = neox_config(vocab_size=VOCAB, layers=2, width=64, heads=4, rotary_fraction=0.5, context=256)
WORDS = (
    "bugün hava çok güzel Ankara İstanbul İzmir başkent nedir neresi Türkiye'nin bir ve bu için ile öğrenci ışık "
    "kitap okul deniz şehir papağan konuşur yazar gelir gider büyük küçük eski yeni soru cevap Merhaba Selam nasılsın "
    "dağ çiçek yağmur güneş akşam sabah ekmek su çay kahve yol ev kapı pencere masa dil tarih bilim 1923 2024"
)


def sentences(count, seed=0):
    rng, words = random.Random(seed), WORDS.split()
    return [" ".join(rng.choices(words, k=rng.randint(4, 12))) + rng.choice(".?!") for _ in range(count)]


def write_tokenizer(folder, **changes):
    """A `tokenizer.model` with the role markers at 17 and 18; `changes` are SentencePiece trainer options."""
    options = {
        "model_type": "bpe",
        "vocab_size": VOCAB,
        "byte_fallback": True,
        "character_coverage": 1.0,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "add_dummy_prefix": False,
        "control_symbols": [f"<|reserved{n}|>" for n in range(3, 17)] + ["<|user|>", "<|assistant|>"],
        "user_defined_symbols": ["<|tel|>"],
    }
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(sentences(600)), model_writer=model, minloglevel=2, num_threads=1, **options | changes
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder


def random_model(config=LLAMA, seed=0):
    """Weights far larger than a fresh model's, so that context changes the output and mistakes show."""
    torch.manual_seed(seed)
    model = Papagan(config).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.normal_(1.0 if "norm.weight" in name else 0.0, 0.2)
    return model


def write_model(folder, tokenizer_folder, config=LLAMA, *, chat=True, seed=0, **changes):
    tokenizer = load_tokenizer(tokenizer_folder)
    assets = Assets(tokenizer, PapaganTemplate(tokenizer), PAPAGAN_SAMPLING) if chat else Assets(tokenizer)
    config = replace(config, **changes)
    save_model(folder, config, random_model(config, seed).state_dict(), assets)
    return folder
