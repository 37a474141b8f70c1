"""Hashes by which a command knows work that it has done. Stored folders hold them, so they must never change."""

import hashlib
import json
from pathlib import Path

import xxhash


def digest(value: object) -> str:
    """Of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def fingerprint(model: Path) -> str:
    """Changes when the weights of a model folder do, wherever the folder lies."""
    state = xxhash.xxh3_128()
    for path in sorted(model.glob("model*.safetensors")):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: state)
    return state.hexdigest()
