"""What the writer and the reader of a GGUF's metadata agree on."""

VERSION_KEY = "papagan.format_version"
FORMAT_VERSION = 1  # of our own keys, which start with "papagan."
# SentencePiece's normalisation table in base64. llama.cpp hands out no arrays, and has no use for this one.
CHARSMAP_KEY = "papagan.tokenizer.charsmap"
# The fields of `Sampling` for which llama.cpp has a key. Any other is stored as JSON text under OWN_SAMPLING.
SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}
OWN_SAMPLING = "papagan.sampling."
# The whole of generation_config.json, as JSON text, so that a model folder made from the file has it again.
GENERATION_KEY = "papagan.generation_config"
TEMPLATE_KEY = "tokenizer.chat_template"  # and, with ".NAME" after it, each named one
PREPEND_SCHEME_KEY = "tokenizer.ggml.metaspace.prepend_scheme"
# The key of each special token's id. "seperator" is llama.cpp's spelling.
SPECIAL_TOKEN_KEYS = {
    "bos_token": "tokenizer.ggml.bos_token_id",
    "eos_token": "tokenizer.ggml.eos_token_id",
    "unk_token": "tokenizer.ggml.unknown_token_id",
    "pad_token": "tokenizer.ggml.padding_token_id",
    "sep_token": "tokenizer.ggml.seperator_token_id",
    "mask_token": "tokenizer.ggml.mask_token_id",
}
END_TOKEN_KEYS = tuple(f"tokenizer.ggml.{name}_token_id" for name in ("eos", "eot", "eom"))
# llama.cpp ends an answer at these, whatever the keys say.
END_PIECES = frozenset(
    {"<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|im_end|>", "<|end|>", "<|endoftext|>", "<|end_of_text|>", "</s>"}
    | {"<end_of_turn>", "<end_of_utterance>", "<eos>", "<EOT>", "[EOT]", "[EOS]", "<｜end▁of▁sentence｜>"}
    | {"<|fim_pad|>", "<fim_pad>", "<|repo_name|>", "<reponame>", "<|file_sep|>"}
)
