"""Answer questions from a folder of Turkish documents, with the openai SDK and one Papağan server.

    papagan serve chat=papagan-1.3b embed=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
    python examples/ask_documents.py examples/documents "Kargo kaç günde gelir?"

OPENAI_BASE_URL and OPENAI_API_KEY name another server and its key.
"""

import argparse
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from openai import OpenAI, OpenAIError

MODEL = "papagan"  # on each route, the server's first model of the right kind
INSTRUCTION = "Soruyu yalnızca verilen bilgilere dayanarak, kısaca yanıtla."
BATCH = 256


class Passage(NamedTuple):
    file: str
    text: str


def read_passages(folder: Path) -> list[Passage]:
    """Each paragraph of each .txt and .md file."""
    passages = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".txt", ".md"):
            paragraphs = re.split(r"\n\s*\n", path.read_text(encoding="utf-8-sig"))
            passages += [Passage(path.name, " ".join(text.split())) for text in paragraphs if text.strip()]
    return passages


def embed(client: OpenAI, texts: list[str]) -> np.ndarray:
    """Vectors of length 1, so that their products are cosines."""
    vectors = []
    for start in range(0, len(texts), BATCH):
        reply = client.embeddings.create(model=MODEL, input=texts[start : start + BATCH], extra_body={"truncate": True})
        vectors += [item.embedding for item in reply.data]
    return np.array(vectors) / np.linalg.norm(vectors, axis=1, keepdims=True)


def answer(client: OpenAI, question: str, sources: list[Passage]) -> str:
    facts = "\n".join(passage.text for passage in sources)
    reply = client.chat.completions.create(
        model=MODEL,
        messages=[
            {"role": "system", "content": INSTRUCTION},
            {"role": "user", "content": f"Bilgiler:\n{facts}\n\nSoru: {question}"},
        ],
        temperature=0,
        max_tokens=120,
    )
    return reply.choices[0].message.content or ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("questions", nargs="+")
    parser.add_argument("--passages", type=int, default=2, help="how many the model reads for each question")
    arguments = parser.parse_args()
    passages = read_passages(arguments.folder)
    if not passages:
        parser.error(f"{arguments.folder} holds no text in .txt or .md files")
    client = OpenAI(
        base_url=os.environ.get("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1"),
        api_key=os.environ.get("OPENAI_API_KEY", "none"),
    )
    try:
        cosines = embed(client, arguments.questions) @ embed(client, [passage.text for passage in passages]).T
        for question, row in zip(arguments.questions, cosines, strict=True):
            sources = [passages[index] for index in np.argsort(-row)[: arguments.passages]]
            print(f"Soru: {question}")
            print(f"Yanıt: {answer(client, question, sources).strip()}")
            print(f"Kaynak: {', '.join(dict.fromkeys(passage.file for passage in sources))}\n")
    except OpenAIError as error:
        parser.exit(1, f"{client.base_url}: {error}\n")


if __name__ == "__main__":
    main()
