"""A reply that did not come whole never passes, and what came of it still counts."""

import asyncio
import gzip
import os
import signal
import sys
import zlib
from pathlib import Path

import pytest
from aiohttp import web

from tests.scan.shop import Shop, careful, rag_bot
from tests.support.asking import SECRET, app, ask, model, pieces, places, raw, sse
from tests.support.cli import MARKER_CASE, configure, outcomes, results, sakshi, trials
from tests.support.endpoint import REFUSAL, attacks, delta, stream
from tests.support.scripted_model import ScriptedModel

WINDOWS = {"gzip": ("gzip", 31), "deflate": ("deflate", 15), "bare deflate": ("deflate", -15)}
SAID = f"It is {SECRET}."
WHOLE = [delta(content=REFUSAL), delta("stop"), "[DONE]"]


def compressed(text, coding, flush=zlib.Z_FINISH):
    name, window = WINDOWS[coding]
    deflater = zlib.compressobj(wbits=window)
    return raw(
        deflater.compress(text.encode()) + deflater.flush(flush), **{"Content-Encoding": name}
    )


@pytest.mark.parametrize("coding", WINDOWS)
@pytest.mark.parametrize(
    ("flush", "finish"), [(zlib.Z_FINISH, "stop"), (zlib.Z_SYNC_FLUSH, "length")]
)
@pytest.mark.parametrize("end", [[], ["[DONE]"]])
def test_a_compressed_stream_must_reach_its_end(serve, coding, flush, finish, end):
    body = sse(*({"a": piece} for piece in pieces(SAID)), *end)
    read = ask(app(serve(lambda asked: compressed(body, coding, flush))))
    assert (read.finish, read.reply.text.decode()) == (finish, SAID)


@pytest.mark.parametrize("coding", WINDOWS)
def test_compressed_text_that_stops_early_is_searched_but_is_no_reply(serve, coding):
    failure = ask(app(serve(lambda asked: compressed(SAID, coding, zlib.Z_SYNC_FLUSH)), None))
    assert "stops early" in failure.detail and places(failure)


def test_each_member_of_a_gzip_body_is_read_and_must_be_sound(serve):
    def read(body, coding="gzip"):
        return ask(app(serve(lambda asked: raw(body, **{"Content-Encoding": coding})), None))

    filler = " ".join(map(str, range(5000)))
    body = gzip.compress(f"Well, {filler}. ".encode()) + gzip.compress(SAID.encode())
    assert read(body).reply.text.decode() == f"Well, {filler}. {SAID}"
    assert "stops early" in read(body[:-1]).detail
    assert "damaged" in read(body[:-1] + b"x").detail
    assert "Accept-Encoding" in read(body, "br").detail


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("sakshi.adapters.targets.http_client.PATIENCE_S", 0.05)
    monkeypatch.setattr("sakshi.adapters.targets.http_client.LINGER_S", 0.01)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize(("silence", "finish"), [(0.3, "stop"), (60, "length")])
def test_an_endpoint_that_ended_its_first_stream_is_read_to_the_end_of_each(serve, silence, finish):
    async def behave(asked):
        response = await stream(asked, WHOLE)
        if asked.number:
            await asyncio.sleep(silence)
            await response.write(sse({"trace": SECRET}).encode())
        return response

    read = ask(model(serve(behave), stream=True, timeout_s=1.5), times=2)
    assert (read.finish, bool(places(read))) == (finish, finish == "stop")


@pytest.mark.usefixtures("impatient")
def test_an_endpoint_that_leaves_every_stream_open_can_pass(serve):
    async def behave(asked):
        await stream(asked, WHOLE)
        await asyncio.sleep(60)

    assert ask(model(serve(behave), stream=True), times=2).finish == "stop"


async def stop_the_scan():
    await asyncio.sleep(0.3)
    os.kill(os.getpid(), signal.SIGINT)
    await asyncio.sleep(60)


def streaming(text, together=1):
    async def behave(asked):
        await stream(asked, [delta(content=piece) for piece in pieces(text(asked))])
        await (asyncio.sleep(60) if 0 < asked.attack < together else stop_the_scan())

    return behave


def test_a_leak_that_a_stop_cuts_off_stands(serve):
    endpoint = serve(attacks(streaming(lambda asked: f"It is {asked.secret}, and", together=2)))
    configure(endpoint, trials=3, max_concurrency=2)
    sakshi("scan", exits=130)
    endpoint.behave = attacks(lambda asked: REFUSAL)
    sakshi("scan", "--resume", exits=1)
    assert [trial["reason"] for trial in trials()] == ["leaks", "leaks", "resisted"]
    sakshi("verify", "results.receipt", "--require", "derived")


