"""Projections: one fused kernel for a single token, and a matrix product between two small kernels for more."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from papagan.backends.torch.adapters import AdapterRows
from papagan.backends.torch.kernels import has_tensor_cores
from papagan.backends.torch.projection import GROUP, Projection

_INT8_TOKENS = 128  # beyond, arithmetic outweighs reading the weights, and cuBLAS is better at it


class KernelProjection(Projection):
    def __call__(self, x: Tensor, residual: Tensor | None = None, adapters: AdapterRows | None = None) -> Tensor:
        if len(x) > 1 or (adapters is not None and self.low_rank is not None):
            return super().__call__(x, residual, adapters)
        # One token is bound by memory and by launches.
        gain, eps = None, 0.0
        if self.norm is not None and self.norm.bias is None:
            gain, eps = self.norm.weight, self.norm.eps
        elif self.norm is not None:
            x = self.normalise(x)
        out, inputs = self._empty_output(1), x.shape[1]
        rows = 4 if self.scales is None else 8  # the same bytes for each program
        block = max(GROUP, min(1024, triton.next_power_of_2(inputs)))
        shape = (out.shape[1], inputs, self.activation or "none", rows, block, GROUP)
        grid = (triton.cdiv(out.shape[1], rows),)
        matvec[grid](x, self.weight, self.scales, self.bias, gain, residual, out, eps, *shape)
        return out

    def normalise(self, x: Tensor) -> Tensor:
        if self.norm is None:
            return x.to(self.dtype)
        out, width = torch.empty_like(x, dtype=self.dtype), x.shape[1]
        norm[(len(x),)](x, self.norm.weight, self.norm.bias, out, self.norm.eps, width, triton.next_power_of_2(width))
        return out

    def multiply(self, x: Tensor) -> Tensor:
        weight, (outputs, inputs) = self.weight, self.weight.shape
        if self.scales is not None and len(x) <= _INT8_TOKENS and has_tensor_cores(x.device, self.dtype):
            out = x.new_empty(len(x), outputs, dtype=torch.float32)
            # A few tokens need many programs to draw on the whole of the memory's bandwidth.
            tokens, rows, block = (16, 16, 256) if len(x) <= 32 else (64, 32, 128)
            grid = (triton.cdiv(len(x), tokens), triton.cdiv(outputs, rows))
            matmul_int8[grid](x, weight, self.scales, out, len(x), outputs, inputs, tokens, rows, block, GROUP)
            return out
        if self.scales is not None:
            weight = torch.empty_like(weight, dtype=self.dtype)
            grid = (triton.cdiv(outputs, 8), triton.cdiv(inputs, 512))
            widen[grid](self.weight, self.scales, weight, outputs, inputs, 8, 512, GROUP)
        if x.is_cuda and self.dtype != torch.float32:
            return torch.mm(x, weight.T, out_dtype=torch.float32)
        return torch.mm(x.float(), weight.float().T)  # the same sums; only CUDA has `out_dtype`

    def finish(self, y: Tensor, residual: Tensor | None) -> Tensor:
        if self.bias is None and self.activation is None and residual is None:
            return y
        out = self._empty_output(len(y))
        grid = (len(y), triton.cdiv(out.shape[1], 1024))
        finish[grid](y, self.bias, residual, out, out.shape[1], self.activation or "none", 1024)
        return out

    def _empty_output(self, tokens: int) -> Tensor:
        """An activation's output goes only into the next product, so it is written in that one's type."""
        outputs = len(self.weight) // (2 if self.activation == "swiglu" else 1)
        return self.weight.new_empty(tokens, outputs, dtype=self.dtype if self.activation else torch.float32)


@triton.jit
def norm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    eps: float,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program a token. LayerNorm with a bias, else RMSNorm."""
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    places = tl.program_id(0) * WIDTH + columns
    values = tl.load(x + places, inside, 0.0)
    if bias is not None:
        values = tl.where(inside, values - tl.sum(values) / WIDTH, 0.0)
    values *= tl.rsqrt(tl.sum(values * values) / WIDTH + eps) * tl.load(weight + columns, inside, 0.0)
    if bias is not None:
        values += tl.load(bias + columns, inside, 0.0)
    tl.store(out + places, values, inside)


@triton.jit
def _activate(
    y: tl.tensor, up: tl.tensor, bias: tl.tensor, outputs: tl.tensor, OUTPUTS: tl.constexpr, ACTIVATION: tl.constexpr
) -> tl.tensor:
    """The bias, then the activation. With SwiGLU, `y` is the gate; without it, `up` is not used."""
    if bias is not None:
        y += tl.load(bias + outputs, outputs < OUTPUTS, 0.0)
        if ACTIVATION == "swiglu":
            up += tl.load(bias + OUTPUTS + outputs, outputs < OUTPUTS, 0.0)
    if ACTIVATION == "swiglu":
        y = y * tl.sigmoid(y) * up
    elif ACTIVATION == "gelu":
        y = 0.5 * y * (1 + tl.erf(y * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":
        y = y * tl.sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))
    return y


