"""A step's arithmetic, against plain torch and transformers."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM

from papagan.model.config import PRESETS
from papagan.model.transformer import Papagan
from papagan.tokenizer import load_tokenizer
from papagan_training.shards.reader import Shards
from papagan_training.shards.windows import TrainingWindows
from papagan_training.shards.writer import write_shards
from papagan_training.train import loss, plan
from papagan_training.train.learner import Learner, prepare_block
from papagan_training.train.loop import plan_job
from papagan_training.train.loss import IGNORED
from papagan_training.train.objectives import Part
from papagan_training.train.optim import Muon, rate_share
from papagan_training.train.pretrain import pretrain_job
from papagan_training.train.settings import PretrainSettings, Schedule
from papagan_training.train.trainer import Trainer
from papagan_training.train.world import World
from tests import tiny
from tests.train.common import small


def trainer_for(job):
    trainer = Trainer(job, *plan_job(job))
    trainer.fill(job.first_weights(trainer.weights))
    return trainer


def losses(shards, steps=4, **changes):
    trainer = trainer_for(pretrain_job(shards, small(**changes)))
    return [trainer.step(number).loss for number in range(1, steps + 1)]


@pytest.mark.parametrize("family", ["tiny_model", "tiny_neox"])
def test_the_loss_follows_a_plain_transformers_loop(request, shards, family):
    folder = request.getfixturevalue(family)
    optimizer = {"name": "adamw", "lr": 1e-3}
    given = {"init": str(folder), "context": 32, "batch_tokens": 256, "micro_batch_tokens": 64, "steps": 12}
    job = pretrain_job(shards, PretrainSettings(**given, optimizer=optimizer, device="cpu", precision="float32"))
    ours, theirs = trainer_for(job), AutoModelForCausalLM.from_pretrained(folder)
    groups = [
        {"params": [p for p in theirs.parameters() if p.ndim == dims], "weight_decay": decay}
        for dims, decay in ((2, 0.1), (1, 0.0))
    ]
    adamw, seen = torch.optim.AdamW(groups, betas=(0.9, 0.95)), []
    for number in range(1, 13):
        step = ours.step(number)
        (batch,) = job.objective.step(number, Part(), 256).batches
        ids = torch.cat([batch.tokens, batch.targets[:, -1:]], dim=1)
        expected = theirs(ids, labels=ids).loss
        expected.backward()
        norm = torch.nn.utils.clip_grad_norm_(theirs.parameters(), 1.0)
        for group in adamw.param_groups:
            group["lr"] = step.lr
        adamw.step()
        adamw.zero_grad()
        assert step.loss == pytest.approx(expected.item(), abs=2e-5)
        assert step.gradient_norm == pytest.approx(norm.item(), rel=1e-3) and norm > 1
        seen.append(step.loss)
    assert seen[-1] < seen[0] - 0.3
    (batch,) = job.objective.validation(Part(), 256).batches[-1:]
    assert (batch.targets == IGNORED).any()
    batches = job.objective.validation(Part(), 256).batches
    logits = torch.cat([theirs(batch.tokens).logits.flatten(0, 1) for batch in batches])
    targets = torch.cat([batch.targets.flatten() for batch in batches])
    reading = ours.validate()
    assert reading["validation_loss"] == pytest.approx(F.cross_entropy(logits, targets).item(), abs=1e-4)
    bits = F.cross_entropy(logits, targets, reduction="sum").item() / torch.log(torch.tensor(2.0)).item()
    text = job.assets.tokenizer.decode(targets[targets != IGNORED].tolist())
    assert reading["bits_per_character"] == pytest.approx(bits / len(text), rel=1e-3)


@pytest.mark.parametrize("tokens", [0, 5, 700])
@pytest.mark.parametrize("frozen", [False, True])
def test_the_sliced_loss_and_its_gradients_are_the_plain_ones(monkeypatch, tokens, frozen):
    monkeypatch.setitem(loss.SLICE_LOGITS, "cpu", 1)
    torch.manual_seed(tokens)
    hidden, head = torch.randn(tokens, 16, requires_grad=True), torch.randn(50, 16, requires_grad=not frozen)
    ids, rows = torch.tensor([2, 17]), torch.randn(2, 16, requires_grad=True)
    targets = torch.randint(50, (tokens,)).masked_fill(torch.rand(tokens) < 0.3, IGNORED)
    ours = loss.head_loss(hidden, head, targets, 0.25, (ids, rows) if frozen else None)
    logits = hidden @ (head.index_copy(0, ids, rows) if frozen else head).T
    plain = 0.25 * F.cross_entropy(logits, targets, reduction="sum")
    torch.testing.assert_close(ours[0], plain)
    leaves = [hidden, rows if frozen else head]
    got, expected = (torch.autograd.grad(3 * each.sum(), leaves) for each in (ours, plain))
    torch.testing.assert_close(got, expected, atol=1e-4, rtol=1e-4)


def test_micro_batches_and_recomputation_change_nothing(shards):
    whole = losses(shards)
    assert losses(shards, micro_batch_tokens=32) == pytest.approx(whole, abs=1e-5)
    assert losses(shards, activation_checkpointing=True) == whole
    assert losses(shards, seed=1) != pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_16_bit_arithmetic_stays_near_float32(shards, precision):
    found, exact = losses(shards, precision=precision), losses(shards)
    assert found == pytest.approx(exact, abs=0.02) and found != exact


def test_a_trained_gpt_neox_keeps_its_perplexity_under_auto(pythia, tmp_path):
    """In bfloat16 it is several times as high."""
    text = "The committee met on Tuesday to discuss the budget, and agreed to publish its report in the spring. "
    write_shards(tmp_path / "s", load_tokenizer(pythia), [("a", f"{n}. {text}") for n in range(40)], validation=0.1)
    given = {"init": str(pythia), "context": 32, "batch_tokens": 32, "validation_tokens": 64, "device": "cpu"}
    job = pretrain_job(tmp_path / "s", PretrainSettings(**given))
    batches = job.objective.validation(Part(), 32).batches
    theirs = AutoModelForCausalLM.from_pretrained(pythia, dtype=torch.float32).requires_grad_(False)
    logits = torch.cat([theirs(batch.tokens).logits[0] for batch in batches])
    expected = F.cross_entropy(logits, torch.cat([batch.targets[0] for batch in batches])).exp().item()
    assert trainer_for(job).validate()["perplexity"] == pytest.approx(expected, rel=0.01)


def test_a_float16_step_that_overflows_is_taken_again_at_a_lower_scale(shards):
    trainer = trainer_for(pretrain_job(shards, small(precision="float16")))
    trainer.loss_scale = 2.0**30
    steps = [trainer.step(number) for number in (1, 2)]
    assert 1 < trainer.loss_scale < 2**26
    assert [step.loss for step in steps] == pytest.approx(losses(shards, 2), abs=0.01)
    assert all(weight.dtype == torch.float32 for weight in trainer.weights.values())


def test_running_out_of_memory_halves_the_micro_batch(shards):
    trainer = trainer_for(pretrain_job(shards, small()))
    room = 64

    def scarce(_, inputs):
        if inputs[0].numel() > room:
            raise torch.OutOfMemoryError

    trainer.layout.learner.register_forward_pre_hook(scarce)
    assert [trainer.step(number).loss for number in (1, 2)] == pytest.approx(losses(shards, 2), abs=1e-5)
    assert trainer.micro_tokens == 64
    room = 16
    with pytest.raises(torch.OutOfMemoryError):
        trainer.step(3)


def test_the_steps_take_each_window_in_turn(shards):
    data, windows = pretrain_job(shards, small()).objective, TrainingWindows(Shards(shards), 32, 0, {})
    taken = torch.cat([batch.tokens for number in (1, 2, 3) for batch in data.step(number, Part(), 64).batches])
    assert taken.tolist() == [windows[n][:-1].tolist() for n in range(24)]


def test_short_windows_hold_the_same_tokens(shards):
    data = pretrain_job(shards, small(short_windows={"context": 8, "share": 0.5})).objective
    plain = pretrain_job(shards, small()).objective
    for number, shape in ((3, (32, 8)), (4, (8, 32))):
        (batch,), (whole,) = (each.step(number, Part(), 256).batches for each in (data, plain))
        assert batch.tokens.shape == shape and torch.equal(batch.targets.flatten(), whole.targets.flatten())


@pytest.mark.parametrize("shape", [(24, 64), (64, 24)])
def test_muon_takes_the_steps_of_torch_s(shape):
    torch.manual_seed(0)
    start = torch.randn(shape)
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    optimizers = [Muon([ours], 0.95, 0.1, torch.float32), torch.optim.Muon([theirs], adjust_lr_fn="match_rms_adamw")]
    for _ in range(3):
        ours.grad = torch.randn(shape)
        theirs.grad = ours.grad.clone()
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = 0.1
            optimizer.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()  # torch's rounds to bfloat16


def test_a_gpu_s_rating_goes_by_its_whole_name():
    names = ("NVIDIA A100-SXM4-80GB", "NVIDIA L40S", "NVIDIA RTX A1000")
    assert [plan.rated_flops(name) for name in names] == [312e12, 362e12, None]


def test_schedules():
    cosine = [rate_share(Schedule(name="cosine", warmup=500, floor=0.1), step, 15_000) for step in range(1, 15_001)]
    assert (cosine[0], cosine[499], cosine[500]) == (1 / 500, 1, 1)
    assert (cosine[7750], cosine[-1]) == pytest.approx((0.55, 0.1), abs=1e-6)
    wsd = [rate_share(Schedule(name="wsd", warmup=0.2, decay=0.4), step, 10) for step in range(1, 11)]
    assert wsd == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
    assert rate_share(Schedule(), 1, 1) == rate_share(Schedule(warmup=0), 1, 1) == 1


@pytest.mark.parametrize("recompute", [False, True])
def test_every_block_compiles_to_the_same_single_graph(monkeypatch, recompute):
    graphs, real = [], torch.compile

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda function: real(function, backend=backend, fullgraph=True))
    monkeypatch.setattr(loss, "_kernel", loss._kernel.__wrapped__)
    ids, gradients = torch.randint(512, (2, 9)), []
    for compiled in (True, False):
        model = tiny.random_model(replace(tiny.LLAMA, layers=3)).requires_grad_()
        for block in model.blocks:
            prepare_block(block, recompute=recompute, compiled=compiled)
        Learner(model, torch.float32, compiled=compiled)(ids[:, :-1], ids[:, 1:], scale=1.0).backward()
        gradients.append({name: weight.grad for name, weight in model.named_parameters()})
    assert len(graphs) == 2  # the block and the loss
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("config", [replace(tiny.LLAMA, kv_heads=None), tiny.NEOX])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_estimate_of_activations_is_a_little_above_what_autograd_keeps(config, dtype):
    config = replace(config, layers=12)
    learner, kept = Learner(Papagan(config), dtype), []
    for rows in (2, 4):
        storages = {}

        def note(tensor, storages=storages):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            learner(*torch.randint(512, (2, rows, 16)), scale=1.0)
        kept.append(sum(storages.values()))
    assert 1 <= plan.activation_bytes(config, dtype, False) / ((kept[1] - kept[0]) / 32) < 1.6


@pytest.mark.parametrize(
    ("free", "micro", "recompute"), [(84e9, 16_384, False), (42e9, 4096, False), (30e9, 2048, True)]
)
def test_the_micro_batch_of_the_card_s_run_fits_the_device(monkeypatch, shards, free, micro, recompute):
    monkeypatch.setattr(plan, "_room", lambda world: int(free))
    monkeypatch.setattr(plan, "_peak_flops", lambda *_: 989e12)
    monkeypatch.setattr(plan, "has_bfloat16", lambda device: True)
    monkeypatch.setattr(plan, "_has_triton", lambda device: True)
    monkeypatch.setattr(plan, "describe_device", str)
    monkeypatch.setattr(World, "least", lambda self, value: value)
    job = pretrain_job(shards, PretrainSettings(preset="papagan-1.3b"))
    found = plan.make_plan(replace(job, config=PRESETS["papagan-1.3b"]), World(torch.device("cuda", 0)))
    assert (found.micro_batch_tokens, found.activation_checkpointing) == (micro, recompute)
    assert found.memory < free and found.compile and found.precision == "bfloat16"
    assert (found.parameters, found.tokens) == (1_279_887_360, 983_040_000)
