"""From trained weights to scores, sample answers, the exports and their card."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from papagan.errors import PapaganError
from papagan.files import write_aside, write_json
from papagan_training.common.readers import ROW_FORMATS
from papagan_training.common.readers.streams import file_format
from papagan_training.convert.settings import ConvertSettings
from papagan_training.evaluate.settings import EvalSettings
from papagan_training.evaluate.store import REPORT
from papagan_training.recipes.stage import Stage, chosen

SAMPLE_TOKENS = 200


class _AfterTraining(Stage):
    @property
    def follows(self) -> Sequence[str]:
        return (self.recipe.final,)

    @property
    def model(self) -> Path:
        return self.space.path / self.recipe.final / "model"


class Evaluate(Stage):
    name = place = "eval"
    products = (REPORT,)
    resumes = True

    @property
    def wanted(self) -> bool:
        return self.recipe.eval is not None

    @property
    def own(self) -> EvalSettings:
        assert self.recipe.eval is not None
        return self.recipe.eval

    @property
    def follows(self) -> Sequence[str]:
        trained = {"pretrain": self.recipe.pretrains, "sft": bool(self.recipe.chat)}
        return [name for name in dict.fromkeys(self.own.models) if trained[name]]

    def settings(self) -> dict[str, Any]:
        roots = [Path(root).expanduser() for root in self.own.data]
        tables = [
            path for root in roots for path in sorted([root, *root.rglob("*")]) if file_format(path) in ROW_FORMATS
        ]
        return chosen(self.own, {"models", "device", "threads"}) | {
            "data": self.mark(path for path in tables if path.is_file()),
            "text": self.mark(self.inputs(self.own.text)),
            "chat_template": self.mark_file(self.own.chat_template),
        }

    def check(self) -> None:
        from papagan_training.evaluate.tasks import build_tasks

        build_tasks(self.own.model_copy(update={"limit": 1}), self.space.path)

    def run(self) -> dict[str, Any]:
        from papagan_training.evaluate.run import evaluate

        stages = {str(self.space.path / name / "model"): name for name in self.follows}
        report = evaluate(self.own.model_copy(update={"models": list(stages)}), self.path)
        return {"results": [result | {"model": stages[result["model"]]} for result in report["results"]]}


class Samples(_AfterTraining):
    name, place = "samples", "samples.json"

    @property
    def wanted(self) -> bool:
        return bool(self.recipe.samples)

    def settings(self) -> dict[str, Any]:
        return {"samples": self.recipe.samples}

    def run(self) -> dict[str, Any]:
        """The first draw for each prompt, with the model's default sampling."""
        from papagan.api import load

        prompts, own = self.recipe.samples, self.recipe.pretrain
        with load(self.model, device=own.device, threads=own.threads) as model:
            chat = model.assets.template is not None
            encode = model.chat_prompt if chat else model.text_prompt
            settings = {"max_tokens": SAMPLE_TOKENS, "continues": not chat, "seed": own.seed}
            results = model.run([model.request(encode(text), choice=n, **settings) for n, text in enumerate(prompts)])
        samples = [
            {"prompt": prompt, "text": result.text, "finish": result.finish}
            for prompt, result in zip(prompts, results, strict=True)
        ]
        write_json(self.path, {"chat": chat, "samples": samples})
        return {"chat": chat, "samples": samples}


class Export(_AfterTraining):
    name, place = "export", "model"
    precious = editable = True

    def settings(self) -> dict[str, Any]:
        own = self.recipe.export.model
        return chosen(own) | {"chat_template": self.mark_file(own.chat_template)}

    def check(self) -> None:
        if self.recipe.export.model.quantize:
            raise PapaganError(
                "export.model is the model folder, which has a dtype. Name a GGUF's type in export.gguf."
            )

    def run(self) -> dict[str, Any]:
        return _convert(self.model, self.path, self.recipe.export.model)


class Gguf(Stage):
    name = place = "gguf"
    follows = ("export",)

    @property
    def wanted(self) -> bool:
        return bool(self.recipe.export.gguf)

    @property
    def kinds(self) -> list[str]:
        from papagan.formats.gguf.writer import parse_kind

        return list(dict.fromkeys(map(parse_kind, self.recipe.export.gguf)))

    def settings(self) -> dict[str, Any]:
        return {"name": self.recipe.name, "types": [kind.upper() for kind in self.recipe.export.gguf]}

    def run(self) -> dict[str, Any]:
        model, names = self.space.path / Export.place, {kind: f"{self.recipe.name}.{kind}.gguf" for kind in self.kinds}
        with write_aside(self.path) as draft:
            draft.mkdir()
            return {name: _convert(model, draft / name, ConvertSettings(quantize=kind)) for kind, name in names.items()}


def _convert(model: Path, out: Path, settings: ConvertSettings) -> dict[str, Any]:
    from papagan_training.convert.export import convert

    report = asdict(convert(model, out, settings))
    return {key: report[key] for key in ("kind", "bytes", "perplexity", "warnings")}


class Card(_AfterTraining):
    name, place = "card", f"{Export.place}/README.md"
    editable = True

    @property
    def scored(self) -> bool:
        return self.recipe.eval is not None and self.recipe.final in self.recipe.eval.models

    @property
    def follows(self) -> Sequence[str]:
        return [self.recipe.final, "export", *["eval"] * self.scored]

    def settings(self) -> dict[str, Any]:
        return chosen(self.recipe.card) | {"name": self.recipe.name}

    def run(self) -> dict[str, Any]:
        from papagan_training.convert.card import model_card

        own, name, final = self.recipe.card, self.recipe.name, self.recipe.final
        scores = self.space.state.stages["eval"].result["results"] if self.scored else []
        with write_aside(self.path) as draft:
            # Only the exported model's scores, by a name that holds wherever the folder has been moved.
            report = draft.with_name(REPORT)
            write_json(report, {"results": [row for row in scores if row["model"] == final]})
            text = model_card(
                self.model, name, scores=[report] * self.scored, license=own.license, language=own.language
            )
            text = text.replace(f"papagan serve {name}\n", "papagan serve THIS_FOLDER\n", 1)
            if own.about:
                text = text.replace("\n\n## Use", f"\n\n{own.about.strip()}\n\n## Use", 1)
            if own.sources:
                rows = "".join(f"- {each.name}: {each.origin} ({each.license})\n" for each in own.sources)
                text += f"\n## Sources\n\n{rows}"
            draft.write_text(text, encoding="utf-8")
        return {}
