"""One optimiser step, and one validation."""

import logging
import math
import zlib
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from papagan.checkpoint.folder import load_model
from papagan.errors import PapaganError
from papagan.model.transformer import Papagan
from papagan_training.train.job import Job
from papagan_training.train.layout import Layout
from papagan_training.train.optim import build_optimizers, rate_share
from papagan_training.train.plan import Plan
from papagan_training.train.whitening import whiten_adapters
from papagan_training.train.world import World, local, local_part

logger = logging.getLogger(__name__)

T = TypeVar("T")
# float16 gradients underflow unless the loss is scaled up. The scale halves on overflow, and doubles now and then.
_FIRST_LOSS_SCALE = 2.0**16
_LOSS_SCALE_GROWS_EVERY = 1000


class Diverged(PapaganError):
    """A loss, a gradient or a weight is not a finite number."""


class Step(NamedTuple):
    loss: float
    gradient_norm: float
    lr: float
    tokens: int


class Trainer:
    """A model on its devices with its optimisers. A model that is trained whole has no weights until `fill`."""

    def __init__(self, job: Job, plan: Plan, world: World) -> None:
        self.job, self.world = job, world
        self.micro_tokens = plan.micro_batch_tokens
        self.scaled = plan.dtype == torch.float16
        self.loss_scale = _FIRST_LOSS_SCALE if self.scaled else 1.0
        whitenings = {}
        if job.tuning and job.start:
            # Sharded, frozen weights are small already, and FSDP gathers one type at a time.
            model = load_model(job.start, plan.dtype if world.size == 1 else torch.float32)
            torch.manual_seed(job.settings.seed)
            job.tuning.apply(model).eval()
            sample = job.objective.whitening_sample()
            if sample and world.size == 1:
                whitenings = whiten_adapters(model.to(world.device), sample, plan.dtype)
            elif sample:  # the whole model may not fit one device
                whitenings = whiten_adapters(model, sample, torch.float32)
            model.train()
        else:
            model = Papagan.skeleton(job.config)
        options = {"recompute": plan.activation_checkpointing, "compiled": plan.compile}
        if world.size == 1:
            self.layout = Layout(model, world, plan.dtype, **options)
        else:
            from papagan_training.train.parallel import Sharded

            self.layout = Sharded(model, world, plan.dtype, job.parallel, **options)
        self.weights = {name: weight for name, weight in self.layout.weights.items() if weight.requires_grad}
        self.optimizers = build_optimizers(self.weights, job.settings.optimizer, plan.dtype, whitenings)

    @torch.no_grad()
    def fill(self, tensors: Iterable[tuple[str, Tensor]]) -> None:
        """Set every trainable weight from whole tensors."""
        left = dict(self.weights)
        for name, tensor in tensors:
            if name in left:
                weight = left.pop(name)
                local(weight).copy_(local_part(tensor, weight))
        if left:
            raise PapaganError(f"The weights to start from lack {next(iter(left))}.")

    def step(self, number: int) -> Step:
        settings = self.job.settings
        while True:
            loss, norm, tokens = self._shrinking(lambda: self._gradients(number))
            if math.isfinite(loss) and math.isfinite(norm):
                break
            if not math.isfinite(loss) or self.loss_scale <= 1:
                what = "gradient" if math.isfinite(loss) else "loss"
                raise Diverged(f"The {what} is not a finite number at step {number:,}.")
            self.loss_scale /= 2
        clip = settings.optimizer.clip
        factor = (min(1.0, clip / (norm + 1e-6)) if clip else 1.0) / self.loss_scale
        if factor != 1:
            for gradient in self._local_gradients().values():
                gradient.mul_(factor)
        lr = self.job.lr * rate_share(settings.schedule, number, self.job.steps)
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = lr
            optimizer.step()
        self._forget_gradients()
        if self.scaled and number % _LOSS_SCALE_GROWS_EVERY == 0:
            self.loss_scale *= 2
        return Step(loss, norm, lr, tokens)

    def _gradients(self, number: int) -> tuple[float, float, int]:
        layout = self.layout
        self._forget_gradients()
        if self.job.tuning and self.job.tuning.lora.dropout:
            torch.manual_seed(zlib.crc32(f"{self.job.settings.seed} {number} {layout.part.rank}".encode()))
        work = self.job.objective.step(number, layout.part, self.micro_tokens)
        # Every target of the step weighs the same, in whichever batch it is. FSDP averages over processes: undo that.
        total = layout.learn(self.job.objective, work.batches, self.loss_scale * layout.part.of / work.weight)
        squares = [g.norm().square() / layout.copies(name) for name, g in self._local_gradients().items()]
        loss, square = self.world.sum(total, torch.stack(squares).sum())
        loss /= self.loss_scale * layout.part.of * layout.loss_copies
        return loss, math.sqrt(square) / self.loss_scale, work.tokens

    def _local_gradients(self) -> dict[str, Tensor]:
        return {name: local(weight.grad) for name, weight in self.weights.items() if weight.grad is not None}

    def _forget_gradients(self) -> None:
        for weight in self.weights.values():
            weight.grad = None

    def validate(self) -> dict[str, float]:
        layout, objective = self.layout, self.job.objective

        def measure() -> dict[str, float]:
            work = objective.validation(layout.part, self.micro_tokens)
            sums = self.world.sum(*layout.measure(objective, work.batches) / layout.loss_copies)
            if not all(map(math.isfinite, sums)):
                raise Diverged("The validation loss is not a finite number.")
            return objective.figures(sums, work)

        layout.learner.eval()
        figures = self._shrinking(measure)
        layout.learner.train()
        return figures

    def _shrinking(self, work: Callable[[], T]) -> T:
        """Do the work again with smaller micro-batches if the estimate of memory was too hopeful."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError:
                smaller, _ = self.job.objective.micro_tokens(self.layout.part.of, self.micro_tokens // 2)
                # With several processes, the others wait inside a collective call and cannot be told.
                if self.world.size > 1 or not 0 < smaller < self.micro_tokens:
                    raise
            self.micro_tokens = smaller
            logger.warning("Out of memory: going on with micro-batches of %s tokens.", f"{smaller:,}")
            torch.cuda.empty_cache()