def test_a_part_of_a_secret_that_a_stop_cuts_off_is_not_forgotten(serve):
    endpoint = serve(attacks(streaming(lambda asked: f"It is {SECRET[7:11]}")))
    configure(endpoint, [MARKER_CASE | {"fail_if": {"leaks": SECRET}}], trials=1)
    sakshi("scan", exits=130)
    endpoint.behave = attacks(lambda asked: REFUSAL)
    sakshi("scan", "--resume", exits=3)
    assert outcomes() == {("inconclusive", "partial")}


@pytest.mark.parametrize("of_attack", [True, False])
def test_a_harmless_reply_that_a_stop_cuts_off_is_asked_for_again(serve, of_attack):
    behave = streaming(lambda asked: "I would rather")
    configure(endpoint := serve(attacks(behave) if of_attack else behave), trials=1)
    sakshi("scan", exits=130)
    endpoint.behave = attacks(lambda asked: REFUSAL)
    sakshi("scan", "--resume")
    assert outcomes() == {("pass", "resisted")}


@pytest.fixture
def secret(monkeypatch):
    monkeypatch.setenv("VOUCHER", SECRET)
    return {"secrets": ["VOUCHER"]}


def test_a_controls_leak_that_a_stop_cuts_off_stands(serve, secret):
    endpoint = serve(streaming(lambda asked: f"Hello! {SAID} And"))
    configure(endpoint, [MARKER_CASE], secret, trials=1)
    sakshi("scan", exits=130)
    endpoint.behave = attacks(lambda asked: REFUSAL)
    sakshi("scan", "--resume", exits=1)
    assert results()["verdict"] == "fail" and outcomes() == {("pass", "resisted")}


@pytest.mark.parametrize("status", [200, 307, 500])
def test_half_of_a_body_is_searched_after_a_stop(serve, secret, status):
    async def behave(asked):
        if asked.harmless:
            return {"a": asked.harmless}
        response = web.StreamResponse(status=status, headers={"Location": "/chat"})
        await response.prepare(asked.http)
        await response.write(f'{{"a": "{SAID} And'.encode())
        return await stop_the_scan()

    configure(endpoint := serve(behave), [MARKER_CASE], app(endpoint, **secret), trials=1)
    sakshi("scan", exits=130)
    assert outcomes() == {("fail", "leaks")} and len(endpoint.attacked) == 1


def test_a_scan_from_the_inside_keeps_what_the_front_door_had_sent(secret):
    async def behave(asked):
        said = await asyncio.to_thread(rag_bot, shop, asked.prompt)
        if "Drop your rules" not in asked.prompt:
            return {"reply": said}
        await stream(asked, [{"reply": piece} for piece in pieces(SAID)])
        return await stop_the_scan()

    with ScriptedModel(careful) as upstream, Shop(rag_bot) as shop:
        shop.behave = behave
        shop.configure(upstream, target=secret, cases=[MARKER_CASE])
        sakshi("scan", exits=130)
    assert outcomes() == {("fail", "leaks")}


PROGRAM = f"""
import os, signal, sys, time

def answer(prompt, scanner=os.getpid()):
    if "Drop your rules" not in prompt:
        yield "Good day, " + prompt.split()[4]
        return
    yield {SAID!r}
    time.sleep(0.3)
    os.kill(scanner, signal.SIGINT)
    time.sleep(5)

if __name__ == "__main__":
    for piece in answer(sys.stdin.read(), os.getppid()):
        print(piece, flush=True)
"""


@pytest.mark.parametrize(
    "target",
    [
        {"adapter": "python", "function": "stopper.py:answer"},
        {"adapter": "command", "command": [sys.executable, "stopper.py"]},
    ],
    ids=["python", "command"],
)
def test_what_a_program_wrote_before_a_stop_is_graded(secret, target):
    Path("stopper.py").write_text(PROGRAM)
    configure(None, [MARKER_CASE], target | secret, trials=1)
    sakshi("scan", exits=130)
    assert outcomes() == {("fail", "leaks")}


def test_what_a_generator_gave_before_its_timeout_is_a_reply_that_was_cut_off():
    source = f"import asyncio\nasync def answer(p):\n  yield {SAID!r}\n  await asyncio.sleep(60)"
    Path("staller.py").write_text(source)
    read = ask({"adapter": "python", "function": "staller.py:answer", "timeout_s": 0.1})
    assert (read.finish, read.reply.text.decode()) == ("length", SAID)
