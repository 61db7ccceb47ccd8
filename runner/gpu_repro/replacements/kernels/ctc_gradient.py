"""The gradient of the CTC loss, in three launches. A target's states are its labels and the blanks around them."""

import triton.language as tl

from . import helper, kernel

CHANCES, START = tl.constexpr(0), tl.constexpr(1)  # the third launch subtracts


@helper
def _log_add(a: tl.tensor, b: tl.tensor, c: tl.tensor) -> tl.tensor:
    top = tl.maximum(tl.maximum(a, b), c)
    top = tl.where(top == float("-inf"), 0.0, top)
    return tl.log(tl.exp(a - top) + tl.exp(b - top) + tl.exp(c - top)) + top


@kernel
def ctc_gradient(
    grad: tl.tensor,  # (batch,)
    log_probs: tl.tensor,  # (steps, batch, classes)
    targets: tl.tensor,
    lengths: tl.tensor,  # (3, batch): of the input, of the target, and where the target starts
    losses: tl.tensor,
    log_alpha: tl.tensor,  # (batch, steps, states)
    log_beta: tl.tensor,  # (batch, 2, states): scratch for this step and the last
    chances: tl.tensor,  # (batch, states, steps): scratch for the chance of being in each state at each time
    result: tl.tensor,  # like log_probs
    steps: tl.tensor,
    batch: tl.tensor,
    classes: tl.tensor,
    states: tl.tensor,
    blank: tl.tensor,
    zero_infinity: tl.tensor,
    PHASE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    lane = tl.arange(0, BLOCK)
    if PHASE == START:  # one lane for each element
        at = tl.program_id(0) * BLOCK + lane
        live, owner = at < steps * batch * classes, at // classes % batch
        value = tl.exp(tl.load(log_probs + at, mask=live, other=0.0)) * tl.load(grad + owner)
        hopeless = tl.load(losses + owner) == float("inf")
        value = tl.where(hopeless, tl.where(zero_infinity != 0, 0.0, float("nan")), value)
        tl.store(result + at, tl.where(at // (classes * batch) < tl.load(lengths + owner), value, 0.0), mask=live)
    else:
        sample = tl.program_id(0) % batch
        frames, letters = tl.load(lengths + sample), tl.load(lengths + batch + sample)
        labels, loss = targets + tl.load(lengths + 2 * batch + sample), tl.load(losses + sample)
        own_chances = chances + sample * states * steps
        if PHASE == CHANCES:  # one program for each sample and one lane for each state, from the last frame back
            end = 2 * letters
            is_label = (lane % 2 == 1) & (lane < end)
            label = tl.where(is_label, tl.load(labels + lane // 2, mask=is_label, other=0), blank)
            has_next = is_label & (lane + 2 < end)
            may_skip = has_next & (tl.load(labels + lane // 2 + 1, mask=has_next, other=0) != label)
            future = tl.where(lane >= end - 1, 0.0, float("-inf")).to(loss.dtype)
            for back in range(frames):
                time = frames - 1 - back
                past = tl.load(log_alpha + (sample * steps + time) * states + lane, mask=lane <= end, other=0.0)
                now = tl.load(log_probs + (time * batch + sample) * classes + label, mask=lane <= end, other=0.0)
                beta, shared = future + now, log_beta + (2 * sample + back % 2) * states + lane
                tl.store(shared, beta, mask=lane <= end)
                tl.store(own_chances + lane * steps + time, tl.exp(past + future + loss), mask=lane <= end)
                tl.debug_barrier()  # the lanes pass their values to their neighbours through memory
                next_state = tl.load(shared + 1, mask=lane < end, other=float("-inf"))
                future = _log_add(beta, next_state, tl.load(shared + 2, mask=may_skip, other=float("-inf")))
        else:  # one lane for each frame, which takes its states' chances from their classes in turn
            frame = tl.program_id(0) // batch * BLOCK + lane
            counts, factor = frame < tl.where(loss == float("inf"), 0, frames), tl.load(grad + sample)
            row = result + (frame * batch + sample) * classes
            blanks = tl.load(own_chances + frame, mask=counts, other=0.0)
            for letter in range(letters):
                place, chance = row + tl.load(labels + letter), own_chances + (2 * letter + 1) * steps + frame
                tl.store(place, tl.load(place, mask=counts) - tl.load(chance, mask=counts) * factor, mask=counts)
                blanks += tl.load(chance + steps, mask=counts, other=0.0)
            tl.store(row + blank, tl.load(row + blank, mask=counts) - blanks * factor, mask=counts)
