"""Tiny random encoders, saved by transformers, with the files of sentence-transformers written by hand."""

import json

import torch
import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from tests.tiny import sentences

MAX_TOKENS = 64
WIDTH = 64


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")


def _write_tokenizer(folder, family):
    if family == "bert":
        tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
        letters = sorted(set("".join(sentences(200))) - {" "})
        pieces = [*special, *letters, *(f"##{letter}" for letter in letters), *["bugün", "hava", "çok", "güzel"]]
        tokenizer.model = models.WordPiece({piece: token for token, piece in enumerate(pieces)}, unk_token="[UNK]")
        tokenizer.add_special_tokens(special)
        tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        settings = {"tokenizer_class": "BertTokenizer", "do_lower_case": False}
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        special = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        trainer = trainers.UnigramTrainer(
            vocab_size=200, special_tokens=special, unk_token="<unk>", show_progress=False
        )
        tokenizer.train_from_iterator(sentences(200), trainer)
        tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
        settings = {"tokenizer_class": "XLMRobertaTokenizer"}
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(folder / "tokenizer_config.json", settings | {"model_max_length": MAX_TOKENS})


def _write_model(folder, kind, family):
    torch.manual_seed(0)
    sizes = {"vocab_size": 200, "hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"intermediate_size": 96, "max_position_embeddings": MAX_TOKENS + 2, "num_labels": 1}
    model = kind.from_config(transformers.AutoConfig.for_model(family, type_vocab_size=1 + (family == "bert"), **sizes))
    for name, weight in model.requires_grad_(False).named_parameters():
        weight.normal_(1.0 if "LayerNorm.weight" in name else 0.0, 0.1)
    model.save_pretrained(folder)
    _write_tokenizer(folder, family)
    return folder


def write_embedder(folder, family="bert"):
    """Mean pooling, and the prompts `query` and `document`."""
    _write_model(folder, transformers.AutoModel, family)
    modules = [("Transformer", ""), ("Pooling", "1_Pooling")]
    write_json(
        folder / "modules.json",
        [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (kind, path) in enumerate(modules)
        ],
    )
    write_json(
        folder / "1_Pooling" / "config.json", {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True}
    )
    write_json(folder / "config_sentence_transformers.json", {"prompts": {"query": "soru ", "document": ""}})
    return folder


def write_reranker(folder, family="bert"):
    return _write_model(folder, transformers.AutoModelForSequenceClassification, family)
