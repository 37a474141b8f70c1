"""A SentencePiece BPE model as a `tokenizer.json` that gives the same ids."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceNormalizer
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from papagan.errors import PapaganError
from papagan.files import read_json, write_aside, write_json
from papagan.tokenizer.settings import read_settings
from papagan.tokenizer.spm import Piece, SentencePieceTokenizer, read_sentencepiece_model

_SPACE = "▁"
_PRIVATE_USE = 0x10F000
_SETTINGS_IN_THE_FILE = ("added_tokens_decoder", "add_eos_token", "add_prefix_space", "auto_map", "legacy")
_PROBES = (
    "İstanbul'da bugün hava çok güzel; ışıklar 19.23’te yandı…",
    "  iki\n\nsatır,\tsekme   ve boşluk ",
    "한국어 🦜🦜 ½ ﬁ aaaaa .....",
)


def write_json_tokenizer(folder: Path, *, control: Collection[int] = ()) -> None:
    """Write `tokenizer.json` and `tokenizer_config.json` beside the `tokenizer.model` in `folder`.

    The ids in `control` become control tokens, which no text encodes to, whatever their type in the model.
    """
    SentencePieceTokenizer.from_folder(folder)  # names what is wrong with a damaged file
    path = folder / "tokenizer.model"
    settings = read_settings(folder)
    model = read_sentencepiece_model(folder, settings)
    if model.trainer_spec.model_type != TrainerSpec.BPE or model.trainer_spec.treat_whitespace_as_suffix:
        raise PapaganError(f"{path} is not a BPE model with spaces before words, the one kind that can be converted.")
    for token in control:
        model.pieces[token].type = Piece.CONTROL
    source = SentencePieceTokenizer(model, settings)
    tokenizer = _convert(model, source)
    _check(path, tokenizer, source)
    tokens = {role.removesuffix("_token"): piece for role, piece in source.special_tokens.items()}
    save_json_tokenizer(folder, tokenizer, tokens, add_bos=source.add_bos and "bos" in tokens)


def save_json_tokenizer(folder: Path, tokenizer: Tokenizer, tokens: dict[str, str], *, add_bos: bool) -> None:
    """`tokens` spells the roles (`bos`, `eos`, `unk`, `pad`)."""
    if add_bos:
        bos = tokens["bos"]
        tokenizer.post_processor = processors.TemplateProcessing(
            single=[bos, "$A"], pair=[bos, "$A", bos, "$B:1"], special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    path = folder / "tokenizer_config.json"
    earlier = read_json(path) if path.exists() else {}
    # The new file holds all that these said.
    kept = {key: value for key, value in earlier.items() if key not in _SETTINGS_IN_THE_FILE}
    settings: dict[str, Any] = kept | {
        # transformers' Llama classes rebuild the pipeline, which changes the ids.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "clean_up_tokenization_spaces": False,
        "model_input_names": ["input_ids", "attention_mask"],
        "add_bos_token": add_bos,
        **{f"{role}_token": piece for role, piece in tokens.items()},
    }
    write_json(path, settings)
    with write_aside(folder / "tokenizer.json") as draft:
        tokenizer.save(str(draft), pretty=False)


def _convert(model: ModelProto, source: SentencePieceTokenizer) -> Tokenizer:
    def of_type(*types: int) -> list[str]:
        return [piece.piece for piece in model.pieces if piece.type in types]

    tokenizer = Tokenizer(
        models.BPE(
            {piece.piece: token for token, piece in enumerate(model.pieces)},
            _merges(model),
            unk_token=of_type(Piece.UNKNOWN)[0],
            fuse_unk=True,
            byte_fallback=model.trainer_spec.byte_fallback,
        )
    )
    whole = of_type(Piece.USER_DEFINED)
    spec = model.normalizer_spec
    if source.prepend_scheme:
        spec.add_dummy_prefix = False
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, source.prepend_scheme, split=False)
    tokenizer.normalizer = _normalizer(model, whole)
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * source.dummy_prefix)
    # Text is normalised stretch by stretch between tokens that are not `normalized`. That suits control tokens, after
    # which a new text begins. A user-defined piece lies inside a text, whose start alone gets the dummy prefix.
    for piece, token in source.control.items():
        strips = {"lstrip": token in source.strips_left, "rstrip": token in source.strips_right}
        tokenizer.add_special_tokens([AddedToken(piece, normalized=False, **strips)])
    inside = bool(spec.add_dummy_prefix or spec.remove_extra_whitespaces or spec.precompiled_charsmap)
    tokenizer.add_tokens([AddedToken(piece, normalized=inside) for piece in whole])
    return tokenizer


def _merges(model: ModelProto) -> list[tuple[str, str]]:
    """SentencePiece joins any two neighbours that spell a piece, best score first and then leftmost first."""
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == Piece.NORMAL}
    return [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(len(piece) - 1, 0, -1)
        if piece[:cut] in scores and piece[cut:] in scores
    ]


def _normalizer(model: ModelProto, whole: list[str]) -> normalizers.Normalizer:
    spec = model.normalizer_spec
    steps: list[normalizers.Normalizer] = []
    if spec.precompiled_charsmap:
        # SentencePiece spares user-defined pieces (a newline, say), so they pass the table as private characters.
        table = SentencePieceNormalizer(model_proto=model.SerializeToString())
        spared = {piece: chr(_PRIVATE_USE + n) for n, piece in enumerate(p for p in whole if table.normalize(p) != p)}
        steps += [normalizers.Replace(piece, spared[piece]) for piece in sorted(spared, key=len, reverse=True)]
        # The library applies the table letter by letter, and so misses long decomposed ones such as Hangul.
        steps += [normalizers.NFC()] if "nfkc" in spec.name else []
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
        steps += [normalizers.Replace(private, piece) for piece, private in spared.items()]
    if spec.remove_extra_whitespaces:
        steps += [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Replace(Regex(r"\A | \z"), "")]
    if spec.add_dummy_prefix:
        steps.append(normalizers.Prepend(_SPACE))
        if whole:
            # The library looks for a piece's normalised spelling, which must not gain the prefix.
            steps.append(normalizers.Replace(Regex(rf"\A{_SPACE}(?=(?:{'|'.join(map(re.escape, whole))})\z)"), ""))
    return normalizers.Sequence([*steps, normalizers.Replace(" ", _SPACE)])


def _check(path: Path, converted: Tokenizer, source: SentencePieceTokenizer) -> None:
    for text in [*_PROBES, *(f"a {piece} b{piece}c" for piece in source.added)]:
        if converted.encode(text).ids != source.encode(text):
            raise PapaganError(f"{path} cannot be written as tokenizer.json: the two would differ on {text!r}.")
