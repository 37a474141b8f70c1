"""What a model needs beside its weights: tokenizer, chat template, end tokens and sampling defaults."""

import shutil
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError, RequestError
from papagan.files import read_json, read_text, write_json
from papagan.sampling import Sampling
from papagan.text.templates import ChatTemplate, JinjaTemplate, PapaganTemplate, template_from_source
from papagan.tokenizer import Tokenizer, load_tokenizer

TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "tokenizer_config.json", "special_tokens_map.json")
ASSET_FILES = (*TOKENIZER_FILES, "chat_template.jinja", "generation_config.json")
PAPAGAN_SAMPLING = Sampling(temperature=0.7, top_k=40)
# The fields of `Sampling` that a model may give a default for.
DEFAULT_FIELDS = tuple(f.name for f in fields(Sampling) if f.name not in ("seed", "logit_bias"))


@dataclass(frozen=True)
class Assets:
    tokenizer: Tokenizer
    template: ChatTemplate | None = None
    defaults: Sampling = field(default_factory=Sampling)
    more_end_ids: frozenset[int] = frozenset()

    @property
    def end_ids(self) -> frozenset[int]:
        """The tokens that end an answer."""
        eos = self.tokenizer.eos_id
        return self.more_end_ids if eos is None else self.more_end_ids | {eos}


def read_assets(path: Path, chat_template: str | None = None) -> Assets:
    """From a model folder, a tokenizer folder or a GGUF. `chat_template` is a Jinja file, or `papagan` for ours."""
    if path.is_dir():
        tokenizer = load_tokenizer(path)
        source = _template_source(path)
        generation = _optional_json(path / "generation_config.json")
        ends = generation.get("eos_token_id", _optional_json(path / "config.json").get("eos_token_id"))
        end_ids = frozenset([ends] if isinstance(ends, int) else ends or [])
    else:
        from papagan.formats.gguf.read_vocabulary import read_gguf_vocabulary

        tokenizer, source, generation, end_ids = read_gguf_vocabulary(path)
    template: ChatTemplate | None = None
    if chat_template == "papagan":
        template = PapaganTemplate(tokenizer)
    elif chat_template is not None:
        template = JinjaTemplate(read_text(Path(chat_template)), tokenizer, end_ids)
    elif source:
        template = template_from_source(source, tokenizer, end_ids)
    base = PAPAGAN_SAMPLING if isinstance(template, PapaganTemplate) else Sampling()
    try:
        defaults = base.but(**{name: generation.get(name) for name in DEFAULT_FIELDS})
    except (RequestError, TypeError) as error:
        raise PapaganError(f"The sampling defaults of {path} are not usable: {error}") from None
    return Assets(tokenizer, template, defaults, end_ids)


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _template_source(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").exists():
        return read_text(path)
    source = _optional_json(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(source, list):
        return next((named["template"] for named in source if named["name"] == "default"), None)
    return source


def write_assets(folder: Path, assets: Assets) -> None:
    tokenizer = assets.tokenizer
    if tokenizer.folder is None:
        raise PapaganError("A GGUF's vocabulary cannot be written to a model folder. Start from the model's folder.")
    for name in TOKENIZER_FILES:
        if (tokenizer.folder / name).exists():
            shutil.copyfile(tokenizer.folder / name, folder / name)
    # The template lives in one file, so that a stale copy cannot disagree with it.
    if (settings := _optional_json(folder / "tokenizer_config.json")).pop("chat_template", None) is not None:
        write_json(folder / "tokenizer_config.json", settings)
    if assets.template is not None:
        (folder / "chat_template.jinja").write_text(assets.template.source, encoding="utf-8")
    plain = Sampling()
    # transformers takes an absent top_k as 50, so "off" is written too.
    generation = {"do_sample": True, "temperature": assets.defaults.temperature, "top_k": 0} | {
        name: value for name in DEFAULT_FIELDS if (value := getattr(assets.defaults, name)) != getattr(plain, name)
    }
    generation |= {"do_sample": assets.defaults.temperature > 0}
    generation |= {"bos_token_id": tokenizer.bos_id, "eos_token_id": sorted(assets.end_ids)}
    write_json(folder / "generation_config.json", generation)