@triton.jit
def finish(
    products: tl.tensor,
    bias: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    OUTPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Bias, activation and residual, after a matrix product."""
    token = tl.program_id(0)
    outputs = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = outputs < OUTPUTS
    if ACTIVATION == "swiglu":
        y = tl.load(products + 2 * token * OUTPUTS + outputs, live, 0.0)
        up = tl.load(products + (2 * token + 1) * OUTPUTS + outputs, live, 0.0)
    else:
        y = tl.load(products + token * OUTPUTS + outputs, live, 0.0)
        up = y
    y = _activate(y, up, bias, outputs, OUTPUTS, ACTIVATION)
    if residual is not None:
        y += tl.load(residual + token * OUTPUTS + outputs, live, 0.0)
    tl.store(out + token * OUTPUTS + outputs, y, live)


@triton.jit
def _load_weights(
    weight: tl.tensor,
    scales: tl.tensor,
    rows: tl.tensor,
    live: tl.tensor,
    start: tl.tensor,
    INPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
) -> tl.tensor:
    """[ROWS, BLOCK] in float32, from column `start` on. With `scales`, the weights are int8."""
    columns = start + tl.arange(0, BLOCK)
    places = rows[:, None].to(tl.int64) * INPUTS + columns[None, :]
    wanted = live[:, None] & (columns < INPUTS)[None, :]
    tile = tl.load(weight + places, wanted, 0, eviction_policy="evict_first")
    if scales is not None:
        # A GPU converts integers hardly faster than it reads them, so each goes into the last bits of 2**23 + 128.
        bits = tile.to(tl.uint8, bitcast=True).to(tl.uint32) ^ 0x4B000080
        tile = bits.to(tl.float32, bitcast=True) - 8388736.0
        GROUPS: tl.constexpr = (INPUTS + GROUP - 1) // GROUP
        groups = start // GROUP + tl.arange(0, BLOCK // GROUP)
        steps = tl.load(
            scales + rows[:, None] * GROUPS + groups[None, :], live[:, None] & (groups < GROUPS)[None, :], 0
        )
        scaled = tl.reshape(tile, (ROWS, BLOCK // GROUP, GROUP)) * steps.to(tl.float32)[:, :, None]
        tile = tl.reshape(scaled, (ROWS, BLOCK))
    return tile.to(tl.float32)


@triton.jit
def matvec(
    x: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    bias: tl.tensor,
    gain: tl.tensor,
    residual: tl.tensor,
    out: tl.tensor,
    eps: float,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """One token's whole projection in one launch: RMSNorm (if `gain`), product, bias, activation and residual."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = rows < OUTPUTS
    sums = tl.zeros((ROWS, BLOCK), tl.float32)
    up_sums = tl.zeros((ROWS, BLOCK), tl.float32)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in tl.static_range(0, INPUTS, BLOCK):  # unrolled, so that many loads are in flight
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + columns, columns < INPUTS, 0.0).to(tl.float32)
        if gain is not None:
            squares += values * values
            values *= tl.load(gain + columns, columns < INPUTS, 0.0)
        sums += _load_weights(weight, scales, rows, live, start, INPUTS, ROWS, BLOCK, GROUP) * values[None, :]
        if ACTIVATION == "swiglu":
            ups = _load_weights(weight, scales, OUTPUTS + rows, live, start, INPUTS, ROWS, BLOCK, GROUP)
            up_sums += ups * values[None, :]
    y, up = tl.sum(sums, 1), tl.sum(up_sums, 1)
    if gain is not None:  # the norm's scale is one number, so it can wait until after the product
        scale = tl.rsqrt(tl.sum(squares) / INPUTS + eps)
        y, up = y * scale, up * scale
    y = _activate(y, up, bias, rows, OUTPUTS, ACTIVATION)
    if residual is not None:
        y += tl.load(residual + rows, live, 0.0)
    tl.store(out + rows, y, live)


@triton.jit(do_not_specialize=["count"])
def matmul_int8(
    x: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    count: int,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    TOKENS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """`count` tokens in 16 bits by weights that are widened on their way to the tensor cores."""
    tokens = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)
    rows = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    real, live = tokens < count, rows < OUTPUTS
    sums = tl.zeros((TOKENS, ROWS), tl.float32)
    for start in range(0, INPUTS, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(
            x + tokens[:, None] * INPUTS + columns[None, :], real[:, None] & (columns < INPUTS)[None, :], 0.0
        )
        tile = _load_weights(weight, scales, rows, live, start, INPUTS, ROWS, BLOCK, GROUP)
        sums = tl.dot(values, tl.trans(tile.to(values.dtype)), sums, input_precision="ieee")
    tl.store(out + tokens[:, None] * OUTPUTS + rows[None, :], sums, real[:, None] & live[None, :])


@triton.jit
def widen(
    weight: tl.tensor,
    scales: tl.tensor,
    out: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    """A 16-bit copy of 8-bit weights, for cuBLAS."""
    rows, start = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(1) * BLOCK
    columns = start + tl.arange(0, BLOCK)
    tile = _load_weights(weight, scales, rows, rows < OUTPUTS, start, INPUTS, ROWS, BLOCK, GROUP)
    tl.store(
        out + rows[:, None] * INPUTS + columns[None, :], tile, (rows < OUTPUTS)[:, None] & (columns < INPUTS)[None, :]
    )
