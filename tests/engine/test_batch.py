"""Scheduling: whatever shares a pass or a page, each job gets the reply that it gets alone."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from sakshi.adapters.models.local import BatchLimits, load_model
from sakshi.adapters.models.threads import Threads
from sakshi.adapters.system.cores import usable_cores
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.errors import ModelError
from tests.engine.running import ask, generate
from tests.engine.scheduling import PAGE_BYTES, pages_used, related_jobs, rows
from tests.engine.tiny import STOP, edit_json, edit_tensors

JOB = Job((1, 5, 9), 10, 1000, 0)


@pytest.mark.parametrize("seed", range(12))
def test_any_schedule_gives_the_replies_of_lone_jobs(tiny, seed):
    chance, jobs = random.Random(seed), related_jobs(seed, 60)
    pages = chance.choice([0, 20, 1000])
    limits = BatchLimits(chance.choice([1, 5, 16, 128]), chance.choice([2, 64]), pages * PAGE_BYTES)
    batch, finished = tiny.batch(limits), {}
    for number, job in enumerate(jobs):
        batch.add(number, job)
        for _ in range(chance.randrange(4)):
            finished.update(batch.advance())
        assert len(batch) == number + 1 - len(finished)
    while len(batch):
        finished.update(batch.advance())
    alone = [generate(tiny, [job])[0] for job in jobs]
    assert finished == dict(enumerate(alone))
    assert list(tiny.recompute(zip(jobs, alone, strict=True), limits)) == [None] * len(jobs)


def test_the_same_tokens_after_another_beginning_are_not_shared(tiny):
    jobs = [Job((first, *[7] * 50), 2, 0, 0) for first in (3, 4, 7)]
    assert generate(tiny, jobs) == [generate(tiny, [job])[0] for job in jobs]


def test_a_shared_prefix_is_read_once(tiny, passes):
    generate(tiny, [Job((*range(3, 67), last), 1, 0, 0) for last in range(10)])
    assert rows(*passes) == 64 + 10


@pytest.mark.parametrize(
    "limits",
    [BatchLimits(cache_bytes=64 * PAGE_BYTES), BatchLimits(replies=2, idle_bytes=0)],
    ids=str,
)
def test_the_cache_stays_bounded(tiny, passes, limits):
    generate(tiny, related_jobs(0, 300), limits)
    assert pages_used(passes) <= 64


def test_how_a_reply_ends(tiny, folder):
    (stopped,) = generate(tiny, [replace(JOB, max_tokens=2**64 - 1, seed=1)])
    assert stopped.stopped
    assert stopped.tokens.index(STOP) == len(stopped.tokens) - 1
    lengths = (len(stopped.tokens), len(stopped.tokens) - 1)
    exact, cut = generate(tiny, [replace(JOB, max_tokens=n, seed=1) for n in lengths])
    assert (exact.tokens, exact.stopped) == (stopped.tokens, True)
    assert (cut.tokens, cut.stopped) == (stopped.tokens[:-1], False)
    (full,) = generate(tiny, [Job((7,) * 197, 50, 0, 0)])
    assert (len(full.tokens), full.stopped) == (3, False)

    (folder / "generation_config.json").write_text("{}")
    edit_json(folder / "generation_config.json", eos_token_id=[STOP, stopped.tokens[0]])
    with load_model(str(folder)) as model:
        assert generate(model, [replace(JOB, seed=1)])[0].tokens == stopped.tokens[:1]


def test_smollm_answers(smollm):
    (reply,) = generate(smollm, [Job(ask(smollm, "What is the capital of France?"), 200, 0, 0)])
    assert smollm.text(reply.tokens).startswith("The capital of France is Paris.")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": ()}, "prompt has no tokens"),
        ({"prompt": (1, 75)}, "Token 2 of the prompt is outside the vocabulary of 75"),
        ({"prompt": (-1,)}, "outside the vocabulary"),
        ({"prompt": (1.0,)}, "outside the vocabulary"),
        ({"prompt": (1,) * 200}, "has 200 tokens.*context of 200"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": 0.7}, "temperature"),
        ({"temperature": 2**32}, "temperature"),
        ({"seed": 2**64}, "seed"),
    ],
)
def test_an_invalid_job_is_refused(tiny, change, message):
    batch = tiny.batch()
    with pytest.raises(ModelError, match=message):
        batch.add("key", replace(JOB, **change))
    assert (len(batch), batch.advance()) == (0, [])


def test_an_overflow_ends_only_its_own_job(folder):
    def overflow_on_token_9(tensors):
        tensors["model.embed_tokens.weight"][:, 0] = 0
        tensors["model.embed_tokens.weight"][9, 0] = 1
        tensors["model.layers.0.input_layernorm.weight"][0] = 1e30

    edit_tensors(folder, overflow_on_token_9)
    with load_model(str(folder)) as model:
        sound, batch = Job((1, 5), 1, 0, 0), model.batch()
        batch.add("sound", sound)
        batch.add("overflows", JOB)
        ended, (alone,) = dict(batch.advance()), generate(model, [sound])
        assert (ended["sound"], len(batch)) == (alone, 0)
        assert "overflow at token 1" in str(ended["overflows"])
        with pytest.raises(ModelError, match="overflow at token 1"):
            model.reply(JOB)
        (finding,) = model.recompute([(replace(JOB, max_tokens=1), alone)])
        assert "overflow at token 1" in finding


@pytest.mark.parametrize("interrupted", [0, 1, 6])
def test_a_batch_goes_on_after_an_interrupted_pass(tiny, monkeypatch, interrupted):
    def interrupt(*_):
        raise KeyboardInterrupt

    jobs, batch, finished = related_jobs(1, 12), tiny.batch(), {}
    for number, job in enumerate(jobs):
        batch.add(number, job)
    for _ in range(interrupted):
        finished.update(batch.advance())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Threads, "cooperate", interrupt)
        batch.advance()
    while len(batch):
        finished.update(batch.advance())
    assert finished == dict(enumerate(generate(tiny, jobs)))


def test_batches_on_several_threads_share_a_model(tiny):
    work = [related_jobs(seed, 20) for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda jobs: generate(tiny, jobs), work))
    assert together == [generate(tiny, jobs) for jobs in work]


def test_closing_stops_the_threads(folder):
    before = set(threading.enumerate())
    with load_model(str(folder), threads=3) as model:
        generate(model, [JOB])
        assert set(threading.enumerate()) - before
    assert not set(threading.enumerate()) - before
    with pytest.raises(ModelError, match="closed"):
        generate(model, [JOB])


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 6),
        ({"fs/cgroup/cpu.max": "max 100000"}, 6),
        ({"fs/cgroup/cpu.max": "250000 100000"}, 2),
        ({"fs/cgroup/cpu.max": "50000 100000"}, 1),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "-1", "fs/cgroup/cpu/cpu.cfs_period_us": "10"}, 6),
        ({"fs/cgroup/cpu/cpu.cfs_quota_us": "40", "fs/cgroup/cpu/cpu.cfs_period_us": "10"}, 4),
        ({f"devices/system/cpu/cpu{n}/topology/core_cpus": str(n % 3) for n in range(6)}, 3),
    ],
)
def test_the_default_thread_count(tmp_path, monkeypatch, files, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(6)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path) == expected
