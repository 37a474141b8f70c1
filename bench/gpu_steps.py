"""One step of bench/gpu.py. Its last line is its result, and it exits with 1 if a check fails."""

import argparse
import math
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from random_model import write_random_model

import papagan
from papagan.checkpoint.folder import load_model
from papagan.checkpoint.locate import MINI
from papagan.engine.request import Request
from papagan.formats.adapter import Adapter, LowRank, write_adapter
from papagan.model.config import PRESETS, PapaganConfig, parameter_shapes
from papagan.sampling import Sampling

MODELS = Path(__file__).parent / "models"
SHAPES = PRESETS | {"tiny": PapaganConfig(vocab_size=2000, layers=2, width=128, heads=2, mlp_width=256, context=512)}
TOLERANCE = 0.1  # in log-probability, on average; a wrong kernel misses by ten times as much
# Model-written.
TURKISH = (
    "Sabah erkenden kalkıp pazara gittik; üç kilo elma ve biraz peynir aldık. Belediye, yeni köprünün gelecek yıl "
    "açılacağını duyurdu. Şehrin en önemli sorunu hâlâ ulaşım olsa da, son yıllarda otobüs seferleri sıklaştı ve "
    "öğrenciler okula daha kolay gidiyor. Akşam olunca sahilde yürüdük, sonra da eski bir kahvede çay içtik."
)


def model_folder(options):
    MODELS.mkdir(exist_ok=True)
    folder = MODELS / f"random-{options.preset}"
    with FileLock(MODELS / "random.lock"):  # the checks run side by side
        if not folder.exists():
            write_random_model(folder, SHAPES[options.preset])
    return folder


def write_adapters(parent, config, count):
    """Of rank 16 on attention, as `papagan sft` makes them: each one's name, folder and contents."""
    rng, written = np.random.default_rng(0), {}
    for name in (f"adapter-{n}" for n in range(count)):
        adapter = Adapter()
        for weight, shape in parameter_shapes(config).items():
            if ".attn." in weight and len(shape) == 2:
                module, a = weight.removesuffix(".weight"), rng.normal(0, 0.03, (16, shape[1])).astype(np.float32)
                if config.family == "gpt_neox" and module.endswith((".k", ".v")):  # stored with q, as one matrix
                    a = adapter.low_rank[f"{module[:-1]}q"].a
                adapter.low_rank[module] = LowRank(a, rng.normal(0, 0.03, (shape[0], 16)).astype(np.float32), 2.0)
        (parent / name).mkdir()
        write_adapter(parent / name, config, adapter, "random")
        written[name] = parent / name, adapter
    return written


def narrowest(options):
    """In a rehearsal 16 bits stand in for int8, which the torch back end has only on CUDA."""
    return {"dtype": "float16"} if options.device == "cpu" else {"quantize": "int8"}


def serve(folder, options, **settings):
    model = papagan.load(folder, backend="torch", device=options.device, cache_tokens=8192, **settings)
    print(model.info)
    if options.device != "cpu" and "Triton" not in model.info.kernels:
        sys.exit(f"The kernels failed their check at start: {model.info.kernels}")
    return model


@torch.inference_mode()
def exact_logprobs(model, ids, start):
    tokens = torch.tensor([ids], device=model.head_weight.device)
    logprobs = model.logits(model(tokens)[0, start - 1 : -1]).log_softmax(-1)
    return logprobs.gather(-1, tokens[0, start:, None])[:, 0].cpu().numpy()


def check_mini(options):
    """Real weights: perplexity within 1 % of float32."""
    reference, changes = load_model(MINI, torch.float32, options.device), {}
    for settings in ({}, narrowest(options)):
        with serve(MINI, options, **settings) as served:
            ids = served.text_prompt(TURKISH)
            scores = served.run([Request(ids, max_tokens=0, score_from=1)])[0].prompt_scores
        losses = exact_logprobs(reference, ids, 1) - [score.logprob for score in scores]
        changes[served.info.dtype] = math.expm1(losses.mean())
    print("Perplexity over float32:", ", ".join(f"{name} {change:+.2%}" for name, change in changes.items()))
    return all(abs(change) < 0.01 for change in changes.values())


