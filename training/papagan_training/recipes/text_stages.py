"""From raw text to token shards."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan_training.common.readers import read_documents
from papagan_training.common.sources import check_weights
from papagan_training.corpus.language import load_language
from papagan_training.corpus.settings import PLACEMENT
from papagan_training.recipes.stage import Stage, chosen
from papagan_training.shards.manifest import read_manifest
from papagan_training.shards.pack import pack
from papagan_training.tokenizer.train import train_tokenizer

_FILES_TRIED = 50  # of a corpus of thousands, before it is read in earnest


class FromText(Stage):
    @property
    def wanted(self) -> bool:
        return self.recipe.pretrains


class Clean(FromText):
    name = place = "clean"
    products = ("kept/*", "report.*")
    read_later = ("kept/*",)
    resumes = True

    def settings(self) -> dict[str, Any]:
        if not self.recipe.text:
            options = "--chat or --text" if self.recipe.base else "--text"
            raise PapaganError(f"The recipe {self.recipe.name} needs something to learn from. Name it with {options}.")
        own = self.recipe.clean
        return chosen(own, {"inputs", *PLACEMENT}) | {
            "text": self.mark(self.inputs(self.recipe.text)),
            "decontaminate": self.mark(self.inputs(own.decontaminate)),
            "the language's rules": self.mark_file(own.lang) if Path(own.lang).expanduser().is_file() else None,
        }

    def check(self) -> None:
        own = self.recipe.clean
        load_language(own.lang)
        for each in self.inputs(self.recipe.text)[:_FILES_TRIED]:
            next(
                read_documents([each], text_field=own.text_field, encoding=own.encoding, on_broken=lambda _: None), None
            )

    def run(self) -> dict[str, Any]:
        from papagan_training.corpus.run import clean_corpus

        text, out = self.recipe.text, self.space.path.resolve()
        # `clean` knows only its own part of --out, and would read the rest where an input folder holds it.
        if any(glob.has_magic(each) or out.is_relative_to(Path(each).expanduser().resolve()) for each in text):
            text = [str(each) for each in self.inputs(text)]
        figures = clean_corpus(self.recipe.clean.model_copy(update={"inputs": text}), self.path)
        if not figures["kept"]["documents"]:
            raise PapaganError(f"Cleaning kept none of the text. {self.path / 'report.html'} says why.")
        sources = {name: source["kept"] for name, source in figures["sources"].items()}
        return {key: figures[key] for key in ("input", "kept", "funnel")} | {"sources": sources}


class Tokenizer(Stage):
    name = place = "tokenizer"
    read_later = ("tokenizer*",)
    follows = ("clean",)

    @property
    def wanted(self) -> bool:
        return self.recipe.pretrain.init is None  # a model to go on from brings its own

    def settings(self) -> dict[str, Any]:
        return chosen(self.recipe.tokenizer, {"inputs"})

    def check(self) -> None:
        check_weights(self.recipe.tokenizer.weights)

    def run(self) -> dict[str, Any]:
        settings = self.recipe.tokenizer.model_copy(update={"inputs": [str(self.space.path / Clean.place)]})
        return {"vocab_size": train_tokenizer(settings, self.path)["vocab_size"]}


class Pack(FromText):
    name, place = "pack", "shards"

    @property
    def follows(self) -> Sequence[str]:
        return ("clean",) if self.recipe.pretrain.init else ("clean", "tokenizer")

    def settings(self) -> dict[str, Any]:
        own = chosen(self.recipe.pack, {"inputs", "tokenizer"})
        return own | {"tokenizer": self.mark_file(self.recipe.pretrain.init)}

    def check(self) -> None:
        check_weights(self.recipe.pack.weights)

    def run(self) -> dict[str, Any]:
        tokenizer = self.recipe.pretrain.init or str(self.space.path / Tokenizer.place)
        given = {"inputs": [str(self.space.path / Clean.place)], "tokenizer": tokenizer}
        manifest = pack(self.recipe.pack.model_copy(update=given), self.path)
        sources = {name: source.train.tokens for name, source in manifest.sources.items()}
        return {"vocab_size": manifest.vocab_size, "tokens": sum(sources.values()), "sources": sources}

    def gives(self) -> str:
        return read_manifest(self.path).fingerprint
