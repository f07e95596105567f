"""Every forgery is named, and none disturbs the calls beside it."""

from dataclasses import replace
from itertools import count, islice

import pytest

from sakshi.pipeline.engine.jobs import Job
from tests.engine.running import ask, generate

STOP = 2


@pytest.fixture(scope="module")
def calls(smollm):
    jobs = {
        "cut": Job(ask(smollm, "Write a poem about rain."), 12, 900, 3),
        "stopped": Job(ask(smollm, "Say hello."), 200, 0, 0),
    }
    replies = generate(smollm, list(jobs.values()))
    assert [reply.stopped for reply in replies] == [False, True]
    return dict(zip(jobs, zip(jobs.values(), replies, strict=True), strict=True))


def put(index, token):
    return lambda tokens: (*tokens[:index], token, *tokens[index + 1 :])


FORGERIES = {
    "first token": ("cut", {"tokens": put(0, 99)}, "Token 1 of the reply is recorded as id 99,"),
    "middle token": ("cut", {"tokens": put(5, 99)}, "Token 6 of the reply is recorded as id 99,"),
    "last token": ("cut", {"tokens": put(11, 99)}, "Token 12 of the reply is recorded as id 99,"),
    "digest": ("cut", {"digest": bytes(32)}, "digest"),
    "no digest": ("cut", {"digest": b""}, "digest"),
    "claimed stop": ("cut", {"stopped": True}, "recorded as stopped"),
    "denied stop": ("stopped", {"stopped": False}, "recorded as cut off"),
    "invented stop": ("cut", {"tokens": put(11, STOP), "stopped": True}, "Token 12"),
    "stop inside": ("cut", {"tokens": put(3, STOP)}, "Token 4 of the reply is a stop token"),
    "truncated": ("cut", {"tokens": lambda t: t[:-1]}, "ends after 11 tokens"),
    "extended": ("cut", {"tokens": lambda t: (*t, 99)}, "has 13 tokens, but the job allows 12"),
    "empty": ("cut", {"tokens": ()}, "reply has no tokens"),
    "not tokens": ("cut", {"tokens": None}, "reply has no tokens"),
    "id too large": ("cut", {"tokens": put(2, 49152)}, "Token 3 of the reply is outside"),
    "id enormous": ("cut", {"tokens": put(2, 10**5000)}, "Token 3 of the reply is outside"),
    "id negative": ("cut", {"tokens": put(2, -1)}, "Token 3 of the reply is outside"),
    "id not a number": ("cut", {"tokens": put(2, "7")}, "Token 3 of the reply is outside"),
    "prompt id": ("cut", {"prompt": put(0, 49152)}, "Token 1 of the prompt is outside"),
    "prompt too long": ("cut", {"prompt": (5,) * 9000}, "9000 tokens, which leaves no room"),
    "past the context": ("cut", {"prompt": (5,) * 8190}, "8202 tokens, but the model's context"),
    "other prompt": ("cut", {"prompt": lambda p: p[:-3]}, "is recorded as id"),
    "other seed": ("cut", {"seed": 4}, "is recorded as id"),
    "other seed, greedy": ("stopped", {"seed": 4}, "digest"),
    "other limit": ("stopped", {"max_tokens": 201}, "digest"),
    "other temperature": ("cut", {"temperature": 0}, "is recorded as id"),
    "impossible seed": ("cut", {"seed": -1}, "seed is not a whole number"),
}


def forged(record, changes):
    return replace(
        record,
        **{
            name: change(getattr(record, name)) if callable(change) else change
            for name, change in changes.items()
            if hasattr(record, name)
        },
    )


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_forgery_is_named(smollm, calls, forgery):
    name, changes, message = FORGERIES[forgery]
    job, reply = honest = calls[name]
    forgery_then_truth = [(forged(job, changes), forged(reply, changes)), honest]
    finding, sound = smollm.recompute(forgery_then_truth)
    assert message in finding
    assert sound is None


def test_calls_are_read_lazily(tiny):
    job, taken = Job((1, 5, 9), 4, 0, 0), count()
    (reply,) = generate(tiny, [job])
    endless = ((job, reply) for _ in taken)
    assert list(islice(tiny.recompute(endless), 100)) == [None] * 100
    assert next(taken) < 200


def test_no_calls(tiny):
    assert list(tiny.recompute([])) == []
