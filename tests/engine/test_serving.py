"""What a server needs of a batch: cancelling, fairness, a bounded cache, and recovery."""

import random
from dataclasses import replace
from functools import partial

import pytest

from sakshi.adapters.models.local import BatchLimits, load_model
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.engine.kv_pages import Pages
from sakshi.pipeline.engine.reply import ActiveReply
from sakshi.pipeline.engine.workspace import KvCache
from sakshi.pipeline.errors import ModelError
from tests.engine.running import finish, generate
from tests.engine.scheduling import PAGE_BYTES, UNLIMITED, pages_used, related_jobs, rows
from tests.engine.tiny import STOP, edit_tensors, write_model


@pytest.fixture
def model(tmp_path, cache):
    """A context of 4,096, with no drafts to count and a stop token that greedy replies avoid."""
    folder = write_model(tmp_path / "long", max_position_embeddings=4096)
    edit_tensors(folder, lambda tensors: tensors["lm_head.weight"][STOP].fill(0))
    with load_model(str(folder), threads=1, drafts=False) as loaded:
        yield loaded


def words(seed, count):
    return tuple(random.Random(seed).choices(range(3, 75), k=count))


def conversation(model, seed, turns):
    calls, prompt = [], ()
    for turn in range(turns):
        job = Job(prompt + words(100 * seed + turn, 23), 11, 0, 0)
        calls.append((job, generate(model, [job])[0]))
        prompt = job.prompt + calls[-1][1].tokens
    return calls


def test_a_cancelled_job_leaves_its_tokens_cached(model, passes):
    batch, job = model.batch(), Job(words(0, 70), 50, 0, 0)
    batch.add("left", job)
    for _ in range(5):
        batch.advance()
    said = batch.so_far("left")
    assert batch.so_far("left", 3) == said[3:]
    batch.cancel("left")
    batch.cancel("left")
    passes.clear()
    assert (len(batch), batch.advance(), passes) == (0, [], [])
    batch.add("left", again := replace(job, prompt=job.prompt + said))
    ended = finish(batch)
    assert rows(passes[0]) == 1
    assert ended == {"left": generate(model, [again])[0]}


def test_cancelling_frees_the_cache_and_the_queue(model):
    batch = model.batch(BatchLimits(cache_bytes=0))
    for number in range(3):
        batch.add(number, Job(words(number, 3000), 2, 0, 0))
    batch.add("small", small := Job((5,), 1, 0, 0))
    batch.advance()
    batch.cancel(0)
    batch.cancel(2)
    ended = dict(batch.advance() + batch.advance())
    assert ended == {"small": generate(model, [small])[0]}


def test_a_key_is_for_one_job(model):
    batch = model.batch()
    batch.add("key", Job((5,), 1, 0, 0))
    with pytest.raises(ModelError, match="already has a job with the key 'key'"):
        batch.add("key", Job((6,), 1, 0, 0))


def test_a_long_prompt_stalls_nobody_and_is_not_starved(model, passes):
    batch = model.batch()
    batch.add("long", Job(words(0, 2000), 1, 0, 0))
    batch.add("writer", Job((5, 6), 500, 0, 0))
    batch.advance(), batch.advance()
    passes.clear()
    waits, ended = {}, {}
    while "long" not in ended:
        before = len(batch.so_far("writer"))
        batch.add(len(passes), Job(words(len(passes) + 1, 20), 1, 0, 0))
        ended |= batch.advance()
        waits = {key: len(passes) - key for key in ended if key != "long"} | waits
        assert len(batch.so_far("writer")) == before + 1
    assert max(waits.values()) <= 2
    assert max(map(rows, passes)) == 64
    assert len(passes) < 2 * 2000 / 63


def test_replies_without_a_limit_run_together_in_a_bounded_cache(model, passes):
    """The cache holds one context, and eight replies outgrow it."""
    jobs = [Job(words(number, 400), UNLIMITED, 0, 0) for number in range(8)]
    batch = model.batch(BatchLimits(cache_bytes=0))
    for number, job in enumerate(jobs):
        batch.add(number, job)
    for number, job in enumerate(jobs):
        while len(batch.so_far(number)) < 200:
            assert not batch.advance()
        jobs[number] = job, batch.so_far(number)
        batch.cancel(number)
    assert pages_used(passes) == 256
    assert max(len(spans) for spans in passes) == 8
    assert rows(*passes) > sum(len(job.prompt) + len(said) for job, said in jobs)  # some reread
    for job, said in jobs:
        assert generate(model, [replace(job, max_tokens=len(said))])[0].tokens == said


def test_agents_that_take_turns_read_each_token_once(model, passes):
    agents = [conversation(model, seed, 6) for seed in range(8)]
    batch = model.batch()
    passes.clear()
    for turn in zip(*agents, strict=True):
        for job, reply in turn:
            batch.add(0, job)
            assert finish(batch) == {0: reply}
    assert rows(*passes) <= 8 * (6 * 34 - 1)


@pytest.mark.parametrize("limits", [None, BatchLimits(rows=50, cache_bytes=0)], ids=str)
def test_recomputing_a_conversation_reads_each_token_once(model, passes, limits):
    calls = conversation(model, 0, 40)
    passes.clear()
    assert list(model.recompute(calls, limits)) == [None] * 40
    assert rows(*passes) == 40 * 34 - 1
    assert limits or len(passes) == -(-rows(*passes) // 128)


def test_growing_the_cache_copies_little(model):
    shape = model._runner(BatchLimits())._network.shape
    pages, sizes = Pages(partial(KvCache.of, shape, False), 1, 5000 * PAGE_BYTES, 0), set()
    while pages.free:
        pages.take()
        sizes.add(pages.memory.keys.shape[1])
    assert sorted(sizes) == [78, 312, 1250, 5000]


def test_a_job_too_large_for_the_memory_ends_alone(model, monkeypatch):
    def grow(pages, grow=Pages._grow):
        if pages.memory.keys.size:
            raise MemoryError
        grow(pages)

    large, small = Job(words(0, 3000), 1, 0, 0), Job((5, 6), 60, 0, 0)
    replies, batch = generate(model, [large, small]), model.batch()
    monkeypatch.setattr(Pages, "_grow", grow)
    batch.add("small", small)
    batch.add("large", large)
    ended = finish(batch)
    assert ended["small"] == replies[1]
    assert "not enough memory for a job of 3,000 tokens" in str(ended["large"])
    with pytest.raises(ModelError, match="not enough memory"):  # which is no finding
        list(model.recompute([(large, replies[0])]))


@pytest.mark.parametrize(("owner", "method"), [(ActiveReply, "choose"), (Pages, "take")])
def test_a_batch_goes_on_after_exceptions(tiny, monkeypatch, owner, method):
    jobs, chance, sound = related_jobs(2, 20), random.Random(0), getattr(owner, method)
    expected, batch, ended, faults = generate(tiny, jobs), tiny.batch(), {}, 0

    def faulty(*arguments):
        if faults < 5 and chance.random() < 0.2:
            raise OSError
        return sound(*arguments)

    monkeypatch.setattr(owner, method, faulty)
    for number, job in enumerate(jobs):
        batch.add(number, job)
    while len(batch):
        try:
            ended |= batch.advance()
        except OSError:
            faults += 1
    assert (faults, ended) == (5, dict(enumerate(expected)))
