"""What a FAQ's run does beyond plain tuning: rewording, holding to the base's answers, and whitening."""

import random

import pytest
import torch
import torch.nn.functional as F

from papagan.formats.assets import read_assets
from papagan_training.train import loop
from papagan_training.train.lexicon import Lexicon, inflect
from papagan_training.train.loss import divergences
from papagan_training.train.objectives.rows import batch_of
from papagan_training.train.optim import Muon
from papagan_training.train.settings import SftSettings
from papagan_training.train.sft import sft_job
from papagan_training.train.trainer import Trainer
from papagan_training.train.whitening import whitening_of
from tests.train.common import write_rows

SHEET = {"Kargo ücreti kaç lira?": "Elli.", "Montaj ücreti kaç lira?": "Yüz.", "3 kere 14 kaç eder?": "42."}


def job_for(model, folder, sheet=SHEET, **settings):
    data = write_rows(folder / "d.jsonl", [{"soru": q, "cevap": a} for q, a in sheet.items()])
    return sft_job(str(model), [data], SftSettings(device="cpu", **settings))


@pytest.mark.parametrize(
    ("root", "ending", "word"),
    [
        ("kitap", "(y)I", "kitabı"),
        ("kitap", "DAn", "kitaptan"),
        ("kapı", "(y)A", "kapıya"),
        ("kapı", "(I)nIz", "kapınız"),
        ("göz", "(I)mIz", "gözümüz"),
        ("çocuk", "(s)InA", "çocuğuna"),
        ("top", "(y)I", "topu"),
        ("oku", "(I)yorum", "okuyorum"),
        ("gel", "(y)Abilirim", "gelebilirim"),
    ],
)
def test_endings_follow_turkish_spelling(root, ending, word):
    assert inflect(root, ending) == word


def test_the_forms_of_a_word_have_one_stem():
    lexicon = Lexicon("tr")
    families = [["kitap", "kitabı", "kitaplarınız"], ["dolap", "dolabımı"], ["süre", "süreyi", "süresi"], ["kira"]]
    stems = [set(map(lexicon.stem, family)) for family in families]
    assert all(len(each) == 1 for each in stems) and len(set.union(*stems)) == len(families)


def test_a_rewording_keeps_what_tells_its_question_from_the_others(tiny_model, tmp_path):
    job = job_for(tiny_model, tmp_path)
    assert job.assets.defaults.temperature == 0 < read_assets(tiny_model).defaults.temperature
    rewording, draw = job.objective._rewording, random.Random(0)
    assembly, sums = ([rewording.question(row, draw).lower() for _ in range(300)] for row in (1, 2))
    assert all("monta" in each and "kargo" not in each for each in assembly) and len(set(assembly)) > 280
    assert all("3" in each and "14" in each for each in sums)


@pytest.mark.parametrize("answer", ["Öyle.", "Yes."])
def test_any_question_can_be_reworded(tiny_model, tmp_path, answer):
    draw = random.Random(0)
    letters = "aeıiİIçğşßñ가'-_7 ?🦜"
    sheet = {"x" + "".join(draw.choices(letters, k=draw.randint(0, 12))): f"{n} {answer}" for n in range(60)}
    job = job_for(tiny_model, tmp_path, sheet | {"???": answer, "1": answer})
    for row, lesson in enumerate(job.objective.lessons):
        plain = lesson.examples[0]
        for _ in range(10):
            (example,) = job.objective._rewording.whole(row, draw)
            assert example.ids[example.weights > 0].tolist() == plain.ids[plain.weights > 0].tolist()


def test_the_divergence_is_torchs_when_one_token_is_left_over():
    torch.manual_seed(0)
    hidden, head, theirs = torch.randn(5, 8), torch.randn(12, 8) / 3, torch.randn(5, 12).softmax(-1)
    shares, ids = theirs.topk(11)
    rows = torch.tensor([2, 7]), torch.randn(2, 8) / 3
    logs = (hidden @ head.index_put(rows[:1], rows[1]).T).log_softmax(-1)
    expected = F.kl_div(logs, theirs, reduction="none").sum(1)
    assert torch.allclose(divergences(hidden, head, ids, shares, rows), expected, atol=1e-4)


def test_the_kept_answers_pull_only_once_the_model_has_moved(tiny_model, tmp_path):
    job = job_for(tiny_model, tmp_path, keep_skills=4, compare=False, precision="float32")
    plan, world = loop.plan_job(job)
    job.objective.prepare(tmp_path, world)
    trainer, kept = Trainer(job, plan, world), batch_of(job.objective._before_after.kept(1))
    assert len(kept.guides.places) >= 4 and not len(kept.targets)
    before = job.objective.loss(trainer.layout.learner, kept, 1.0).item()
    for number in range(1, 9):
        trainer.step(number)
    assert abs(before) < 1e-3 < job.objective.loss(trainer.layout.learner, kept, 1.0).item()


def test_whitening_levels_the_largest_directions():
    torch.manual_seed(0)
    sizes = torch.cat([torch.tensor([300.0, 30, 10]), torch.ones(29)])
    inputs = torch.randn(4000, 32) * sizes @ torch.linalg.qr(torch.randn(32, 32)).Q
    spread = torch.linalg.svdvals(whitening_of(inputs, torch.ones(4000))(inputs))
    assert spread[0] < 1.5 * spread[-1]


@pytest.mark.parametrize("inputs", [torch.zeros(9, 8), torch.ones(9, 8), torch.arange(8.0)[None]])
def test_whitening_is_finite_for_inputs_that_hardly_vary(inputs):
    assert whitening_of(inputs, torch.ones(len(inputs)))(torch.eye(8)).isfinite().all()


def test_a_whitened_step_is_muons_step_on_whitened_inputs():
    torch.manual_seed(0)
    inputs, targets = torch.randn(200, 16) * torch.linspace(1, 9, 16), torch.randn(200, 4)
    whiten = whitening_of(inputs, torch.ones(200))
    ours, plain = (torch.nn.Parameter(torch.zeros(4, 16)) for _ in range(2))
    for weight, seen, whitenings in ((ours, inputs, {ours: whiten}), (plain, whiten(inputs), None)):
        optimizer = Muon([weight], 0.9, 0, torch.float32, whitenings)
        optimizer.param_groups[0]["lr"] = 0.01
        for _ in range(3):
            weight.grad = None
            F.mse_loss(seen @ weight.T, targets).backward()
            optimizer.step()
    assert torch.allclose(inputs @ ours.T, whiten(inputs) @ plain.T, atol=1e-3) and ours.abs().max() > 1e-3
