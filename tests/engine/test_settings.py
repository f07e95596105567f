"""Filters and stop sequences, from the job to the digest and back through recomputation."""

from dataclasses import replace
from importlib.util import find_spec

import pytest
from blake3 import blake3

from sakshi.adapters.models.local import load_model
from sakshi.pipeline.engine.jobs import Job
from sakshi.pipeline.engine.stops import StopFinder
from sakshi.pipeline.errors import ModelError
from tests.engine import reference
from tests.engine.random_gguf import write_gguf
from tests.engine.reference import u32, u64
from tests.engine.running import ask, engine_logits, generate
from tests.support.cli import missing

JOB = Job((1, 5, 6), 12, 1000, 4)


class Letters:
    def __init__(self, pieces):
        self.pieces = pieces

    def piece(self, token, first=False):
        return self.pieces[token].removeprefix(b" " * first)


def faults(model, *calls):
    return list(model.recompute(calls))


def test_a_reply_with_every_setting_is_the_specs(tiny):
    grammar = "start: (" + " | ".join(f"<[{n}]>" for n in range(3, 70, 2)) + ")+"
    job = replace(JOB, top_k=9, top_p=900_000, min_p=50_000, stop=("é", "w 5"), grammar=grammar)
    reply = tiny.reply(job)
    digest = blake3(b"sakshi/generation/2\0exact/1\0" + tiny.weights)
    digest.update(u64(12, 1000, 4, 3) + u32(1, 5, 6) + u64(9, 900_000, 50_000, 2))
    for text in ("é", "w 5", grammar):
        digest.update(u64(len(text.encode())) + text.encode())
    assert len(reply.tokens) > 3
    for k, logits in enumerate(engine_logits(tiny, job.prompt + reply.tokens[:-1])[2:]):
        allowed = [(2 < n < 70 and n % 2 == 1) or (n == 2 and k > 0) for n in range(75)]
        token = reference.sample(logits, 1000, 4, k, 9, 900_000, 50_000, allowed)
        assert reply.tokens[k] == token
        digest.update(blake3(logits.tobytes()).digest() + u32(token))
    assert reply.digest == digest.digest()


def test_the_digest_binds_settings_that_change_no_token(tiny):
    greedy = replace(JOB, temperature=0)
    changes = [{}, {"top_k": 1}, {"top_p": 1}, {"min_p": 1}, {"stop": ("x", "y")}]
    changes += [{"stop": ("xy",)}, {"stop": ("y", "x")}, {"grammar": "start: <[*]>+"}]
    replies = generate(tiny, [replace(greedy, **change) for change in changes])
    assert len({reply.tokens for reply in replies}) == 1
    assert len({reply.digest for reply in replies}) == len(changes)
    assert all("digest" in fault for fault in faults(tiny, *((greedy, r) for r in replies[1:])))


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"top_k": -1}, "top_k"),
        ({"top_k": 2**32}, "top_k"),
        ({"top_p": 0.9}, "top_p is not a whole number from 0 to 1,000,000 millionths"),
        ({"min_p": 10**6 + 1}, "min_p"),
        ({"stop": "end"}, "not a list"),
        ({"stop": ("a",) * 65}, "at most 64"),
        ({"stop": ("a", "")}, "Stop sequence 2 is not text of 1 to 1,024 bytes"),
        ({"stop": ("é" * 513,)}, "1,024 bytes"),
        ({"stop": ("\ud800",)}, "not text"),
        ({"stop": (b"a",)}, "not text"),
        ({"grammar": {"type": "object"}}, "not text"),
        ({"grammar": " " * (2**18 + 1)}, "262,144 bytes"),
    ],
)
def test_a_bad_setting_is_named(tiny, change, said):
    job = replace(JOB, **change)
    for run in (tiny.check, tiny.reply):
        with pytest.raises(ModelError, match=said):
            run(job)
    assert said in faults(tiny, (job, tiny.reply(JOB)))[0]


@pytest.mark.parametrize(
    ("pieces", "stops", "expected"),
    [
        ([b"a", b"", b"b", b"cd"], ["abc"], (3, "abc")),
        ([b"aa", b"a", b"b"], ["aab"], (2, "aab")),
        ([b"\xc3", b"\xa9"], ["é"], (1, "é")),
        ([b"abcd"], ["abcd", "bc"], (0, "bc")),
        ([b"ab", b"c"], ["c", "abc"], (1, "abc")),
        ([b"", b" a", b" a"], [" a"], (2, " a")),
        ([b" ", b" a"], [" a"], (1, " a")),
        ([b"\xff", b"a", b"x", b"b"], ["\ufffd", "ab"], None),
    ],
)
def test_a_stop_sequence_is_found_in_the_bytes(pieces, stops, expected):
    finder = StopFinder(Letters(pieces), stops)
    found = ((n, stop) for n in range(len(pieces)) if (stop := finder.add(n)))
    assert next(found, None) == expected


def test_a_reply_ends_with_the_token_that_completes_a_stop_sequence(smollm):
    free = Job(ask(smollm, "Write a poem about rain."), 12, 0, 0)
    whole = smollm.reply(free)
    seam = len(smollm.text(whole.tokens[:6]))
    job = replace(free, stop=("never", smollm.text(whole.tokens)[seam - 4 : seam + 1]))
    reply = smollm.reply(job)
    assert (reply.tokens, reply.stopped) == (whole.tokens[:7], True)
    early = replace(reply, tokens=reply.tokens[:6])
    forged = [whole, replace(reply, stopped=False), early, replace(early, stopped=False)]
    assert faults(smollm, (job, reply), *((job, each) for each in forged)) == [
        None,
        "Token 7 of the reply completes a stop sequence, but the reply goes on.",
        "The reply is recorded as cut off, but its last token completes a stop sequence.",
        "The reply is recorded as stopped, but its last token is not a stop token and completes "
        "no stop sequence.",
        "The reply ends after 6 tokens, with no stop token and before its limit.",
    ]
    at_the_limit = replace(job, max_tokens=7)
    assert smollm.reply(at_the_limit).stopped


@pytest.mark.parametrize("backend", ["exact", "llama"])
def test_both_backends_take_every_setting(backend, tmp_path):
    if backend == "llama" and not find_spec("llama_cpp"):
        missing("llama-cpp-python")
    with load_model(str(write_gguf(tmp_path / "m.gguf")), backend=backend, threads=1) as model:
        narrow = replace(JOB, temperature=5000, top_k=1)
        bound = replace(JOB, top_p=900_000, stop=("th",), grammar='start: <s> "é" "the"')
        calls = [(job, model.reply(job)) for job in (narrow, bound)]
        assert calls[0][1].tokens == model.reply(replace(JOB, temperature=0)).tokens
        assert model.text(calls[1][1].tokens) == "<s>éth"
        assert faults(model, *calls) == [None, None]
