"""Compiles the launches of real steps for an H100 and a T4, which needs no GPU. The interpreter accepts more.

    python -m tests.backends.torch.compile_kernels [--all]

`--all` adds 8-bit weights on the T4, float32, heads of 256, and an RTX 3090.
"""

import sys
from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from papagan.backends.torch import graphs
from papagan.backends.torch.attention import Cache, cache_dtype
from papagan.backends.torch.fused import Fuser
from papagan.backends.torch.kernels import attention, products
from papagan.engine.pages import PageTable
from papagan.model.config import PRESETS, parameter_shapes

TYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int32": "i32", "int8": "i8"}
SHARED_MEMORY = {75: 64 * 1024, 86: 99 * 1024, 90: 227 * 1024}  # the most that one program may have
CASES = [("papagan-1.3b", 90, torch.bfloat16, True), ("polyglot-ko-1.3b", 75, torch.float16, False)]
MORE_CASES = [
    ("papagan-1.3b", 90, torch.bfloat16, False),
    ("papagan-1.3b", 86, torch.bfloat16, True),
    ("papagan-1.3b", 75, torch.float16, True),
    ("papagan-1.3b", 75, torch.float32, False),
    ("polyglot-ko-5.8b", 86, torch.float32, False),
    ("polyglot-ko-5.8b", 75, torch.float16, False),
]


class Compiler:
    """Stands in for a kernel, and compiles it for each launch."""

    capability = 0

    def __init__(self, kernel):
        self.kernel = kernel

    def __getitem__(self, grid):
        return self.compile

    def compile(self, *arguments):
        signature, constants = {}, {}
        for parameter, value in zip(self.kernel.params, arguments, strict=True):
            if parameter.is_constexpr or value is None:
                signature[parameter.name], constants[parameter.name] = "constexpr", value
            elif torch.is_tensor(value):
                signature[parameter.name] = "*" + TYPES[str(value.dtype).removeprefix("torch.")]
            else:
                signature[parameter.name] = "i32" if isinstance(value, int) else "fp32"
        aligned = {(n,): [["tt.divisibility", 16]] for n, value in enumerate(arguments) if torch.is_tensor(value)}
        source = ASTSource(self.kernel, signature, constants, aligned)
        compiled = triton.compile(source, target=GPUTarget("cuda", self.capability, 32))
        assert compiled.asm["cubin"]
        print(self.kernel.__name__, f"sm_{self.capability}", f"{compiled.metadata.shared} bytes of shared memory")
        assert compiled.metadata.shared <= SHARED_MEMORY[self.capability], self.kernel.__name__


def main():
    for module in (attention, products):
        for name, kernel in list(vars(module).items()):
            if isinstance(kernel, triton.JITFunction) and not name.startswith("_"):
                setattr(module, name, Compiler(kernel))
        module.has_tensor_cores = lambda _, dtype: dtype != torch.float32 and Compiler.capability >= 80
    graphs.SIZES = (1, 16, 64, 256)
    device = torch.device("meta")  # the launches need only shapes
    for preset, capability, dtype, int8 in CASES + MORE_CASES * ("--all" in sys.argv):
        Compiler.capability = capability
        config = replace(PRESETS[preset], layers=1)
        weights = [(name, torch.empty(shape, device=device)) for name, shape in parameter_shapes(config).items()]
        model = Fuser(config, weights, dtype, device).model(int8)
        cache = Cache(config, PageTable(1, 2, 2048), cache_dtype(dtype), device)
        runner = graphs.GraphRunner(model, cache, lambda step: step())
        runner.model.logits(torch.empty(1, config.width, device=device))


if __name__ == "__main__":
    main()
