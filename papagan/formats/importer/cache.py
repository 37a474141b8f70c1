"""Where imported models are kept. Each is made once, and anew when one of its source's files changes."""

import hashlib
import json
import re
from pathlib import Path

from huggingface_hub import constants

VERSION = 1  # part of the key: raise it when a checkpoint would be read differently


def import_folder(folder: Path) -> Path:
    """Where the model made from `folder` lies, or will."""
    files = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
    state = [VERSION, str(folder.resolve()), [(name, stat.st_size, stat.st_mtime_ns) for name, stat in files]]
    key = hashlib.sha256(json.dumps(state).encode()).hexdigest()[:16]
    name = re.sub(r"\W+", "-", folder.resolve().name)[:40]
    return Path(constants.HF_ASSETS_CACHE) / "papagan" / "imported" / f"{name}-{key}"
