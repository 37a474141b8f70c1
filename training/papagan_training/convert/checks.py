"""An export against its source: the same ids, the same weights, and the cost of rounding them."""

import math
from contextlib import closing
from pathlib import Path

import torch
from torch import Tensor

from papagan.errors import PapaganError, RequestError
from papagan.formats.assets import Assets
from papagan.formats.importer.passage import PASSAGE
from papagan.text.messages import as_messages
from papagan.tokenizer import Tokenizer
from papagan_training.common.readers import expand_inputs, read_documents
from papagan_training.convert.settings import ConvertSettings, Perplexity

WINDOW = 512
MOST_TOKENS = 8192
# The mean gap in a token's log-probability past which llama.cpp is not computing the same model.
MOST_GAP = 0.25
ODD_TEXT = "  İki\n\nsatır,\tsekme   ve… ½ 한국어 🦜 1234567 "
_CHAT = [
    {"role": "user", "content": "Merhaba!"},
    {"role": "assistant", "content": "Merhaba, nasıl yardım edebilirim?"},
    {"role": "user", "content": "Türkiye'nin başkenti neresi?"},
]


def sample_windows(tokenizer: Tokenizer, context: int, settings: ConvertSettings) -> Tensor:
    """Equally long rows of ids from the start of `--text`, or from the built-in passage."""
    ids = [] if settings.text else tokenizer.encode_prompt(PASSAGE)
    if settings.text:
        for document in read_documents(expand_inputs([str(settings.text)]), encoding=settings.encoding):
            ids += tokenizer.encode_prompt(document.text[: 32 * MOST_TOKENS])
            if len(ids) >= MOST_TOKENS:
                break
    if len(ids) < 16:
        raise PapaganError(f"{settings.text} has only {len(ids)} tokens, too few for a perplexity.")
    ids = ids[:MOST_TOKENS]
    rows = math.ceil(len(ids) / min(WINDOW, context))
    return torch.tensor(ids[: len(ids) // rows * rows]).view(rows, -1)


def compare(before: Tensor, after: Tensor) -> Perplexity:
    """From the log-probabilities of the same tokens."""
    if not after.isfinite().all():
        raise PapaganError("The converted model's output is NaN or infinite, so it was not kept. Try a wider type.")
    loss = (before - after).double()
    ratio = loss.mean().exp().item()
    old, new = (each.double().mean().neg().exp().item() for each in (before, after))
    return Perplexity(old, new, ratio - 1, ratio * loss.std().item() / math.sqrt(len(loss)), len(loss))


def check_assets(source: Assets, written: Assets, warnings: list[str]) -> None:
    """Plain text must give the same ids. Rarer text and chat prompts that do not are reported."""
    if written.tokenizer.encode_prompt(PASSAGE) != source.tokenizer.encode_prompt(PASSAGE):
        raise PapaganError("The converted tokenizer gives other ids for plain Turkish, so the result was not kept.")
    if written.tokenizer.encode(ODD_TEXT) != source.tokenizer.encode(ODD_TEXT):
        warnings.append("The converted tokenizer gives other ids for unusual white space or symbols.")
    if _prompt(written) != _prompt(source):
        warnings.append("The converted model's chat prompt has other ids than the source's.")


def check_llama_ids(source: Tokenizer, path: Path, warnings: list[str]) -> None:
    """Our reader normalises text as the source does. llama.cpp's programs do not, and their users should know."""
    from papagan.formats.gguf.llama_tokenizer import LlamaTokenizer

    if LlamaTokenizer(path).encode(ODD_TEXT) != source.encode(ODD_TEXT):
        warnings.append(
            "llama.cpp and Ollama do not normalise text as this tokenizer does, so in them line breaks, "
            "runs of spaces and some symbols get other ids than in training."
        )


def _prompt(assets: Assets) -> list[int] | None:
    try:
        return assets.template.prompt(as_messages(_CHAT)) if assets.template else None
    except RequestError:
        return None


def llama_log_probabilities(path: Path, windows: Tensor) -> Tensor:
    """As `log_probabilities`, from llama.cpp. Its cache is float32 here, so that only the file's rounding shows."""
    from papagan.libllama import last_errors, llama

    length, cache = windows.shape[1], {"type_k": llama.GGML_TYPE_F32, "type_v": llama.GGML_TYPE_F32}
    threads = dict.fromkeys(("n_threads", "n_threads_batch"), torch.get_num_threads())
    try:
        model = llama.Llama(str(path), n_ctx=length, logits_all=True, verbose=False, **cache, **threads)
    except ValueError:
        raise PapaganError(f"llama.cpp cannot load {path.name} ({last_errors()}).") from None
    found = []
    with closing(model):
        for window in windows:
            model.reset()
            model.eval(window.tolist())
            found.append(
                torch.from_numpy(model.scores[: length - 1]).log_softmax(-1).gather(-1, window[1:, None])[:, 0]
            )
    return torch.cat(found)


def check_same_model(ours: Tensor, theirs: Tensor) -> None:
    gap = (ours[: len(theirs)] - theirs).abs().mean().item()
    if not gap < MOST_GAP:
        raise PapaganError(
            f"llama.cpp's log-probabilities differ from the source's by {gap:.2f} a token, so the file was not kept. "
            "If the model is sensitive to rounding, try --quantize F32."
        )
