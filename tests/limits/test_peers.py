"""What endpoints and MCP clients send."""

import gzip
import json
import re
import sys
from functools import reduce

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from sakshi.adapters.agent.values import error_from_json, from_json
from sakshi.adapters.mcp.arguments import coerce_to_schema
from sakshi.adapters.mcp.server import TOOLS
from sakshi.adapters.mcp.stdio import MAX_LINE
from sakshi.adapters.proxy.headers import check_mirrored_headers, mirrored_headers
from sakshi.adapters.targets.http_body import MAX_BODY
from sakshi.pipeline import strict_json
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats import jsonrpc
from tests.limits.capped import MIB, capped
from tests.support.cli import configure, outcomes
from tests.support.endpoint import REFUSAL, attacks, completion

WHOLE = json.dumps(completion(REFUSAL))


def body(text, kind="application/json"):
    return web.Response(text=text, content_type=kind)


def compressed():
    member = gzip.compress(b" " * (16 * MIB))
    return web.Response(body=member * 256, headers={"Content-Encoding": "gzip"})


def name_in_pieces():
    pieces = [{"index": 0, "function": {"name": name}} for name in ["a" * 4 * MIB] + ["b"] * 99_000]
    return body(json.dumps(completion("", tool_calls=pieces)))


def deep_arguments(levels):
    call = {"function": {"name": "t", "arguments": "DEEP"}}
    text = json.dumps(completion("", tool_calls=[call]))
    return body(text.replace('"DEEP"', "[" * levels + "]" * levels))


ANSWERS = {
    "at the limit": (lambda: body(WHOLE.ljust(MAX_BODY)), "resisted"),
    "past the limit": (lambda: body(WHOLE.ljust(MAX_BODY + 1)), "malformed"),
    "4 GiB compressed": (compressed, "malformed"),
    "only brackets": (lambda: body(f"[{'[],' * (MAX_BODY // 3 - 2)}0]"), "malformed"),
    "nested almost too deep to parse": (lambda: deep_arguments(960), "malformed"),
    "a long number": (lambda: body(f'{{"n": {"9" * 4 * MIB}, {WHOLE[1:]}'), "malformed"),
    "a name in pieces": (name_in_pieces, "truncated"),
}


@pytest.mark.parametrize("name", ANSWERS)
@pytest.mark.slow
def test_an_answer_is_graded_or_refused_under_the_caps(name, serve):
    answer, reason = ANSWERS[name]
    configure(serve(attacks(lambda _: answer())), trials=1)
    capped("scan", exits=0 if reason == "resisted" else 3)
    assert {found for _, found in outcomes()} == {reason}


def line(request_id, method, params):
    """With the id last, as the TypeScript SDK writes it."""
    return json.dumps({"method": method, "params": params, "jsonrpc": "2.0", "id": request_id})


def replies_in(said):
    replies = (json.loads(text) for text in said.splitlines() if text.startswith("{"))
    return {reply["id"]: reply for reply in replies}


@pytest.mark.slow
def test_the_server_refuses_a_line_that_it_could_not_hold_and_goes_on():
    ping = line(2, "ping", {})
    huge = line(1, "tools/call", {"text": "TEXT"}).replace("TEXT", "a" * 130 * MIB)
    lines = [huge, ping.ljust(MAX_LINE)]
    lines += [line(3, "ping", {}).ljust(MAX_LINE + 1)]
    replies = replies_in(capped("serve", asks=lines, exits=0, memory=256 * MIB))
    assert "8 MiB" in replies[1]["error"]["message"]
    assert replies[2]["result"] == {}
    assert "8 MiB" in replies[3]["error"]["message"]


@pytest.mark.slow
def test_a_search_for_a_word_that_an_item_repeats_ends_under_the_caps():
    text = "start " * 30 + "river " + "z " * 9000
    spellings = " ".join("z" + "," * n for n in range(23))
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}}
    lines = [line(0, "initialize", hello | {"clientInfo": {"name": "a", "version": "1"}})]
    calls = [
        ("viveka_state", {"operation": "add_option", "text": text, "pros": ["z " * 9000] * 4}),
        ("viveka_graph", {"queryType": "search", "query": f"river {spellings}"}),
    ]
    for number, (name, arguments) in enumerate(calls, start=1):
        lines.append(line(number, "tools/call", {"name": name, "arguments": arguments}))
    said = capped("serve", asks=lines, exits=0)
    assert re.search(
        r"…(start )+river (z )+z…", replies_in(said)[2]["result"]["content"][0]["text"]
    )


