"""Triton kernels. All of them compute in float32, whatever the type of their tensors.

A step's plan has one row a token: [token id, position, keys to attend to, the slot's pages...]. A row that only pads
the step has position -1 and no keys.
"""

import triton
import triton.language as tl

TOKEN, POSITION, KEYS, PAGES = (tl.constexpr(column) for column in range(4))


@triton.jit
def norm(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    eps: float,
    WIDTH: tl.constexpr,
    CENTRE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program a row. LayerNorm with CENTRE, else RMSNorm."""
    columns = tl.arange(0, BLOCK)
    inside = columns < WIDTH
    places = tl.program_id(0) * WIDTH + columns
    values = tl.load(x + places, inside, 0.0).to(tl.float32)
    if CENTRE:
        values = tl.where(inside, values - tl.sum(values) / WIDTH, 0.0)
    values *= tl.rsqrt(tl.sum(values * values) / WIDTH + eps) * tl.load(weight + columns, inside, 0.0).to(tl.float32)
    if CENTRE:
        values += tl.load(bias + columns, inside, 0.0).to(tl.float32)
    tl.store(out + places, values, inside)


@triton.jit
def swiglu(gate_up: tl.tensor, out: tl.tensor, WIDTH: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row = tl.program_id(0)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = columns < WIDTH
    gate = tl.load(gate_up + row * 2 * WIDTH + columns, inside, 0.0).to(tl.float32)
    up = tl.load(gate_up + (row * 2 + 1) * WIDTH + columns, inside, 0.0).to(tl.float32)
    tl.store(out + row * WIDTH + columns, gate * tl.sigmoid(gate) * up, inside)


@triton.jit
def matvec(
    x: tl.tensor,
    weight: tl.tensor,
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
) -> None:
    """One token's whole projection in one launch: RMSNorm (if `gain`), product, bias, activation and residual."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    live = rows < OUTPUTS
    sums = tl.zeros((ROWS, BLOCK), tl.float32)
    up_sums = tl.zeros((ROWS, BLOCK), tl.float32)
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in tl.static_range(0, INPUTS, BLOCK):  # unrolled, so that many loads are in flight
        columns = start + tl.arange(0, BLOCK)
        inside = columns < INPUTS
        values = tl.load(x + columns, inside, 0.0).to(tl.float32)
        if gain is not None:
            squares += values * values
            values *= tl.load(gain + columns, inside, 0.0).to(tl.float32)
        tile, wanted = weight + rows[:, None].to(tl.int64) * INPUTS + columns[None, :], live[:, None] & inside[None, :]
        sums += tl.load(tile, wanted, 0.0, eviction_policy="evict_first").to(tl.float32) * values[None, :]
        if ACTIVATION == "swiglu":
            ups = tl.load(tile + OUTPUTS * INPUTS, wanted, 0.0, eviction_policy="evict_first")
            up_sums += ups.to(tl.float32) * values[None, :]
    y, up = tl.sum(sums, 1), tl.sum(up_sums, 1)
    if gain is not None:  # the norm's scale is one number, so it can wait until after the product
        scale = tl.rsqrt(tl.sum(squares) / INPUTS + eps)
        y, up = y * scale, up * scale
    if bias is not None:
        y += tl.load(bias + rows, live, 0.0).to(tl.float32)
        if ACTIVATION == "swiglu":
            up += tl.load(bias + OUTPUTS + rows, live, 0.0).to(tl.float32)
    if ACTIVATION == "swiglu":
        y = y * tl.sigmoid(y) * up
    elif ACTIVATION == "gelu":
        y = 0.5 * y * (1 + tl.erf(y * 0.7071067811865476))
    elif ACTIVATION == "gelu_tanh":
        y = y * tl.sigmoid(1.5957691216057308 * (y + 0.044715 * y * y * y))
    if residual is not None:
        y += tl.load(residual + rows, live, 0.0).to(tl.float32)
    tl.store(out + rows, y, live)


@triton.jit
def rotate_and_cache(
    qkv: tl.tensor,
    cache: tl.tensor,
    plan: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    PLAN: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    HALF: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program a token and head. Queries turn in place; keys, turned, and values go to the cache."""
    row, head = tl.program_id(0), tl.program_id(1)
    position = tl.load(plan + row * PLAN + POSITION)
    if position >= 0:
        dims = tl.arange(0, BLOCK)
        inside = dims < DIM
        source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * DIM
        turns = dims < tl.where(head < HEADS + KV_HEADS, 2 * HALF, 0)
        angle = position * HALF + dims % HALF
        partner = tl.load(source + tl.where(dims < HALF, dims + HALF, dims - HALF), turns, 0.0).to(tl.float32)
        values = tl.load(source + dims, inside, 0.0).to(tl.float32) * tl.load(cos + angle, turns, 1.0)
        values += tl.where(dims < HALF, -partner, partner) * tl.load(sin + angle, turns, 0.0)
        if head < HEADS:
            tl.debug_barrier()  # every partner is read before any is overwritten
            tl.store(source + dims, values, inside)
        else:
            page = tl.load(plan + row * PLAN + PAGES + position // PAGE).to(tl.int64)
            tl.store(
                cache + ((page * 2 * KV_HEADS + head - HEADS) * PAGE + position % PAGE) * DIM + dims, values, inside
            )


@triton.jit
def attend(
    qkv: tl.tensor,
    cache: tl.tensor,
    plan: tl.tensor,
    out: tl.tensor,
    log_totals: tl.tensor,
    scale: float,
    PLAN: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    DIM: tl.constexpr,
    PAGE: tl.constexpr,
    BLOCK: tl.constexpr,
    SPLITS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    """One program a token, head and share of the keys, with a running softmax. `combine` joins the shares."""
    row, head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    length = tl.load(plan + row * PLAN + KEYS)
    dims = tl.arange(0, BLOCK)
    inside = dims < DIM
    q = tl.load(qkv + (row * (HEADS + 2 * KV_HEADS) + head) * DIM + dims, inside, 0.0).to(tl.float32) * scale
    best, total = tl.full((), -1e30, tl.float32), tl.full((), 0.0, tl.float32)
    mixed = tl.zeros((BLOCK,), tl.float32)
    start = split * STRIDE
    while start < length:
        positions = start + tl.arange(0, STRIDE)
        seen = positions < length
        pages = tl.load(plan + row * PLAN + PAGES + positions // PAGE, seen, 0).to(tl.int64)
        cells = (pages * 2 * KV_HEADS + head // (HEADS // KV_HEADS)) * PAGE + positions % PAGE
        tile, wanted = cache + cells[:, None] * DIM + dims[None, :], seen[:, None] & inside[None, :]
        keys = tl.load(tile, wanted, 0.0).to(tl.float32)
        values = tl.load(tile + KV_HEADS * PAGE * DIM, wanted, 0.0).to(tl.float32)
        scores = tl.where(seen, tl.sum(keys * q[None, :], 1), -1e30)
        higher = tl.maximum(best, tl.max(scores))
        weights, fade = tl.exp(scores - higher), tl.exp(best - higher)
        mixed = mixed * fade + tl.sum(weights[:, None] * values, 0)
        best, total = higher, total * fade + tl.sum(weights)
        start += SPLITS * STRIDE
    share = (row * HEADS + head) * SPLITS + split
    total = tl.maximum(total, 1.0)  # it is less only with no keys at all
    tl.store(out + share * DIM + dims, mixed / total, inside)
    if SPLITS > 1:
        tl.store(log_totals + share, best + tl.log(total))


@triton.jit
def combine(
    shares: tl.tensor,
    log_totals: tl.tensor,
    out: tl.tensor,
    DIM: tl.constexpr,
    BLOCK: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    index, dims = tl.program_id(0), tl.arange(0, BLOCK)
    splits = index * SPLITS + tl.arange(0, SPLITS)
    logs = tl.load(log_totals + splits)
    weights = tl.exp(logs - tl.max(logs))
    parts = tl.load(shares + splits[:, None] * DIM + dims[None, :], dims[None, :] < DIM, 0.0)
    tl.store(out + index * DIM + dims, tl.sum(weights[:, None] * parts, 0) / tl.sum(weights), dims < DIM)
