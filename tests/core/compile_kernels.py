"""Compiles the launches of real steps for an H100 and a T4, which needs no GPU. The interpreter accepts more."""

from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from papagan.backends.torch import graphs, kernels
from papagan.backends.torch.attention import Cache
from papagan.backends.torch.fused import FusedModel
from papagan.backends.torch.projection import Projection
from papagan.engine.pages import PageTable
from papagan.model.config import PRESETS
from papagan.model.transformer import Papagan

POINTERS = {torch.float32: "*fp32", torch.float16: "*fp16", torch.bfloat16: "*bf16", torch.int32: "*i32"}


class Compiler:
    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments):
        signature, constants = {}, {}
        for parameter, value in zip(self.kernel.params, arguments, strict=True):
            if parameter.is_constexpr or value is None:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            else:
                signature[parameter.name] = POINTERS[value.dtype] if torch.is_tensor(value) else "fp32"
        aligned = {(n,): [["tt.divisibility", 16]] for n, value in enumerate(arguments) if torch.is_tensor(value)}
        assert triton.compile(ASTSource(self.kernel, signature, constants, aligned), target=target).asm["cubin"]
        print(self.kernel.__name__)


for name, kernel in list(vars(kernels).items()):
    if isinstance(kernel, triton.JITFunction):
        setattr(kernels, name, Compiler(kernel))
graphs.SIZES = (1, 16)
for preset, capability, dtype in (("papagan-1.3b", 90, torch.bfloat16), ("polyglot-ko-1.3b", 75, torch.float16)):
    target = GPUTarget("cuda", capability, 32)
    config = replace(PRESETS[preset], layers=1, vocab_size=64)
    weights = [(k, torch.zeros(v.shape, dtype=dtype)) for k, v in Papagan.skeleton(config).state_dict().items()]
    cache = Cache(config, PageTable(1, 2, 2048), dtype, torch.device("cpu"))
    graphs.GraphRunner(FusedModel(config, weights, Projection, dtype), cache, lambda step: step())
