import json
from dataclasses import replace

import torch
import typer
from safetensors.torch import load_file
from typer.testing import CliRunner

from papagan.formats.assets import read_assets
from papagan.formats.folder.writer import save_model
from papagan_training.common.settings import merge
from papagan_training.train.settings import PretrainSettings
from tests import tiny

SMALL = {
    "model": {"layers": 2, "width": 32, "heads": 4, "mlp_width": 64},
    "context": 32,
    "batch_tokens": 256,
    "steps": 6,
    "device": "cpu",
    "precision": "float32",
    "validation": {"every": 3},
    "validation_tokens": 320,
}


def small(**changes):
    return PretrainSettings.model_validate(merge(SMALL, changes))


def rows(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_bytes().splitlines()]


def column(run, key):
    return [row[key] for row in rows(run) if key in row]


def weights(run):
    return load_file(run / "model" / "model.safetensors")


def assert_same_run(run, other, tolerance=0.0):
    for key in ("step", "loss", "gradient_norm", "validation_loss"):
        torch.testing.assert_close(column(run, key), column(other, key), atol=tolerance, rtol=tolerance)
    torch.testing.assert_close(weights(run), weights(other), atol=tolerance, rtol=0)


def write_rows(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return str(path)


def invoke(command, *arguments):
    app = typer.Typer()
    app.command()(command)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def write_chat_model(folder, tokenizer_folder):
    """A random model with the template that the tokenizer's folder holds."""
    config = replace(tiny.LLAMA, context=1024)
    save_model(folder, config, tiny.random_model(config).state_dict(), read_assets(tokenizer_folder))
    return folder
