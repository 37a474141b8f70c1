"""How the built-in model behaves with its default sampling: ending by itself, and repetition.

python bench/mini.py [MODEL]
"""

import statistics
import sys

DRAWS = 4


def answers(name: str) -> None:
    """On the questions and openings of `papagan eval --task card`, of which mini's dialogues share 2 questions."""
    import papagan
    from papagan_training.evaluate.card import load_passages, load_questions
    from papagan_training.evaluate.generated import repetition

    questions = [question.text for question in load_questions()]
    openings = [sentences[0] for sentences in load_passages()]
    with papagan.load(name) as model:

        def draw(prompts: list[list[int]], **settings: object) -> list:
            repeated = enumerate(prompts * DRAWS)
            return model.run([model.request(ids, max_tokens=200, seed=n, **settings) for n, ids in repeated])

        replies = draw([model.chat_prompt(text) for text in questions])
        # The end token is barred, or a completion could score well by being short.
        barred = dict.fromkeys(model.assets.end_ids, -100.0)
        texts = draw([model.text_prompt(text) for text in openings], continues=True, logit_bias=barred)
    print(f"Answers that end within 200 tokens: {sum(each.finish == 'stop' for each in replies)} of {len(replies)}")
    rates = [rate for rate in (repetition(each.text) for each in texts) if rate is not None]
    error = statistics.stdev(rates) / len(rates) ** 0.5
    print(f"Repeated 4-grams in {len(rates)} completions of 200 tokens: {statistics.mean(rates):.3f} ± {error:.3f}")


if __name__ == "__main__":
    answers(sys.argv[1] if len(sys.argv) > 1 else "mini")
