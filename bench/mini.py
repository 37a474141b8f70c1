"""How the built-in model behaves with its default sampling, and how soon a fresh server answers.

python bench/mini.py answers [MODEL]   ending by itself, and repetition
python bench/mini.py start [MODEL]     from `papagan serve` to the first answer
"""

import socket
import statistics
import subprocess
import sys
import time

import httpx

DRAWS = 4


def answers(name: str) -> None:
    """On the questions and openings of `papagan eval --task card`, of which mini's dialogues share 2 questions."""
    import papagan
    from papagan_training.evaluate.card import load_passages, load_questions, repetition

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


def start(name: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    body = {"model": "papagan", "messages": [{"role": "user", "content": "Merhaba!"}]}
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
        started = time.perf_counter()
        server = subprocess.Popen(
            [sys.executable, "-m", "papagan", "serve", name, "--port", str(port), "--no-log-requests"]
        )
        try:
            while server.poll() is None:
                try:
                    if (reply := client.post("/v1/chat/completions", json=body)).status_code != 503:
                        answer = reply.raise_for_status().json()["choices"][0]["message"]["content"]
                        return print(f"First answer after {time.perf_counter() - started:.1f} s: {answer}")
                except httpx.ConnectError:
                    pass
                time.sleep(0.1)
            sys.exit("The server ended without answering.")
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    what, model = [*sys.argv[1:], None, None][:2]
    if what not in ("answers", "start"):
        sys.exit(__doc__)
    {"answers": answers, "start": start}[what](model or "mini")
