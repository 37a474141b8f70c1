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