@torch.inference_mode()
def check_full_size(options, quantised=False, adapters=0):
    """One sequence, then a batch with prompts of every size and a penalty, against the plain model in float32."""
    folder, config = model_folder(options), SHAPES[options.preset]
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        written = write_adapters(Path(scratch), config, adapters)
        names, requests = [*written, None], []
        for number, size in enumerate((128, 1, 5, 40, 300, 70)):
            sampling = Sampling(seed=0, repetition_penalty=1.2 if size == 40 else 1.0)
            prompt = rng.integers(300, config.vocab_size - 100, size).tolist()
            adapter = names[number % len(names)]
            requests.append(Request(prompt, sampling, 16, ignore_eos=True, logprobs=0, adapter=adapter))
        settings = narrowest(options) if quantised else {}
        with serve(folder, options, adapters={n: path for n, (path, _) in written.items()}, **settings) as served:
            results = served.run(requests[:1]) + served.run(requests[1:])
    errors = []
    for name in names:
        reference = load_model(folder, torch.float32, options.device)
        for module, (a, b, scale) in written[name][1].low_rank.items() if name else ():
            weight = reference.get_parameter(f"{module}.weight")
            weight += scale * torch.tensor(b, device=weight.device) @ torch.tensor(a, device=weight.device)
        for request, result in zip(requests, results, strict=True):
            if request.adapter == name:
                exact = exact_logprobs(reference, [*request.prompt, *result.tokens], len(request.prompt))
                errors.append(np.abs(exact - [score.logprob for score in result.scores]).mean())
                print(f"A prompt of {len(request.prompt)} on {name or 'the base'}: {errors[-1]:.4f}")
        del reference
    print(f"{served.info.dtype}: log-probabilities differ from float32 by at most {max(errors):.4f} on average")
    return all(error < TOLERANCE for error in errors)


def training_job(options, *settings):
    from train import make_job

    tiny = ["model.layers=2", "context=64", "batch_tokens=128"] if options.preset == "tiny" else []
    given = [f"device={options.device}", *settings, *tiny]
    return make_job(argparse.Namespace(gpu=options.preset != "tiny", settings=given, steps=4))


def check_training(options):
    """Two layers at full width: the loss and the gradient's norm, before and after a step of the optimiser."""
    from papagan_training.train.loop import plan_job
    from papagan_training.train.trainer import Trainer

    figures = []
    for settings in (["precision=float32", "compile=false"], ["precision=auto"]):
        job = training_job(options, "model.layers=2", "batch_tokens=4096", *settings)
        plan, world = plan_job(job)
        trainer = Trainer(job, plan, world)
        trainer.fill(job.first_weights(trainer.weights))
        figures.append(np.array([(step.loss, step.gradient_norm) for step in map(trainer.step, (1, 2))]))
    loss, norm = np.abs(figures[1] / figures[0] - 1).max(0)
    print(f"{plan.dtype} against float32: the loss differs by {loss:.2%}, the gradient's norm by {norm:.2%}")
    return loss < 0.01 and norm < 0.05


def time_serving(options, quantised=False):
    """Over HTTP: prompts of 128 tokens, answers of 128."""
    import servers
    from load import measure

    flags = [word for name, value in narrowest(options).items() for word in (f"--{name}", value)] if quantised else []
    with servers.papagan(model_folder(options), "--backend", "torch", "--device", options.device, *flags) as server:
        one, many = (median_of(partial(measure, server.url, clients, 128, options.tokens)) for clients in (1, 64))
    print(
        f"1 client {one.tokens_per_second:,.0f} tokens/s, first token {one.first_token_ms:.1f} ms; "
        f"64 clients {many.tokens_per_second:,.0f} tokens/s; start {server.start_seconds:.0f} s"
    )
    return True


def time_adapters(options):
    import servers
    from load import ask_together, make_prompt, summarise

    def eight_clients(url, names):
        body = {"max_tokens": options.tokens, "temperature": 0, "ignore_eos": True}
        bodies = [body | {"model": names[n % len(names)], "prompt": make_prompt(128)} for n in range(8)]
        return summarise(ask_together(f"{url}/completions", bodies))

    with tempfile.TemporaryDirectory() as scratch:
        written = write_adapters(Path(scratch), SHAPES[options.preset], 4)
        flags = [f"--adapter={name}={path}" for name, (path, _) in written.items()]
        with servers.papagan(model_folder(options), "--backend", "torch", "--device", options.device, *flags) as server:
            base, mixed = (
                median_of(partial(eight_clients, server.url, names)) for names in (["papagan"], list(written))
            )
    speeds = mixed.tokens_per_second, base.tokens_per_second
    print(
        f"8 clients on 4 adapters {speeds[0]:,.0f} tokens/s, on the base {speeds[1]:,.0f}: {speeds[0] / speeds[1]:.0%}"
    )
    return True


def median_of(run):
    """The median of three runs, after one that warms up."""
    run()
    return sorted((run() for _ in range(3)), key=lambda measure: measure.tokens_per_second)[1]


def time_training(options):
    from train_common import speed, time_ours

    seconds, tokens, plan = time_ours(training_job(options))
    rate = speed(seconds, tokens)
    print(f"{plan.device}: {rate:,.0f} tokens/s, MFU {rate * plan.flops_per_token / plan.peak_flops:.1%}")
    return True


STEPS = {
    "mini": check_mini,
    "16-bit": check_full_size,
    "int8": partial(check_full_size, quantised=True),
    "adapters": partial(check_full_size, adapters=2),
    "training": check_training,
    "16-bit-speed": time_serving,
    "int8-speed": partial(time_serving, quantised=True),
    "adapters-speed": time_adapters,
    "training-speed": time_training,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=STEPS)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--preset", choices=SHAPES, default="papagan-1.3b")
    arguments = parser.parse_args()
    arguments.tokens = 8 if arguments.preset == "tiny" else 128
    sys.exit(not STEPS[arguments.step](arguments))
