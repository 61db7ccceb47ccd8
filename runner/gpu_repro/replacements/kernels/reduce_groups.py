"""Reduce groups of rows, each listed by a slice of an index."""

import triton.language as tl

from . import helper, kernel

SUM, PROD, MAX = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)


@helper
def _times(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return a * b


@helper
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a > b) | (a != a), a, b)  # a NaN wins


@helper
def _smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.where((a < b) | (a != a), a, b)


@helper
def _neutral(like: tl.tensor, REDUCTION: tl.constexpr) -> tl.tensor:
    if REDUCTION <= PROD:
        value = tl.full(like.shape, 1 if REDUCTION == PROD else 0, like.dtype)
    elif like.dtype == tl.int64:
        value = tl.full(like.shape, -(2**63) if REDUCTION == MAX else 2**63 - 1, like.dtype)
    else:
        value = tl.full(like.shape, float("-inf") if REDUCTION == MAX else float("inf"), like.dtype)
    return value


@helper
def _take_in(
    state: tl.tensor,
    values: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    entry: tl.tensor,
    live: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    REDUCTION: tl.constexpr,
    WEIGHTED: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tensor:
    """Folds one entry into each live line of the tile."""
    row = tl.load(rows + entry, mask=live, other=0).to(tl.int64)
    if TAPS > 0:
        entry, row = row, row // TAPS
    term = tl.load(values + row * columns + column, mask=live & (column < columns)).to(state.dtype)
    if WEIGHTED:
        term *= tl.load(weights + entry, mask=live).to(state.dtype)
    if REDUCTION == SUM:
        folded = state + term
    elif REDUCTION == PROD:
        folded = state * term
    elif REDUCTION == MAX:
        folded = _larger(state, term)
    else:
        folded = _smaller(state, term)
    return tl.where(live, folded, state)


@kernel
def reduce_groups(
    values: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    bounds: tl.tensor,
    result: tl.tensor,
    groups: tl.tensor,
    columns: tl.tensor,
    span: tl.tensor,  # groups for each program, at most HEIGHT
    short: tl.tensor,
    REDUCTION: tl.constexpr,
    WEIGHTED: tl.constexpr,
    TAPS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    strips = tl.cdiv(columns, WIDTH)
    first = (tl.program_id(0) // strips).to(tl.int64) * span
    last = tl.minimum(first + span, groups)
    column = (tl.program_id(0) % strips) * WIDTH + tl.arange(0, WIDTH)[None, :]
    line = tl.arange(0, HEIGHT)[:, None]
    neutral = _neutral(tl.zeros([HEIGHT, WIDTH], result.dtype.element_ty), REDUCTION)

    # Short groups advance together, each on its own line of the tile.
    group = first + line
    start = tl.load(bounds + group, mask=group < last, other=0)
    length = tl.load(bounds + group + 1, mask=group < last, other=0) - start
    steps = tl.where(length <= short, length, 0)
    state = neutral
    for step in range(tl.max(steps)):
        state = _take_in(
            state, values, rows, weights, start + step, step < steps, column, columns, REDUCTION, WEIGHTED, TAPS
        )
    tl.store(result + group * columns + column, state, mask=(group < last) & (length <= short) & (column < columns))

    # Long groups take turns, each spread over all the lines.
    waiting = length > short
    for _ in range(tl.sum(waiting.to(tl.int32))):
        turn = tl.min(tl.where(waiting, line, HEIGHT))
        waiting = waiting & (line != turn)
        end = tl.load(bounds + first + turn + 1)
        partial = neutral
        for at in range(tl.load(bounds + first + turn), end, HEIGHT):
            entry = at + line
            partial = _take_in(
                partial, values, rows, weights, entry, entry < end, column, columns, REDUCTION, WEIGHTED, TAPS
            )
        if REDUCTION == SUM:
            whole = tl.sum(partial, 0)
        elif REDUCTION == PROD:
            whole = tl.reduce(partial, 0, _times)
        elif REDUCTION == MAX:
            whole = tl.reduce(partial, 0, _larger)
        else:
            whole = tl.reduce(partial, 0, _smaller)
        tl.store(result + (first + turn) * columns + column, whole[None, :], mask=column < columns)
