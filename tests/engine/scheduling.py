"""Jobs for the scheduler's tests, and a view of its passes."""

import random

import pytest

from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.engine.passes import Passes
from sakshi.pipeline.engine.workspace import TokenSpan

PAGE_BYTES = 2 * 2 * 2 * 16 * 16 * 2
"""Of the tiny model."""
UNLIMITED = 2**64 - 1


def related_jobs(seed: int, count: int) -> list[Job]:
    """Prompts that branch from a few stems, at any offset from a page's edge."""
    chance = random.Random(seed)
    stems = [chance.choices(range(3, 75), k=100) for _ in range(3)]
    return [
        Job(
            (*chance.choice(stems)[: chance.randint(1, 100)], *chance.choices(range(75), k=tail)),
            chance.randint(1, 40),
            chance.choice([0, 1000]),
            chance.randrange(3),
        )
        for tail in chance.choices([0, 0, 1, 40], k=count)
    ]


def watch_passes(monkeypatch: pytest.MonkeyPatch) -> list[list[TokenSpan]]:
    """A list that gets the spans of each pass from now on."""
    seen, run = [], Passes.run

    def watched(passes, spans):
        seen.append([span._replace(table=[*span.table]) for span in spans])
        return run(passes, spans)

    monkeypatch.setattr(Passes, "run", watched)
    return seen


def rows(*passes: list[TokenSpan]) -> int:
    return sum(len(span.tokens) for spans in passes for span in spans)


def pages_used(passes: list[list[TokenSpan]]) -> int:
    return 1 + max(max(span.table) for spans in passes for span in spans)
