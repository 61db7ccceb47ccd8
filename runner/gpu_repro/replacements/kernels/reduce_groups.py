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
def _fold(state: tl.tensor, term: tl.tensor, live: tl.tensor, REDUCTION: tl.constexpr) -> tl.tensor:
    if REDUCTION == SUM:
        folded = state + term
    elif REDUCTION == PROD:
        folded = state * term
    elif REDUCTION == MAX:
        folded = _larger(state, term)
    else:
        folded = _smaller(state, term)
    return tl.where(live, folded, state)


@helper
def _fold_lines(tile: tl.tensor, REDUCTION: tl.constexpr) -> tl.tensor:
    if REDUCTION == SUM:
        line = tl.sum(tile, 0)
    elif REDUCTION == PROD:
        line = tl.reduce(tile, 0, _times)
    elif REDUCTION == MAX:
        line = tl.reduce(tile, 0, _larger)
    else:
        line = tl.reduce(tile, 0, _smaller)
    return line[None, :]


@helper
def _terms(
    values: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    entry: tl.tensor,
    live: tl.tensor,
    column: tl.tensor,
    columns: tl.tensor,
    TYPE: tl.constexpr,
    WEIGHTED: tl.constexpr,
    TAPS: tl.constexpr,
) -> tl.tensor:
    """A tile with one entry on each live line."""
    row = tl.load(rows + entry, mask=live, other=0).to(tl.int64)
    if TAPS > 0:
        entry, row = row, row // TAPS
    term = tl.load(values + row * columns + column, mask=live & (column < columns)).to(TYPE)
    if WEIGHTED:
        term *= tl.load(weights + entry, mask=live).to(TYPE)
    return term


@helper
def _is_in_one_group(bounds: tl.tensor, groups: tl.tensor, start: tl.tensor, end: tl.tensor) -> tl.tensor:
    low, high = groups * 0, groups  # closes in on the first bound after `start`
    while low < high:
        middle = low + (high - low) // 2
        after = tl.load(bounds + middle) > start
        low, high = tl.where(after, low, middle + 1), tl.where(after, middle, high)
    return tl.load(bounds + low) >= end


@kernel
def reduce_groups(
    values: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    bounds: tl.tensor,
    partials: tl.tensor,  # a row for each whole chunk of entries, written only if it lies in one group
    result: tl.tensor,
    groups: tl.tensor,
    columns: tl.tensor,
    span: tl.tensor,  # groups for each program, at most HEIGHT
    short: tl.tensor,
    PREPARE: tl.constexpr,
    REDUCTION: tl.constexpr,
    WEIGHTED: tl.constexpr,
    TAPS: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    strips = tl.cdiv(columns, WIDTH)
    task = (tl.program_id(0) // strips).to(tl.int64)
    column = (tl.program_id(0) % strips) * WIDTH + tl.arange(0, WIDTH)[None, :]
    line = tl.arange(0, HEIGHT)[:, None]
    neutral = _neutral(tl.zeros([HEIGHT, WIDTH], result.dtype.element_ty), REDUCTION)
    state = neutral

    if PREPARE:
        if _is_in_one_group(bounds, groups, task * CHUNK, task * CHUNK + CHUNK):
            for step in range(0, CHUNK, HEIGHT):
                entry, live = task * CHUNK + step + line, step + line < CHUNK
                term = _terms(values, rows, weights, entry, live, column, columns, state.dtype, WEIGHTED, TAPS)
                state = _fold(state, term, live, REDUCTION)
            tl.store(partials + task * columns + column, _fold_lines(state, REDUCTION), mask=column < columns)
    else:
        # Short groups advance together, each on its own line of the tile.
        group = task * span + line
        mine = (line < span) & (group < groups)
        starts = tl.load(bounds + group, mask=mine, other=0)
        lengths = tl.load(bounds + group + 1, mask=mine, other=0) - starts
        waiting = lengths > short
        steps = tl.where(waiting, 0, lengths).to(tl.int32)
        for step in range(tl.max(steps)):
            live = step < steps
            term = _terms(values, rows, weights, starts + step, live, column, columns, state.dtype, WEIGHTED, TAPS)
            state = _fold(state, term, live, REDUCTION)
        tl.store(result + group * columns + column, state, mask=mine & ~waiting & (column < columns))

        # Long groups take turns, each spread over all the lines: first its loose ends, then the chunks between them.
        for _ in range(tl.sum(waiting.to(tl.int32))):
            turn = tl.min(tl.where(waiting, line, HEIGHT))
            waiting = waiting & (line != turn)
            start, end = tl.load(bounds + task * span + turn), tl.load(bounds + task * span + turn + 1)
            first_chunk = tl.cdiv(start, CHUNK)
            chunks = tl.maximum(end // CHUNK - first_chunk, 0)
            whole = neutral
            for at in range(start, end - chunks * CHUNK, HEIGHT):
                loose = at + line + tl.where(at + line < first_chunk * CHUNK, 0, chunks * CHUNK)
                term = _terms(values, rows, weights, loose, loose < end, column, columns, whole.dtype, WEIGHTED, TAPS)
                whole = _fold(whole, term, loose < end, REDUCTION)
            for at in range(0, chunks, HEIGHT):
                ready = (at + line < chunks) & (column < columns)
                term = tl.load(partials + (first_chunk + at + line) * columns + column, mask=ready)
                whole = _fold(whole, term, ready, REDUCTION)
            place = result + (task * span + turn) * columns + column
            tl.store(place, _fold_lines(whole, REDUCTION), mask=column < columns)
