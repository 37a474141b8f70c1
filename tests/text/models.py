"""Tokenizer folders with the chat templates in templates/, and conversations to try them on."""

import json
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

from papagan.text.messages import as_tools
from tests import tiny

TEMPLATES = {path.stem: path.read_text("utf-8") for path in sorted(Path(__file__).with_name("templates").iterdir())}
TEMPLATES["chatml"] = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
CONTROL = ["<s>", "</s>", "<pad>", "<unk>", "<|im_start|>", "<|im_end|>", "<start_of_turn>", "<end_of_turn>"]
CONTROL += ["<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "[TOOL_CALLS]"]
CONTROL += [f"[{end}{name}]" for name in ("INST", "AVAILABLE_TOOLS", "TOOL_RESULTS") for end in ("", "/")]
ADDED = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
ADDED += ["<｜User｜>", "<｜Assistant｜>", "<｜calls｜>", "<｜call｜>", "<｜output｜>"]


def write_folder(folder, template, **settings):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=alphabet, special_tokens=CONTROL, show_progress=False
    )
    tokenizer.train_from_iterator([*tiny.sentences(50), *['[{"name": "a", "arguments": {"b": 1}}]\n\n'] * 50], trainer)
    tokenizer.add_tokens(ADDED)
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template} | roles | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), "utf-8")
    return folder


def spell(tokenizer, ids):
    """With the control tokens."""
    return b"".join(tokenizer.token_bytes[token] or tokenizer.pieces[token].encode() for token in ids).decode()


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def function(name, description, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


TOOL_DICTS = [
    function("hava", "Hava <durumu> [°C]", il={"enum": ["Van", 'İz}"mir']}, yarın={"type": "boolean"}),
    function("hava_saat", "Saat"),
]
TOOLS = as_tools(TOOL_DICTS)
CALL = {"id": "abcdefghi", "type": "function", "function": {"name": "hava", "arguments": {"il": "Van", "yarın": True}}}
WITH_CALL = [
    say("user", "Van'da hava?"),
    say("assistant", "", tool_calls=[CALL]),
    say("tool", "[12, 15] <açık>", tool_call_id="abcdefghi"),
]
