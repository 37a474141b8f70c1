"""What the DRY sampler does to repeated 4-grams, to JSON and to copying a name, on a real model.

python bench/repetition.py [MODEL]
"""

import json
import statistics
import sys

import papagan

OPENINGS = [
    "Türkiye'nin en büyük şehri",
    "Bugün hava çok güzel olduğu için",
    "Osmanlı İmparatorluğu",
    "Bir varmış, bir yokmuş,",
    "The history of the city begins",
    "My favourite thing about the sea is",
    "She opened the door and",
    "There are many reasons to learn a language.",
]
NAMES = ["Abdurrahman Küçükçekmeceli", "Gülşah Karaosmanoğlu", "Bartholomew Featherstonehaugh", "Şükrü Yıldırımoğlu"]
PEOPLE = {
    "type": "array",
    "minItems": 3,
    "maxItems": 3,
    "items": {
        "type": "object",
        "properties": {"name": {"type": "string", "maxLength": 20}, "adult": {"type": "boolean"}},
        "required": ["name", "adult"],
        "additionalProperties": False,
    },
}


def repeated_share(text: str) -> float:
    """Of the text's word 4-grams, the share that occurred earlier in it."""
    words = text.split()
    grams = [tuple(words[n : n + 4]) for n in range(len(words) - 3)]
    return 1 - len(set(grams)) / len(grams) if grams else 0


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    with papagan.load(name) as model:
        for multiplier in (0, 0.8):

            def texts(prompts: list[list[int]], multiplier: float = multiplier, **settings) -> list[str]:
                requests = [
                    model.request(p, seed=n, dry_multiplier=multiplier, **settings) for n, p in enumerate(prompts)
                ]
                return [result.text for result in model.run(requests)]

            openings = [model.text_prompt(text) for text in OPENINGS]
            sampled = texts(openings, max_tokens=200, ignore_eos=True, temperature=0.7, top_k=40)
            asks = [
                model.chat_prompt(f"My name is {n}. Write two sentences about me, using my full name.") for n in NAMES
            ]
            copies = [text.count(n) for n, text in zip(NAMES, texts(asks, max_tokens=60, temperature=0), strict=True)]
            documents = texts([model.chat_prompt("List three people as JSON.")] * 4, json_schema=PEOPLE, max_tokens=200)
            print(
                f"dry_multiplier {multiplier}: repeated 4-grams {statistics.mean(map(repeated_share, sampled)):.3f}; "
                f"exact copies of each name {copies}; items in each JSON {[len(json.loads(d)) for d in documents]}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
