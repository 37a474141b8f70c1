"""The training loop: steps, validation, checkpoints, and the ways in which a run ends."""

import gc
import logging
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from papagan.errors import PapaganError
from papagan.files import read_json, write_json
from papagan_training.common.checkpoints import Checkpoint, best_checkpoint, list_checkpoints
from papagan_training.train.cpu import prepare_processor
from papagan_training.train.job import Job, Result
from papagan_training.train.launch import on_stop_signals
from papagan_training.train.plan import Plan, make_plan
from papagan_training.train.report import Report, describe_plan, plot_curves
from papagan_training.train.run_folder import RESULT, claim, export, prune, save_checkpoint
from papagan_training.train.saving import read_state
from papagan_training.train.trainer import Diverged, Trainer
from papagan_training.train.world import World, join

logger = logging.getLogger(__name__)


class Interrupted(PapaganError):
    """A signal asked the run to stop, and it has saved."""

    def __init__(self, step: int, number: int) -> None:
        super().__init__(f"Stopped and saved at step {step:,}. Run the same command to go on.")
        self.exit_code = 128 + number


@dataclass
class State:
    """All that a checkpoint needs beside tensors. Batches and dropout follow from the step."""

    step: int = 0
    tokens: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    loss_scale: float = 1.0
    reading: dict[str, float] = field(default_factory=dict)  # the validation figures at this step
    best_loss: float | None = None
    best_step: int = 0
    worse: int = 0  # validations in a row above the best by the margin
    stopped: str | None = None

    def judge(self, job: Job) -> None:
        """Take in the figures of a validation, and decide whether the run ends early."""
        rule, steps, loss = job.settings.validation, job.steps, self.reading.get("validation_loss")
        self.stopped = job.objective.reached(self.reading) if self.step < steps else None
        if loss is None:
            return
        if self.best_loss is None or loss < self.best_loss:
            self.best_loss, self.best_step = loss, self.step
        self.worse = self.worse + 1 if loss > self.best_loss + rule.margin else 0
        if 0 < rule.patience <= self.worse and self.step < steps:
            self.stopped = (
                f"the validation loss stayed more than {rule.margin:g} above its best ({self.best_loss:.4f} at step "
                f"{self.best_step:,}) for {self.worse} validations in a row, as it does when a model overfits"
            )


def plan_job(job: Job) -> tuple[Plan, World]:
    prepare_processor(job.settings.threads)
    world = join(job.settings.device)
    return make_plan(job, world), world


def train(job: Job, out: Path) -> Result:
    """Start the job in `out`, or go on with it there, and export its best checkpoint. Every process calls this."""
    plan, world = plan_job(job)
    with world.leaving_at_once(unless=Interrupted), ExitStack() as stack, _explaining(out, plan):
        with world.together():
            if world.first:
                stack.enter_context(claim(out, job))
        last = next(reversed(list_checkpoints(out)), None)
        if (out / RESULT).exists() and (out / "model/config.json").exists():
            _say(world, f"{out} is finished already.")
            return _result(out, job)
        if last is None or not (last.step == job.steps or last.state["stopped"]):
            if any(out.glob("model/*")) or (out / "adapter").exists():
                raise PapaganError(f"{out} holds a model, but its run is not finished. Move that model away first.")
            _say(world, describe_plan(plan))
            _check_memory(plan)
            job.objective.prepare(out, world)
            _take_steps(job, plan, world, out, last)
            gc.collect()  # the trainer's memory, before the export needs it
        with world.together():
            if world.first:
                _finish(out, job, world)
        return _result(out, job)


def _check_memory(plan: Plan) -> None:
    if plan.device == "cpu" and plan.memory > 1.25 * plan.free_memory:
        raise PapaganError(
            f"This run needs about {plan.memory / 1e9:.0f} GB of memory, and {plan.free_memory / 1e9:.0f} GB is free. "
            "Train a smaller model, or use a GPU."
        )


def _take_steps(job: Job, plan: Plan, world: World, out: Path, last: Checkpoint | None) -> None:
    trainer, state = Trainer(job, plan, world), State(**last.state) if last else State()
    if last:
        read_state(trainer, last.path)
        trainer.loss_scale = state.loss_scale if trainer.scaled and state.loss_scale > 1 else trainer.loss_scale
        _say(world, f"Going on from step {state.step:,}.")
    elif not job.tuning:
        trainer.fill(job.first_weights(trainer.weights))
    rule, validates = job.settings.checkpoints, job.objective.validates
    with ExitStack() as stack, _catching_signals() as caught:
        with world.together():
            report = Report(out, plan, state.step, job.settings.tensorboard, stack) if world.first else None
        if validates and job.start and state.step == 0:
            state.reading = trainer.validate()
            _record(world, report, {"step": 0, "tokens": 0} | state.reading)
            # The start competes for the export. Patience ignores it, as the loss often rises with a fresh warm-up.
            if "validation_loss" in state.reading and not last:
                save_checkpoint(out, trainer, asdict(state), state.reading["validation_loss"])
        saved = time.monotonic()
        while state.step < job.steps and not state.stopped:
            row = _step(trainer, plan, state)
            if validates and (state.step % job.validate_every == 0 or state.step == job.steps):
                state.reading = trainer.validate()
                state.judge(job)
            _record(world, report, row | state.reading)
            late = rule.minutes is not None and time.monotonic() - saved > 60 * rule.minutes
            # Clocks and signals differ between processes, so they agree first.
            overdue, signalled = world.sum(late, bool(caught))
            counted = rule.every is not None and state.step % rule.every == 0
            if overdue or signalled or counted or state.stopped or state.step in (job.steps, state.best_step):
                with world.together():
                    if report:
                        report.sync()
                save_checkpoint(out, trainer, asdict(state), state.reading.get("validation_loss"))
                saved = time.monotonic()
            if signalled:
                raise Interrupted(state.step, caught[0] if caught else signal.SIGTERM)


