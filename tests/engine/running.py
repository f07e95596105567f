"""Ways to run a loaded model, for the tests and the benchmarks."""

from collections.abc import Sequence

import numpy as np

from sakshi.adapters.models.local import Batch, BatchLimits, LoadedModel
from sakshi.adapters.models.machine_code import CODE
from sakshi.pipeline.engine.abi import PAGE
from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.workspace import (
    Buffers,
    KvCache,
    Rows,
    Scratch,
    TokenSpan,
    thread_states,
)


def generate(
    model: LoadedModel, jobs: Sequence[Job], limits: BatchLimits | None = None
) -> list[Generation]:
    batch = model.batch(limits)
    for number, job in enumerate(jobs):
        batch.add(number, job)
    finished = finish(batch)
    return [finished[number] for number in range(len(jobs))]


def finish(batch: Batch) -> dict:
    finished = {}
    while len(batch):
        finished.update(batch.advance())
    return finished


def engine_logits(model: LoadedModel, tokens: Sequence[int]) -> np.ndarray:
    """The logits after each token, which the public interface gives only as a digest."""
    network, count = model._runner(BatchLimits())._network, len(tokens)
    shape, weights = network.shape, network.weights
    table, buffers = range(-(-count // PAGE)), Buffers.of(shape, count, weights.forms())
    rows, memory = Rows.of([TokenSpan(tokens, 0, table, count)]), KvCache.of(shape, len(table))
    (thread,) = thread_states(1, shape.layers)
    assert CODE.entry("forward")(thread, weights, buffers, rows, memory, Scratch.of(shape, count))
    return buffers.logits[:, : shape.vocabulary]


def ask(model: LoadedModel, question: str) -> tuple[int, ...]:
    return model.prompt_tokens([{"role": "user", "content": question}])
