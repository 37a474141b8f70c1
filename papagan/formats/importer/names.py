"""Home-made tensor names to ours.

Besides the model's own names, a tensor may be named `attn.qkv` or `mlp.gate_up` (several matrices in one), or as
`mlp.1`, `mlp.2` and so on, where its name gives only a number. A `Layout` in `layouts` settles those.
"""

import re
from dataclasses import dataclass, field

from papagan.errors import PapaganError
from papagan.formats.folder.names import listed
from papagan.formats.importer.overrides import HINT, Overrides
from papagan.formats.importer.stored import StoredTensor

# What torch.compile, DistributedDataParallel, peft and home-made LoRA wrappers put into names.
_WRAPPERS = {"_orig_mod", "module", "_checkpoint_wrapped_module", "base_model", "model", "transformer", "default"}
_INNER = re.compile(r"\.(base_layer|base|base_linear|linear|original|original_layer|original_linear|orig)$")
_BUFFER = re.compile(
    r"(^|[._])(inv_freqs?|freqs(_cis)?|cos|sin|mask|tril|masked_bias)(_cached?)?$|rope_cache$|(attn|attention)\.bias$"
)
_LORA = re.compile(r"(?P<base>.+?)\.(?:lora\.)?lora_(?P<part>a|b|down|up)(?:\.weight)?|(?P<b2>.+)\.lora\.(?P<p2>a|b)")
_KINDS = {"weight": "weight", "scale": "weight", "gamma": "weight", "g": "weight", "w": "weight", "bias": "bias"}
_ATTENTION = r"(?:(?:self_?)?att(?:n|ention)|sa|mha)\."
_MLP = r"(?:mlp|ffn?|feed_?forward|ffwd|swiglu)\."
_NORM = r"(?:rms_?norm|layer_?norm|norm|ln|rms)"


def _spellings(names: str) -> str:
    """`q` also as `wq`, `w_q`, `to_q`, `q_proj` and `q_linear`."""
    return rf"(?:w_?|to_|c_|fc_)?(?:{names})(?:_?proj|_linear)?"


_OUTSIDE = {
    "embed": r"(?:(?:tok|token|word)_?)?emb(?:ed|edding|eddings)?(?:_tokens|_table)?|wte",
    "norm": rf"(?:final_|out_|output_)?{_NORM}(?:_?f|_final|_out)?",
    "head": r"(?:lm_?|output_)?head|out(?:put)?(?:_proj|_layer)?|unembed",
}
_INSIDE = {
    "attn_norm": rf"(?:(?:pre_)?att(?:n|ention)|input)_?{_NORM}|{_NORM}_?(?:1|attn)",
    "mlp_norm": rf"(?:(?:pre_)?(?:mlp|ffn?)|post_att(?:n|ention))_?{_NORM}|{_NORM}_?(?:2|mlp|ffn?)",
    "attn.q_norm": rf"{_ATTENTION}q_?norm",
    "attn.k_norm": rf"{_ATTENTION}k_?norm",
    "attn.q": rf"(?:{_ATTENTION})?{_spellings('q|query')}",
    "attn.k": rf"(?:{_ATTENTION})?{_spellings('k|key')}",
    "attn.v": rf"(?:{_ATTENTION})?{_spellings('v|value')}",
    "attn.qkv": rf"(?:{_ATTENTION})?(?:{_spellings('qkv|query_key_value')}|c_attn)|{_ATTENTION}in_proj",
    "attn.o": rf"{_ATTENTION}{_spellings('o|out|output|proj|dense')}|{_spellings('o')}",
    "mlp.gate": rf"(?:{_MLP})?{_spellings('gate')}",
    "mlp.up": rf"(?:{_MLP})?{_spellings('up')}",
    "mlp.gate_up": rf"(?:{_MLP})?(?:{_spellings('gate_up')}|w12|w13)|{_MLP}c_fc",
    "mlp.down": rf"(?:{_MLP})?{_spellings('down')}|{_MLP}{_spellings('proj|out')}",
    **{f"mlp.{n}": rf"(?:{_MLP})?(?:w|fc|c_fc|linear)_?{n}" for n in "123"},
}
_OURS = re.compile(
    rf"(?:{'|'.join(_OUTSIDE)}|blocks\.\d+\.(?:{'|'.join(map(re.escape, _INSIDE))}))\.(?:weight|bias|lora_a|lora_b)"
)


@dataclass
class Renamed:
    tensors: dict[str, StoredTensor] = field(default_factory=dict)  # LoRA's end in `.lora_a` and `.lora_b`
    keys: dict[str, str] = field(default_factory=dict)  # each one's name in the file


def rename(tensors: dict[str, StoredTensor], overrides: Overrides) -> Renamed:
    """Every tensor gets one place and no place gets two, or the error lists those that did not."""
    renamed, unknown, unused = Renamed(), [], set(overrides.tensors)
    for key, tensor in tensors.items():
        entry = overrides.rename(key) or overrides.rename(_plain(key))
        if entry:
            pattern, name = entry
            unused.discard(pattern)
            if name is None:
                continue
            if not _OURS.fullmatch(name):
                raise PapaganError(f"The map's '{name}' is no name of ours, such as blocks.*.mlp.gate.weight.")
        elif _BUFFER.search(key):
            continue
        else:
            name = _our_name(_plain(key).lower())
        if name is None:
            unknown.append(f"{key} {list(tensor.shape)}")
            continue
        if name in renamed.keys:
            raise PapaganError(
                f'Both {renamed.keys[name]} and {key} read as {name}. Place them under "tensors" {HINT}.'
            )
        renamed.tensors[name], renamed.keys[name] = tensor, key
    if unused:
        raise PapaganError(f"The map's '{min(unused)}' matches no tensor. The first are: {listed(list(tensors))}.")
    if unknown:
        raise PapaganError(
            f'These tensors have no place in a Llama-style model: {listed(unknown)}. Place them under "tensors" '
            f"{HINT}. If the architecture is another, convert it to GGUF with llama.cpp and serve that file."
        )
    return renamed


def _plain(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _our_name(key: str) -> str | None:
    lora = _LORA.fullmatch(key)
    if lora:
        module = lora["base"] or lora["b2"]
        kind = "lora_a" if (lora["part"] or lora["p2"]) in ("a", "down") else "lora_b"
    else:
        module, _, last = key.rpartition(".")
        module, kind = (_INNER.sub("", module), _KINDS[last]) if last in _KINDS else (key, "weight")
    inside = re.fullmatch(r"(?:[a-z_]+\.)+(\d+)\.(.+)", module)
    prefix, module, table = (f"blocks.{int(inside[1])}.", inside[2], _INSIDE) if inside else ("", module, _OUTSIDE)
    role = next((role for role, pattern in table.items() if re.fullmatch(pattern, module)), None)
    return role and f"{prefix}{role}.{kind}"
