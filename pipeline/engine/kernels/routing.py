"""Sending tokens to experts, and adding up their results (specs/architectures.md, section 3.3).

The choices are sorted by expert, so that an expert's weights are read once for all of its tokens.
"""

import numpy as np

from sakshi.pipeline.engine import steps
from sakshi.pipeline.engine.abi import LANES
from sakshi.pipeline.engine.kernels import vectors
from sakshi.pipeline.engine.kernels.elementwise import exp
from sakshi.pipeline.engine.kernels.forward import Pass, each_row, items
from sakshi.pipeline.engine.kernels.native import copy, inlined
from sakshi.pipeline.engine.kernels.vectors import broadcast, fma, load, splat, store
from sakshi.pipeline.engine.workspace import Rows


@items(each_row)
def route(row: int, step: steps.Route, now: Pass, thread: int) -> None:
    scores, chosen, best = step.scores[row], step.routing.chosen[row], step.routing.shares[row]
    used, finite = len(chosen), True
    for expert in range(len(step.routing.batches)):
        score, rank = scores[expert], min(expert, used)
        finite &= abs(score) < np.inf
        while rank and score > best[rank - 1]:  # an equal one stays behind
            if rank < used:
                best[rank], chosen[rank] = best[rank - 1], chosen[rank - 1]
            rank -= 1
        if rank < used:
            best[rank], chosen[rank] = score, expert
    peak = best[0] if finite else np.float32(np.nan)
    scale, sums = np.float32(1) / np.sqrt(np.float32(step.divisor)), splat(0)
    for start in range(0, used, LANES):
        weights = vectors.first(exp((load(best, start) - peak) * scale), used - start, 0)
        store(best, start, weights)
        sums = sums + weights
    for start in range(0, used, LANES):
        store(best, start, load(best, start) / vectors.total(sums))


@inlined
def _once(step: steps.Group, rows: Rows) -> int:
    return min(len(rows.tokens), 1)


@items(_once)
def group(item: int, step: steps.Group, now: Pass, thread: int) -> None:
    chosen, _, places, batches = step.routing
    counts, following, rows = step.counts[0], step.counts[1], len(now.rows.tokens)
    for expert in range(len(counts)):
        counts[expert] = batches[expert, 2] = 0
    for row in range(rows):
        for choice in range(chosen.shape[1]):
            counts[chosen[row, choice]] += 1
    batch = place = 0
    for expert in range(len(counts)):
        if counts[expert]:
            batches[batch, 0], batches[batch, 1], batches[batch, 2] = expert, place, counts[expert]
            following[expert], place, batch = place, place + counts[expert], batch + 1
    for row in range(rows):
        for choice in range(chosen.shape[1]):
            places[row, choice] = following[chosen[row, choice]]
            following[chosen[row, choice]] += 1


@items(each_row)
def gather(row: int, step: steps.Gather, now: Pass, thread: int) -> None:
    for form in range(len(step.out)):
        inputs, out = step.inputs[form], step.out[form]
        for choice in range(step.routing.places.shape[1] if len(out) else 0):
            # Blocks lie one after another, so the first block's bytes run on into the rest.
            place = step.routing.places[row, choice]
            copy(inputs[row, 0], out[place, 0], out.shape[1] * out.shape[2])


@items(each_row)
def mix(row: int, step: steps.Mix, now: Pass, thread: int) -> None:
    chosen, shares, places, _ = step.routing
    out = step.out[row]
    for choice in range(chosen.shape[1]):
        share, result = shares[row, choice], step.results[places[row, choice]]
        if len(step.scales):
            share *= step.scales[chosen[row, choice]]
        for column in range(0, len(out), LANES):
            so_far = load(out, column) if choice else splat(0)
            store(out, column, fma(share, load(result, column), so_far))
    if len(step.shared):
        opened = splat(1) / (exp(broadcast(step.scores, (row, step.gate_column)) * -1) + 1)
        for column in range(0, len(out), LANES):
            store(out, column, fma(opened, load(step.shared, (row, column)), load(out, column)))
