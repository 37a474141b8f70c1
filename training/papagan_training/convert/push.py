"""`papagan push` as a function."""

import re
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, get_token
from huggingface_hub.utils import validate_repo_id
from pydantic import BaseModel

from papagan.checkpoint.locate import is_gguf, locate
from papagan.errors import PapaganError
from papagan.files import read_text
from papagan.formats.assets import ASSET_FILES, NAMED_TEMPLATES, read_assets
from papagan.formats.folder.names import INDEX, WEIGHTS, weight_names
from papagan.formats.source import folder_source
from papagan_training.convert.card import model_card
from papagan_training.convert.sources import for_transformers

CARD = "README.md"
_MODEL_FILE = re.compile(rf"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|{NAMED_TEMPLATES}/.+\.jinja")


class PushSettings(BaseModel, extra="forbid", frozen=True):
    public: bool = False
    gguf: tuple[Path, ...] = ()
    scores: tuple[Path, ...] = ()  # reports of `papagan eval`
    license: str | None = None
    language: tuple[str, ...] = ()
    card: Path | None = None  # in place of the folder's README.md, or of a generated card
    dry_run: bool = False


@dataclass
class Upload:
    repo: str
    public: bool
    files: dict[str, int]  # each with its size
    card: str
    url: str | None = None  # None after a dry run
    removed: list[str] = field(default_factory=list)


def push(model: str | Path, repo: str, settings: PushSettings | None = None) -> Upload:
    """Upload in one commit. Only a model's own files go, never whatever else lies in its folder."""
    settings = settings or PushSettings()
    try:
        validate_repo_id(repo)
    except errors.HFValidationError as error:
        raise PapaganError(str(error)) from None
    if "/" not in repo:
        raise PapaganError(f"Name the repository with its owner, as OWNER/{repo}.")
    path = locate(model)
    own_card = settings.card or (path / CARD if (path / CARD).is_file() else None)
    if own_card and (settings.scores or settings.license or settings.language):
        raise PapaganError(f"--scores, --license and --language fill a generated card. Edit {own_card}, or move it.")
    ggufs = [path] * is_gguf(path) + list(settings.gguf)
    with tempfile.TemporaryDirectory(prefix="papagan-push-") as scratch:
        files = _folder_files(path, Path(scratch)) if path.is_dir() else {}
        for gguf in ggufs:
            if not (is_gguf(gguf) and gguf.is_file()) or gguf.name in files:
                raise PapaganError(f"{gguf} is not a .gguf file, or has the name of another.")
            files |= {each.name: each for each in (gguf, gguf.with_suffix(".Modelfile")) if each.is_file()}
        if own_card:
            card = read_text(own_card)
        else:
            about = settings.model_dump(include={"scores", "license", "language"})
            card = model_card(path, repo, ggufs=ggufs, **about)
        files[CARD] = Path(scratch) / CARD
        files[CARD].write_text(card, encoding="utf-8")
        upload = Upload(repo, settings.public, {name: file.stat().st_size for name, file in files.items()}, card)
        if not settings.dry_run:
            _send(upload, files, keep_card=is_gguf(path) and not settings.card)
    return upload


def _folder_files(folder: Path, scratch: Path) -> dict[str, Path]:
    source = folder_source(folder)
    next(source.weights())  # checks every name and shape
    weights = [WEIGHTS] if (folder / WEIGHTS).exists() else [INDEX, *weight_names(folder)]
    files = {name: folder / name for name in ("config.json", *weights, *ASSET_FILES) if (folder / name).exists()}
    files |= {f"{NAMED_TEMPLATES}/{path.name}": path for path in (folder / NAMED_TEMPLATES).glob("*.jinja")}
    with suppress(PapaganError):  # a tokenizer that has no exact tokenizer.json goes as it is
        portable = for_transformers(read_assets(folder), scratch / "tokenizer").tokenizer.folder or folder
        names = ("tokenizer.json", "tokenizer_config.json")
        files |= {name: portable / name for name in names if (portable / name).exists()}
    return files


def _send(upload: Upload, files: dict[str, Path], *, keep_card: bool) -> None:
    if get_token() is None:
        raise PapaganError("Uploading needs a token with write access. Run `hf auth login`, or set HF_TOKEN.")
    api, repo = HfApi(), upload.repo
    try:
        url = api.create_repo(repo, private=not upload.public, exist_ok=True)
        # Creating leaves an existing repository as it is, so ask what it is.
        info = api.model_info(repo)
        if bool(info.private) == upload.public:
            state, remedy = ("private", "Leave out --public") if info.private else ("public", "Add --public")
            raise PapaganError(f"{repo} exists and is {state}. {remedy}, or change that on the hub. Nothing was sent.")
        there = [sibling.rfilename for sibling in info.siblings or ()]
        if keep_card and CARD in there:  # a GGUF joins a model whose card says more than a GGUF's could
            del files[CARD], upload.files[CARD]
        if "config.json" in files:  # loaders would mix an earlier model's files with these
            ours = [name for name in there if _MODEL_FILE.fullmatch(name) or name in ASSET_FILES]
            upload.removed = [name for name in ours if name not in files]
        changes: list[CommitOperationAdd | CommitOperationDelete] = [*map(CommitOperationDelete, upload.removed)]
        changes += [CommitOperationAdd(name, path) for name, path in files.items()]
        api.create_commit(repo, changes, commit_message="Upload the model")
    except errors.HfHubHTTPError as error:
        refused = error.response.status_code in (401, 403)
        advice = f" Check that the token may write to {repo.split('/')[0]}." if refused else ""
        raise PapaganError(f"The hub refused the upload: {' '.join(str(error).split())}{advice}") from None
    except ValueError as error:  # the hub's check of the card's header, such as an unknown licence
        raise PapaganError(f"The hub refused the upload: {' '.join(str(error).split())}") from None
    except (errors.HTTPError, errors.OfflineModeIsEnabled, RuntimeError) as error:
        raise PapaganError(
            f"The upload to {repo} failed: {error}. Run it again; finished files are not resent."
        ) from None
    upload.url = str(url)