def _step(trainer: Trainer, plan: Plan, state: State) -> dict[str, Any]:
    started = time.perf_counter()
    step = trainer.step(state.step + 1)
    if trainer.world.device.type != "cpu":
        trainer.world.sum(0)  # waits for the optimiser's kernels, so that they are timed too
    seconds = time.perf_counter() - started
    state.step, state.tokens, state.seconds = state.step + 1, state.tokens + step.tokens, state.seconds + seconds
    state.loss, state.loss_scale, state.reading = step.loss, trainer.loss_scale, {}
    speed = step.tokens / seconds
    return step._asdict() | {
        "step": state.step,
        "tokens": state.tokens,
        "seconds": round(state.seconds, 3),
        "tokens_per_second": round(speed, 1),
        "mfu": round(speed * plan.flops_per_token / plan.peak_flops, 4),
    }


def _record(world: World, report: Report | None, row: dict[str, Any]) -> None:
    with world.together():
        if report:
            report.add({"step": row["step"]} | row)


def _finish(out: Path, job: Job, world: World) -> None:
    best, state = best_checkpoint(out), State(**list_checkpoints(out)[-1].state)
    if state.stopped:
        logger.info("Stopped at step %s: %s.", f"{state.step:,}", state.stopped)
    prune(out, job.settings.checkpoints.keep)
    export(out, job, best)
    plot_curves(out)
    if best.step == 0:
        logger.warning("No step lowered the validation loss, so the model is the one that the run began with.")
    figures = {key: best.state["reading"].get(key) for key in ("validation_loss", "perplexity", "bits_per_character")}
    totals = {"steps": state.step, "tokens": state.tokens, "seconds": round(state.seconds, 1), "loss": state.loss}
    ending = {"best_step": best.step, "stopped": state.stopped} | job.objective.conclude(out, world)
    write_json(out / RESULT, totals | figures | ending)


def _result(out: Path, job: Job) -> Result:
    list(out.iterdir())  # an NFS client would go on believing that the file is absent, until it opens the folder
    record = read_json(out / RESULT)
    return Result(model=str(out / "model"), adapter=str(out / "adapter") if job.tuning else None, **record)


def _say(world: World, text: str) -> None:
    if world.first:
        logger.info("%s", text)


@contextmanager
def _explaining(out: Path, plan: Plan) -> Iterator[None]:
    """Say what is left, and what to do, when the numbers, the memory, the compiler or the disk give out."""

    def left() -> str:
        found = list_checkpoints(out)
        return f"The last checkpoint, {found[-1].path}, is intact." if found else "There is no checkpoint yet."

    try:
        yield
    except Diverged as error:
        wider = "Some models overflow float16: try --set precision=float32. " * (plan.precision == "float16")
        raise Diverged(f"{error} {left()} {wider}If the loss was rising, start a new run with a lower --lr.") from None
    except torch.OutOfMemoryError:
        advice = "Run again with --set activation_checkpointing=true, a smaller micro_batch_tokens, or more devices."
        raise PapaganError(f"The device ran out of memory. {left()} {advice}") from None
    except RuntimeError as error:
        if not (plan.compile and isinstance(error, torch._dynamo.exc.TorchDynamoException)):
            raise
        cause = str(error).strip().partition("\n\n")[0]
        raise PapaganError(f"torch.compile failed: {cause}\nRun again with --set compile=false.") from None
    except (OSError, SafetensorError) as error:
        if not out.is_dir():
            raise
        advice = "If the disk is full, make room. Then run the same command to go on."
        raise PapaganError(f"Could not read or write {out}: {error}. {left()} {advice}") from None


@contextmanager
def _catching_signals() -> Iterator[list[int]]:
    """SIGTERM and Ctrl-C let the step end and be saved. A second Ctrl-C does not wait."""
    caught: list[int] = []
    when: list[float] = []

    def note(number: int) -> None:
        # A launcher passes on the terminal's Ctrl-C, so its processes get two for one.
        if number == signal.SIGINT and caught and time.monotonic() - when[0] > 1:
            raise KeyboardInterrupt
        caught.append(number)
        when.append(time.monotonic())

    with on_stop_signals(note):
        yield caught
