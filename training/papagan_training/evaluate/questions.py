"""Open questions: the model's greedy reply against the accepted answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from papagan.api import Model, chat_request
from papagan.generation import CompletionRequest, Generation
from papagan.text.messages import Message
from papagan_training.evaluate.answers import gives_answer, squad_overlap, turkish_overlap
from papagan_training.evaluate.metrics import Outcome, by_group, item_notes, mean, wrong_row
from papagan_training.evaluate.scoring import NO_REASONING, Advance, generate

ANSWER_TOKENS = 64
# lm-eval's limit for a task that names none.
_XQUAD_TOKENS = 256
_GREEDY = {"temperature": 0}


@dataclass(frozen=True)
class Question:
    text: str
    accepted: tuple[str, ...]
    group: str = ""
    earlier: tuple[Message, ...] = ()  # the system text and the turns before it
    place: str = ""  # its row in the user's own test


@dataclass(frozen=True)
class QuestionTask:
    """Questions asked as they would be served: through the chat template, if the model has one."""

    name: str
    questions: Sequence[Question]
    unusable: int = 0  # rows of the test data that gave no question
    shots: None = None

    def run(self, model: Model, advance: Advance) -> Outcome:
        prepared = (self._prepare(model, question) for question in self.questions)
        replies, cut = generate(model, prepared, lambda: advance(1 / len(self.questions)))
        records: list[dict[str, Any]] = [
            {"place": question.place, "group": question.group, "question": question.text, "accepted": question.accepted}
            | {"reply": reply, **self._scores(reply, question.accepted)}
            for question, reply in zip(self.questions, replies, strict=True)
        ]
        scores = {name: [record[name] for record in records] for name in self._scores("", ("bir",))}
        leading = next(iter(scores.values()))
        metrics = {"accuracy" if name == "correct" else name: mean(values) for name, values in scores.items()}
        groups = by_group([question.group for question in self.questions], leading)
        notes = item_notes(cut, model.info.context, self.unusable)
        wrong = [
            wrong_row(each["place"], each["question"], each["accepted"][0], each["reply"])
            for each in records
            if each["place"] and not each["correct"]
        ]
        return Outcome(metrics, records, groups, {"items_cut": cut}, notes, leading, wrong)

    def _prepare(self, model: Model, question: Question) -> Generation:
        longest = max(len(model.tokenizer.encode(answer)) for answer in question.accepted)
        limit = max(ANSWER_TOKENS, 2 * longest)
        if model.assets.template is not None:
            request = chat_request([*question.earlier, Message("user", question.text)], template_kwargs=NO_REASONING)
            return model.prepare(replace(request, sampling=_GREEDY, max_tokens=limit))
        labels = {"user": "Soru: ", "assistant": "Cevap: "}
        earlier = "".join(f"{labels.get(turn.role, '')}{turn.content}\n" for turn in question.earlier)
        return _complete(model, f"{earlier}Soru: {question.text}\nCevap:", limit, "\nSoru:")

    def _scores(self, reply: str, accepted: Sequence[str]) -> dict[str, Any]:
        exact, f1 = map(max, zip(*(turkish_overlap(reply, answer) for answer in accepted), strict=True))
        return {"correct": gives_answer(reply, accepted), "exact_match": exact, "f1": f1}


@dataclass(frozen=True)
class ReadingTask(QuestionTask):
    """XQuAD as lm-eval runs it: each question's text is the whole prompt, and the reply is one line."""

    def _prepare(self, model: Model, question: Question) -> Generation:
        return _complete(model, question.text, _XQUAD_TOKENS, "\n")

    def _scores(self, reply: str, accepted: Sequence[str]) -> dict[str, Any]:
        exact, f1 = squad_overlap(reply, accepted[0])
        turkish_exact, turkish_f1 = turkish_overlap(reply, accepted[0])
        return {"f1": f1, "exact_match": exact, "f1_turkish": turkish_f1, "exact_match_turkish": turkish_exact}


def _complete(model: Model, prompt: str, limit: int, stop: str) -> Generation:
    request = CompletionRequest(prompts=[prompt], parse_special=False, sampling=_GREEDY, max_tokens=limit, stop=[stop])
    return model.prepare(replace(request, owner=None))