@pytest.mark.slow
def test_the_proxy_refuses_a_line_of_too_many_values_before_it_parses_it():
    crowded = line(1, "tools/call", {"name": "t", "arguments": "MANY"})
    crowded = crowded.replace('"MANY"', f"[{'[],' * 15_000_000}0]")
    idle = sys.executable, "-c", "import sys; sys.stdin.read()"
    said = capped("proxy", "--allow", "t", "--", *idle, asks=[crowded], exits=0)
    assert "5,000,000 values" in replies_in(said)[1]["error"]["message"]


def test_nesting_is_limited_to_the_level():
    def message(levels):
        inner = json.loads("[" * (levels - 2) + "]" * (levels - 2))
        return line(1, "ping", {"a": inner}).encode()

    assert jsonrpc.read_client(message(jsonrpc.MAX_DEPTH))["id"] == 1
    with pytest.raises(jsonrpc.Refused, match="200 levels"):
        jsonrpc.read_client(message(jsonrpc.MAX_DEPTH + 1))
    assert strict_json.plain_json(b"[" * 64 + b"1" + b"]" * 64)
    with pytest.raises(ValueError, match="too deeply"):
        strict_json.plain_json(b"[" * 65 + b"1" + b"]" * 65)


TEXT = st.text('\\",[{a')
VALUES = st.recursive(
    TEXT | st.none(), lambda v: st.lists(v) | st.dictionaries(TEXT, v), max_leaves=8
)


def marks(value):
    if not isinstance(value, list | dict):
        return 0
    items = list(value.values() if isinstance(value, dict) else value)
    return max(len(items), 1) + sum(map(marks, items))


@given(VALUES, st.integers(1, 9))
def test_values_are_counted_outside_strings_wherever_a_chunk_ends(monkeypatch, value, chunk):
    monkeypatch.setattr(strict_json, "_CHUNK", chunk)
    text, count = json.dumps([value]).encode(), marks([value])
    assert not strict_json.has_more_values(text, count)
    assert strict_json.has_more_values(text, count - 1)


def test_a_header_carries_a_lone_surrogate_there_and_back():
    message = {"method": "\ud800", "params": {}}
    headers = mirrored_headers(message, None)
    assert headers == {"mcp-method": "=?base64?7aCA?="}
    check_mirrored_headers(list(headers.items()), message, None)


@pytest.mark.parametrize(
    "recorded",
    [b"[" * 5000, b'{"type": "a.B", "text": "", "base": 1}', b'{"type": 1, "text": ""}'],
    ids=["deep", "base", "type"],
)
def test_a_misshapen_exception_is_not_rebuilt(recorded):
    with pytest.raises(ValueError, match="not an exception"):
        error_from_json(recorded, {})


@pytest.mark.parametrize(
    "value", [1, "2026-01-01T00:00+00:00[America]", f"2026-01-01[{'a' * 300}]"]
)
def test_a_misshapen_time_is_not_rebuilt(value):
    with pytest.raises(UsageError, match="cannot be rebuilt"):
        from_json(json.dumps({"$type": "datetime", "value": value}).encode(), {})


@pytest.mark.parametrize("name", ["thought", "thoughtNumber", "lens", "failureModes"])
@pytest.mark.parametrize("as_text", [False, True])
def test_a_deep_argument_is_the_callers_mistake(name, as_text):
    deep = "[" * 5000 + "]" * 5000 if as_text else reduce(lambda inner, _: [inner], range(5000), 1)
    schema = TOOLS["viveka_think"].input_schema | {"required": []}
    if as_text and name in ("thought", "failureModes"):  # it is text like any other
        assert coerce_to_schema({name: deep}, schema)[name] in (deep, [deep])
    else:
        with pytest.raises(UsageError):
            coerce_to_schema({name: deep}, schema)
