"""What a model needs beside its weights: tokenizer, chat template, end tokens and sampling defaults."""

import re
import shutil
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError, RequestError
from papagan.files import read_json, read_text, write_json
from papagan.sampling import Sampling
from papagan.text.templates import ChatTemplate, PapaganTemplate, template_from_source
from papagan.tokenizer import Tokenizer, load_tokenizer

TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer.model"),
    *("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
ASSET_FILES = (*TOKENIZER_FILES, "chat_template.jinja", "generation_config.json")
NAMED_TEMPLATES = "additional_chat_templates"  # a folder of NAME.jinja
PAPAGAN_SAMPLING = Sampling(temperature=0.7, top_k=40)
# The fields of `Sampling` that a model may give a default for.
DEFAULT_FIELDS = tuple(f.name for f in fields(Sampling) if f.name not in ("seed", "logit_bias"))
_TEMPLATE_NAME = re.compile(r"\w[\w .-]{0,100}")


@dataclass(frozen=True)
class Assets:
    tokenizer: Tokenizer
    template: ChatTemplate | None = None
    defaults: Sampling = field(default_factory=Sampling)
    more_end_ids: frozenset[int] = frozenset()
    generation: dict[str, Any] = field(default_factory=dict)  # generation_config.json as it was read
    named_templates: dict[str, str] = field(default_factory=dict)  # the sources of all but the default one

    @property
    def end_ids(self) -> frozenset[int]:
        """The tokens that end an answer."""
        return self._listed_end_ids | self.template.end_ids if self.template else self._listed_end_ids

    @property
    def _listed_end_ids(self) -> frozenset[int]:
        eos = self.tokenizer.eos_id
        return self.more_end_ids if eos is None else self.more_end_ids | {eos}

    def with_template(self, template: ChatTemplate) -> "Assets":
        """For a model that is tuned on `template`. Its end token is listed, so that other programs stop there too."""
        return replace(self, template=template, more_end_ids=self.more_end_ids | template.end_ids)

    def with_tokenizer(self, tokenizer: Tokenizer) -> "Assets":
        """With a tokenizer that keeps this one's ids."""
        source = self.template.source if self.template else None
        return replace(self, tokenizer=tokenizer)._with_source(source)

    def with_adapter(self, folder: Path) -> "Assets":
        """With the tokenizer, the templates and the generation config in an adapter's folder, each if it is there."""
        assets = self
        if any((folder / name).exists() for name in TOKENIZER_FILES[:2]):
            assets = replace(assets, tokenizer=load_tokenizer(folder))
        source, named = _read_templates(folder)
        if source:
            assets = replace(assets, named_templates=named)
        generation = _optional_json(folder / "generation_config.json")
        if generation:
            ends = _end_ids(generation.get("eos_token_id"), folder) or self.more_end_ids
            assets = replace(assets, generation=generation, more_end_ids=ends)
        assets = assets._with_source(source or (self.template.source if self.template else None))
        return replace(assets, defaults=_defaults(generation, assets.template, folder)) if generation else assets

    def generation_config(self) -> dict[str, Any]:
        """What was read, changed only where the defaults or the end tokens have been changed since."""
        generation = dict(self.generation)
        if generation:
            stored = _defaults(generation, self.template, "the model")
        else:
            # transformers takes an absent top_k as 50, so "off" is written too.
            stored = Sampling()
            generation = {"do_sample": True, "temperature": stored.temperature, "top_k": 0}
            generation["bos_token_id"] = self.tokenizer.bos_id
        changed = [name for name in DEFAULT_FIELDS if getattr(self.defaults, name) != getattr(stored, name)]
        if changed:
            generation |= {name: getattr(self.defaults, name) for name in changed}
            generation["do_sample"] = self.defaults.temperature > 0
        stored_ends = _end_ids(generation.get("eos_token_id"), "the model")
        if not self.generation or self._listed_end_ids - stored_ends - {self.tokenizer.eos_id}:
            generation["eos_token_id"] = sorted(self._listed_end_ids)
        return generation

    def _with_source(self, source: str | None) -> "Assets":
        if not source:
            return self
        template = template_from_source(source, self.tokenizer, self.more_end_ids, self.named_templates.get("tool_use"))
        self.tokenizer.show(template.reply_control_tokens)
        return replace(self, template=template)


def read_assets(path: Path, chat_template: str | None = None) -> Assets:
    """From a model folder, a tokenizer folder or a GGUF. `chat_template` is a Jinja file, or `papagan` for ours."""
    if path.is_dir():
        tokenizer = load_tokenizer(path)
        source, named = _read_templates(path)
        sampling = generation = _optional_json(path / "generation_config.json")
        ends = generation.get("eos_token_id")
        end_ids = _end_ids(_optional_json(path / "config.json").get("eos_token_id") if ends is None else ends, path)
    else:
        from papagan.formats.gguf.read_vocabulary import read_gguf_vocabulary

        tokenizer, source, named, sampling, generation, end_ids = read_gguf_vocabulary(path)
        end_ids |= _end_ids(generation.get("eos_token_id"), path)
    if chat_template is not None:
        source, named = PapaganTemplate.SIGNATURE if chat_template == "papagan" else read_text(Path(chat_template)), {}
    assets = Assets(tokenizer, more_end_ids=end_ids, generation=generation, named_templates=named)._with_source(source)
    return replace(assets, defaults=_defaults(sampling, assets.template, path))


def write_assets(folder: Path, assets: Assets) -> None:
    tokenizer = assets.tokenizer
    if tokenizer.folder is None:
        raise PapaganError("A GGUF's vocabulary cannot be written to a model folder. Start from the model's folder.")
    for name in TOKENIZER_FILES:
        if (tokenizer.folder / name).exists():
            shutil.copyfile(tokenizer.folder / name, folder / name)
    # Each template lives in one file, so that a stale copy cannot disagree with it.
    settings = _optional_json(folder / "tokenizer_config.json")
    if settings.pop("chat_template", None) is not None:
        write_json(folder / "tokenizer_config.json", settings)
    if assets.template is not None:
        (folder / "chat_template.jinja").write_text(assets.template.source, encoding="utf-8")
    for name, source in assets.named_templates.items():
        if not _TEMPLATE_NAME.fullmatch(name):
            raise PapaganError(f"The chat template {name!r:.120} has a name that no file can have.")
        (folder / NAMED_TEMPLATES).mkdir(exist_ok=True)
        (folder / NAMED_TEMPLATES / f"{name}.jinja").write_text(source, encoding="utf-8")
    write_json(folder / "generation_config.json", assets.generation_config())


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _end_ids(listed: Any, origin: Path | str) -> frozenset[int]:
    ids = [] if listed is None else listed if isinstance(listed, list) else [listed]
    if not all(isinstance(token, int) for token in ids):
        raise PapaganError(f"The eos_token_id of {origin} is neither a token id nor a list of them: {listed!r:.100}.")
    return frozenset(token for token in ids if token >= 0)


def _defaults(settings: dict[str, Any], template: ChatTemplate | None, origin: Path | str) -> Sampling:
    given = {name: settings.get(name) for name in DEFAULT_FIELDS}
    top_k = given["top_k"]
    if isinstance(top_k, int | float) and top_k % 1 == 0:
        given["top_k"] = max(0, int(top_k))  # vLLM and llama.cpp write -1 for "off"
    try:
        return (PAPAGAN_SAMPLING if isinstance(template, PapaganTemplate) else Sampling()).but(**given)
    except (RequestError, TypeError) as error:
        raise PapaganError(f"The sampling defaults of {origin} are not usable: {error}") from None


def _read_templates(folder: Path) -> tuple[str | None, dict[str, str]]:
    """The default template's source, and the others by name."""
    stored = _optional_json(folder / "tokenizer_config.json").get("chat_template") or {}
    try:
        if isinstance(stored, list):
            stored = {each["name"]: each["template"] for each in stored}
        sources = {"default": stored} if isinstance(stored, str) else dict(stored)
        if not all(isinstance(text, str) for entry in sources.items() for text in entry):
            raise TypeError
    except (TypeError, KeyError):
        raise PapaganError(f"The chat_template in {folder} is neither text nor a list of named templates.") from None
    sources |= {path.stem: read_text(path) for path in sorted((folder / NAMED_TEMPLATES).glob("*.jinja"))}
    if (folder / "chat_template.jinja").exists():
        sources["default"] = read_text(folder / "chat_template.jinja")
    return sources.pop("default", None), sources
