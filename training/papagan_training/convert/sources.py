"""Whatever `papagan convert` is given, as a model that can be read a tensor at a time."""

import shutil
from dataclasses import replace
from pathlib import Path

import torch

from papagan.checkpoint.locate import finished_model, is_gguf, locate
from papagan.errors import PapaganError
from papagan.files import write_json
from papagan.formats.assets import Assets, read_assets, write_assets
from papagan.formats.importer.detect import is_foreign
from papagan.formats.importer.overrides import read_overrides
from papagan.formats.importer.read import read_foreign
from papagan.formats.source import Source, folder_source, merged
from papagan.text.templates import ASSISTANT_ID, USER_ID, PapaganTemplate
from papagan.tokenizer.export import write_json_tokenizer
from papagan_training.common import checkpoints
from papagan_training.common.find_tokenizer import find_tokenizer
from papagan_training.convert.from_gguf import read_gguf
from papagan_training.convert.neox import NeoXCheckpoint, is_neox_checkpoint
from papagan_training.convert.settings import ConvertSettings


def open_source(path: Path, settings: ConvertSettings, scratch: Path) -> tuple[Source, torch.dtype]:
    """The model, and the type it is stored in. Merged weights stay in float32 until the export casts them."""
    path = finished_model(path)
    neox = path.is_dir() and is_neox_checkpoint(path)
    if not neox and (settings.tokenizer or settings.neox_config):
        raise PapaganError(f"--tokenizer and --neox-config are for GPT-NeoX checkpoints, which {path} is not.")
    if settings.map and (neox or is_gguf(path)):
        raise PapaganError(f"--map is for a folder of Llama-style weights, which {path} is not.")
    if neox:
        source = _neox(path, settings, scratch)
    elif is_gguf(path):
        source = read_gguf(path, scratch)
    elif settings.map:
        source = read_foreign(path, read_overrides(settings.map))
    elif checkpoints.is_run(path) or checkpoints.is_checkpoint(path):
        source = checkpoints.checkpoint_source(path)
    else:
        source = read_foreign(path) if is_foreign(path) else folder_source(locate(path))
    dtype = next(source.weights())[1].dtype
    if settings.adapter:
        source = replace(merged(source, settings.adapter), assets=source.assets.with_adapter(settings.adapter))
        pieces, rows = source.assets.tokenizer.vocab_size, source.config.vocab_size
        if pieces > rows:
            raise PapaganError(
                f"The tokenizer of {settings.adapter} has {pieces} pieces, but the merged model {rows} rows. "
                "Save the adapter with its resized embeddings (peft's save_embedding_layers=True)."
            )
    if settings.chat_template:
        folder = copy_assets(source.assets, scratch / "templated")
        source = replace(source, assets=read_assets(folder, settings.chat_template))
    return source, dtype


def copy_assets(assets: Assets, folder: Path) -> Path:
    folder.mkdir()
    write_assets(folder, assets)
    write_json(
        folder / "config.json", {"bos_token_id": assets.tokenizer.bos_id, "eos_token_id": assets.tokenizer.eos_id}
    )
    return folder


def for_transformers(assets: Assets, folder: Path) -> Assets:
    """With a `tokenizer.json`, made in the new `folder` if need be: from `tokenizer.model` alone it gets other ids."""
    assert assets.tokenizer.folder is not None
    if (assets.tokenizer.folder / "tokenizer.json").exists():
        return assets
    roles = (USER_ID, ASSISTANT_ID) if isinstance(assets.template, PapaganTemplate) else ()
    write_json_tokenizer(copy_assets(assets, folder), control=roles)
    return read_assets(folder)


def _neox(path: Path, settings: ConvertSettings, scratch: Path) -> Source:
    checkpoint = NeoXCheckpoint.open(path, settings.neox_config)
    config = checkpoint.config()
    assets = read_assets(_neox_tokenizer(checkpoint, settings.tokenizer, scratch / "tokenizer"))
    if assets.tokenizer.vocab_size > config.vocab_size:
        raise PapaganError(f"The tokenizer has {assets.tokenizer.vocab_size} pieces, the model {config.vocab_size}.")
    return Source(config, assets, lambda: checkpoint.weights(config))


def _neox_tokenizer(checkpoint: NeoXCheckpoint, given: str | None, folder: Path) -> Path:
    """The YAML names a file on the training machine, which may since have moved next to the checkpoint."""
    if given is None:
        named = Path(checkpoint.settings.vocab_file or "tokenizer.json")
        near = [place / name for place in (checkpoint.folder, checkpoint.folder.parent) for name in (named, named.name)]
        given = next((str(path) for path in (*near, named) if path.is_file()), None)
        if given is None:
            raise PapaganError(f"The checkpoint's tokenizer, {named}, is not here. Give it with --tokenizer.")
    file = find_tokenizer(given)
    if file.is_dir():
        return file
    folder.mkdir()
    if file.suffix == ".model":
        shutil.copyfile(file, folder / "tokenizer.model")
        write_json(folder / "tokenizer_config.json", {"add_bos_token": False})
    else:
        shutil.copyfile(file, folder / "tokenizer.json")
        ends = dict.fromkeys(("bos_token", "eos_token"), "<|endoftext|>")  # fixed in GPT-NeoX's HFTokenizer
        write_json(folder / "tokenizer_config.json", {"tokenizer_class": "PreTrainedTokenizerFast"} | ends)
    return folder
