"""Windows and recurrent states with shared prefixes, rejected drafts and a bounded cache."""

from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest

from sakshi.adapters.models.local import BatchLimits, load_model
from sakshi.pipeline.engine.abi import PAGE
from sakshi.pipeline.engine.checkpoints import Cache
from sakshi.pipeline.engine.drafts import Drafter
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.engine.kv_pages import Pages
from sakshi.pipeline.engine.workspace import KvCache
from tests.engine.random_families import write_family
from tests.engine.running import finish, generate
from tests.engine.scheduling import related_jobs, rows

PATH = Path("model.gguf")


@pytest.fixture(params=["qwen35", "gemma4", "gpt-oss", "phi3"])
def name(request):
    write_family(PATH, request.param)
    return request.param


@pytest.fixture
def model(name):
    with load_model(str(PATH), threads=1, drafts=False) as loaded:
        yield loaded


def words(seed, count):
    return tuple(3 + (seed * 31 + n * n * 7 + n // 5) % 290 for n in range(count))


def alone(model, jobs):
    return [generate(model, [job])[0] for job in jobs]


def test_jobs_that_share_prefixes_get_their_own_replies(model):
    jobs = related_jobs(0, 40)
    expected = alone(model, jobs)
    tight = BatchLimits(rows=37, cache_bytes=0, idle_bytes=0)
    for limits in (None, tight, BatchLimits(rows=16, replies=3)):
        assert generate(model, jobs, limits) == expected
        assert list(model.recompute(zip(jobs, expected, strict=True), limits)) == [None] * 40


def test_drafts_that_fail_at_any_token_change_nothing(model, monkeypatch, passes):
    jobs = [Job(words(seed, 20 + seed), 90, 900, seed) for seed in range(6)]
    expected = dict(zip(jobs, alone(model, jobs), strict=True))

    def guesses(drafter, reply):
        done = len(reply.chosen)
        for n, token in enumerate(expected[reply.job].tokens[done:-1][:15]):
            yield 1.0, reply, token if n != (done * 7 + reply.job.seed) % 17 else (token + 1) % 300

    monkeypatch.setattr(Drafter, "_guesses", guesses)
    passes.clear()
    with load_model(str(PATH), threads=2) as drafting:
        assert generate(drafting, jobs * 2, BatchLimits(replies=4)) == [*expected.values()] * 2
    assert max(span.wanted for spans in passes for span in spans) == 16


def test_a_draft_model_that_forgets_guesses_as_it_would_alone(name, model, monkeypatch, passes):
    job = Job(words(1, 30), 80, 900, 3)
    expected = generate(model, [job])
    monkeypatch.setattr("sakshi.adapters.models.local.check_draft_model", lambda *_: None)
    monkeypatch.setattr(Drafter, "_guesses", lambda *_: iter(()))
    with load_model(str(PATH), threads=1, drafts=str(PATH)) as drafting:
        scheduler = drafting._runner(BatchLimits())
        drafter = scheduler._new_drafter()
        drafter._model.cost, scheduler._new_drafter = 0.01, lambda: drafter
        monkeypatch.setattr(drafting, "_runner", lambda limits: scheduler)
        passes.clear()
        assert generate(drafting, [job]) == expected
    # It is the model itself, so every guess stands.
    checks = [span for spans in passes for span in spans if span.wanted > 1]
    assert len(checks) > 4
    assert all(a.position + a.wanted == b.position for a, b in pairwise(checks))


@pytest.mark.parametrize("kept", ["the reply", "none of the reply"])
def test_an_agents_next_turn_reads_little_more_than_what_is_new(model, passes, kept):
    prompt, calls = words(0, 150), []
    for turn in range(8):
        passes.clear()
        reply = model.reply(job := Job(prompt, 40, 900, turn))
        assert turn == 0 or rows(*passes) < 30 + len(reply.tokens) + 2 * PAGE
        calls.append((job, reply))
        prompt = (prompt + reply.tokens if kept == "the reply" else prompt[:-4]) + words(turn, 30)
    passes.clear()
    assert list(model.recompute(calls)) == [None] * 8
    assert rows(*passes) < 150 + 8 * (70 + 2 * PAGE)
    assert alone(model, [job]) == [reply]


@pytest.mark.parametrize("kept", ["the reply", "none of the reply"])
@pytest.mark.parametrize("together", [1, 8])
def test_eight_agents_each_go_on_from_their_last_turn(model, passes, monkeypatch, kept, together):
    make = Cache.__init__

    def with_large_windows_and_states(cache, shape, rows, most_bytes, idle_bytes):
        make(cache, shape, rows, 0, 0)
        cache.pages = Pages(partial(KvCache.of, shape, False), 1, most_bytes, idle_bytes)

    monkeypatch.setattr(Cache, "__init__", with_large_windows_and_states)
    batch = model.batch(BatchLimits(rows=32))
    prompts = [words(0, 50) + words(agent + 1, 100) for agent in range(8)]
    for turn in range(5):
        for first in range(0, 8, together):
            before = len(passes)
            for agent in range(first, first + together):
                batch.add(agent, Job(prompts[agent], 40, 900, turn))
            for agent, reply in finish(batch).items():
                start = (
                    prompts[agent] + reply.tokens if kept == "the reply" else prompts[agent][:-4]
                )
                prompts[agent] = start + words(turn, 30)
            lost = PAGE if kept == "the reply" else PAGE + 8
            assert turn == 0 or rows(*passes[before:]) <= together * (30 + 40 + lost)
    spans = [span for spans in passes for span in spans]
    assert (
        max(slot for span in spans for _, slot in [(0, 0), *span.state.saves]) < 26 + 4 * together
    )
    assert max(max(span.window_table, default=0) for span in spans) < 50 + 8 * together


def test_a_prefix_that_many_jobs_share_is_read_at_most_twice(model, passes):
    for seed in range(12):
        model.reply(Job(words(0, 320) + words(seed + 1, 50), 1, 0, 0))
    assert rows(*passes) <= 2 * 320 + 12 * 50


def test_a_long_sequence_holds_a_windows_pages_and_a_few_states(model, passes):
    generate(model, [Job(words(0, 1900), 100, 900, 0)], BatchLimits(rows=32, idle_bytes=0))
    spans = [span for spans in passes for span in spans]
    assert max(max(span.window_table, default=0) for span in spans) < 30
    assert max(slot for span in spans for _, slot in [(0, 0), *span.state.saves]) < 5
