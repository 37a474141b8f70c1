"""A model card that says only what the model's files, its runs and its scores say."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData

from papagan.errors import PapaganError
from papagan.files import read_json
from papagan.formats.assets import read_assets
from papagan.formats.folder.config import read_config
from papagan.model.config import parameter_count
from papagan.text.templates import PapaganTemplate
from papagan_training.common.checkpoints import CHECKPOINT_FILE, RUN_FILE, check_format, is_checkpoint, is_run

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_MOST_RUNS = 10
_RUN_KINDS = {"pretrain": "Pretraining", "sft": "Tuning on conversations", "dpo": "Tuning on preferences"}


def model_card(
    model: Path,
    repo: str,
    *,
    ggufs: Sequence[Path] = (),
    scores: Sequence[Path] = (),
    license: str | None = None,
    language: Sequence[str] = (),
) -> str:
    """`model` is a model folder or a GGUF. No path of this machine gets into the card."""
    runs = list(_runs(model))
    assets = read_assets(model)
    base = runs[-1]["base"] if runs and _HUB_NAME.fullmatch(runs[-1]["base"] or "") else None
    hub_sets = [
        name.split(",")[0][3:] for run in runs for name in run["data"].get("files", ()) if name.startswith("hf:")
    ]
    header = ModelCardData(
        base_model=base,
        datasets=hub_sets or None,
        language=list(language) or None,
        library_name="transformers" if model.is_dir() else "gguf",
        license=license,
        pipeline_tag="text-generation",
        tags=["papagan"] + ["conversational"] * bool(assets.template) + ["gguf"] * bool(ggufs),
    )
    kind = "A chat model" if assets.template else "A base model, which continues text and does not chat"
    parts = [f"---\n{header.to_yaml()}\n---", f"# {_text(repo.rpartition('/')[2])}", f"{kind}."]
    commands = [f"papagan serve {repo}"] * model.is_dir() + [f"papagan serve {repo}:{path.name}" for path in ggufs]
    parts += ["## Use", "```sh\n" + "\n".join(commands) + "\n```"]
    if isinstance(assets.template, PapaganTemplate):
        parts.append("A prompt is BOS, id 17, the question and id 18. The answer ends with EOS.")
    sampling = assets.defaults
    parts.append(f"Default sampling: temperature {sampling.temperature:g}, top-k {sampling.top_k or 'off'}.")
    limits = ["It states false things as fluently as true ones. Check whatever matters."]
    if model.is_dir():
        config = read_config(model)
        size = parameter_count(config)
        shape = [config.family, size, config.layers, config.width, config.heads, config.vocab_size, config.context]
        names = ["Family", "Parameters", "Layers", "Width", "Heads", "Vocabulary", "Context"]
        parts += ["## Model", _table(names, [shape])]
        limits.append(f"It reads at most {config.context:,} tokens at once.")
        seen = sum(run["result"].get("tokens", 0) for run in runs if run["kind"] == "pretrain")
        if runs and runs[-1]["base"] is None and 0 < seen < 20 * size:
            limits.append(f"It was pretrained on {seen / size:.2g} tokens a parameter; about 20 is usual, or more.")
    parts += ["## Training", *(part for run in reversed(runs) for part in _training(run))]
    if not runs:
        parts.append("No record of its training came with these files.")
    step = runs[0]["result"].get("best_step") if runs else None
    rows = [row for path in scores for row in _scores(path, [model, *ggufs], step)]
    if rows:
        parts += ["## Scores", _table(["Task", "Shots", "Type", "Measure", "Score", "Standard error", "Items"], rows)]
        if any(row[0] == "card" for row in rows):
            parts.append("The `card` questions are model-written, and its scores do not compare with other cards'.")
    else:
        limits.append("No benchmark scores come with it.")
    limits.append("It can repeat the biases, errors and personal details of its training data.")
    return "\n\n".join([*parts, "## Limits", "\n".join(f"- {limit}" for limit in limits)]) + "\n"


def _runs(model: Path) -> Iterator[dict[str, Any]]:
    """The run that made `model`, then the one that made its base, as far as they can be found."""
    for _ in range(_MOST_RUNS):
        model = model.resolve()
        folder = model.parent.parent if is_checkpoint(model) else model.parent
        if not is_run(folder) or not (model.name == "model" or is_checkpoint(model)):
            return
        run = read_json(folder / RUN_FILE)
        check_format(folder, run)
        if is_checkpoint(model):
            saved = read_json(model / CHECKPOINT_FILE)
            result = {"best_step": saved["state"]["step"], "tokens": saved["state"]["tokens"]}
            result["validation_loss"] = saved["validation_loss"]
        else:
            result = read_json(folder / "result.json") if (folder / "result.json").exists() else {}
        local = bool(run["base"]) and (Path(run["base"]).is_absolute() or Path(run["base"]).exists())
        yield run | {"result": result, "base": "a local model" if local else run["base"]}
        if not local:
            return
        model = Path(run["base"])


def _training(run: dict[str, Any]) -> Iterator[str]:
    settings, data, result = run["settings"], run["data"], run["result"]
    used = run.get("identity", {})  # the settings after defaults were worked out
    yield f"### {_RUN_KINDS[run['kind']]}"
    facts = {"Started from": run["base"] or "random weights"}
    if run["kind"] != "pretrain":
        lora = settings["lora"]
        method = f"LoRA of rank {lora['rank']} on {', '.join(used.get('lora.targets') or lora['targets'] or ())}"
        facts |= {
            "Method": "all weights" if settings.get("full") else method,
            "Conversations a step": used.get("batch_size"),
            "DPO's beta": settings.get("beta"),
        }
    facts |= {
        "Optimiser": settings["optimizer"]["name"],
        "Peak learning rate": used.get("optimizer.lr"),
        "Schedule": settings["schedule"]["name"],
        "Tokens a step": used.get("batch_tokens"),
        "Epochs planned": data.get("epochs", settings["epochs"]),
        "Steps run": result.get("steps"),
        "Tokens seen": result.get("tokens"),
        "Weights from step": result.get("best_step"),
        "Validation loss": result.get("validation_loss"),
        "Validation bits per character": result.get("bits_per_character"),
        "Stopped early": result.get("stopped"),
    }
    yield _table(["Setting", "Value"], [[name, value] for name, value in facts.items() if value is not None])
    sources = data.get("sources")
    if sources:
        rows = [[name, each["tokens"], each["weight"]] for name, each in sources.items()]
        yield _table(["Source", "Tokens", "Weight"], rows)
    files = data.get("files")
    if files:
        rows = [[name if name.startswith("hf:") else Path(name).name, each["rows"]] for name, each in files.items()]
        yield _table(["Data", "Rows"], rows)


def _scores(path: Path, uploaded: Sequence[Path], step: int | None) -> list[list[Any]]:
    """The rows of a report that are about the uploaded files, the first of which is the model."""
    path = path / "results.json" if path.is_dir() else path
    results = read_json(path).get("results") or []
    places = [each.resolve() for each in uploaded]

    def is_ours(result: dict[str, Any]) -> bool:
        scored = Path(result["run"] or result["model"]).expanduser().resolve()
        if result["run"]:
            return result["step"] == step and scored in places[0].parents
        # A name that leads nowhere from here cannot be checked, so it must be the only one.
        return scored in places if scored.exists() else all(each["model"] == result["model"] for each in results)

    try:
        rows = [
            [
                each["task"],
                each["shots"],
                each["engine"]["dtype"],
                name,
                *(metric[k] for k in ("value", "stderr", "items")),
            ]
            for each in filter(is_ours, results)
            for name, metric in each["metrics"].items()
        ]
    except (KeyError, TypeError):
        raise PapaganError(f"{path} is not a report of `papagan eval`.") from None
    if not rows:
        raise PapaganError(f"{path} holds no scores of {uploaded[0]}. Make them with `papagan eval`.")
    return rows


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [list(header), ["---"] * len(header), *([_cell(value) for value in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else _text(value)


def _text(value: str) -> str:
    """Names from users' data stay text in Markdown."""
    return re.sub(r"[\\`*\[\]<>|&]", r"\\\g<0>", " ".join(value.split()))
