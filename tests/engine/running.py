"""Ways to run a loaded model, for the tests and the benchmarks."""

from collections.abc import Sequence

import numpy as np

from sakshi.adapters.models.local import Batch, BatchLimits, LoadedModel
from sakshi.pipeline.engine.jobs import Generation, Job
from sakshi.pipeline.engine.passes import Passes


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
    scheduler, logits = model._runner(BatchLimits()), []
    passes = Passes(scheduler._network, scheduler._team, BatchLimits())
    table, vocabulary = passes.cache.table(list(tokens)), scheduler._network.shape.vocabulary
    while table.fed < len(tokens):
        span = table.feed(min(table.fed + passes.rows, len(tokens)), 0)
        logits.append(passes.run([span])[: span.wanted, :vocabulary].copy())
    return np.concatenate(logits)


def ask(model: LoadedModel, question: str) -> tuple[int, ...]:
    return model.prompt_tokens([{"role": "user", "content": question}])
