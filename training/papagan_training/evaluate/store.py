"""The output folder. Each finished score is kept at once, so a rerun does only what is missing or has changed."""

import json
import re
from pathlib import Path
from typing import Any

from papagan.files import is_free, read_json, require_free, write_aside, write_json
from papagan_training.common.folders import check_version

FORMAT = "papagan-eval"
VERSION = 1
REPORT = "results.json"
PLOT = "plot.png"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if is_free(folder):
            return
        earlier = read_json(folder / REPORT) if (folder / REPORT).is_file() else {}
        if earlier.get("format") != FORMAT:
            require_free(folder)
        check_version(earlier, VERSION, folder)

    def find(self, job: str) -> dict[str, Any] | None:
        for path in self.folder.glob(f"scores/*.{job}.json"):
            if path.with_suffix(".jsonl").is_file():
                return read_json(path)
        return None

    def keep(self, job: str, result: dict[str, Any], items: list[dict[str, Any]]) -> dict[str, Any]:
        """Returns the result with the name of its items' file."""
        if not (self.folder / REPORT).exists():
            write_json(self.folder / REPORT, {"format": FORMAT, "version": VERSION, "results": []})
        model, task = (re.sub(r"[^\w@-]+", "-", result[key]).strip("-")[-40:] for key in ("model", "task"))
        shots = f"-{result['shots']}-shot" if result["shots"] else ""
        name = f"scores/{model}.{task}{shots}.{job}"
        with write_aside(self.folder / f"{name}.jsonl") as draft, draft.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(item, ensure_ascii=False) + "\n" for item in items)
        result = result | {"items_file": f"{name}.jsonl"}
        write_json(self.folder / f"{name}.json", result)
        return result
