"""Python functions as tools: their signatures, and results that work as they are read."""

import asyncio
import collections
import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable
from pathlib import Path

import msgspec
import pydantic
import pytest

import sakshi as sk
from tests.support.cli import sakshi

UP_TO_10 = {"max": 10}


def twice(act, tools):
    """What `act(run, tools)` gives, which a replay with no tools must give again."""
    with sk.record("functions") as run:
        first = act(run, tools)
    assert sk.verify(run.id, require="derived,contained")
    with sk.replay(run.id) as again:
        assert act(again, None) == first
    return first


def tried(limits, function, *calls):
    def act(run, tools):
        broker, made = sk.Broker(run, ["f"], tools, policy={"limits": {"f": limits}}), []
        for args, kwargs in calls:
            try:
                made.append(broker.call("f", *args, **kwargs))
            except sk.Denied as denial:
                made.append(denial.reason)
        return made

    return twice(act, {"f": function})


def test_positional_arguments_are_bound_by_the_signature_and_checked():
    def refund(amount, /, note="", *, to="me"):
        return [amount, note, to]

    limits = {"amount": UP_TO_10, "note": "any", "to": "any"}
    calls = [((5,), {}), ((50,), {}), ((5, "late"), {"to": "you"}), ((5,), {"note": "n"})]
    assert tried(limits, refund, *calls) == [
        [5, "", "me"],
        "arguments",
        [5, "late", "you"],
        [5, "n", "me"],
    ]
    misfits = [((5, "a", "b"), {}), ((50,), {"amount": 5})]
    assert tried(limits, refund, *misfits) == ["arguments"] * 2


def test_the_record_names_a_positional_argument_and_a_replay_notices_another_value():
    policy = {"allow": "f", "limits": {"f": {"amount": UP_TO_10}}}
    with sk.record("named") as run:
        broker = sk.Broker(run, tools={"f": lambda amount: amount}, policy=policy)
        assert asyncio.run(broker.acall("f", 5)) == 5
    events = json.loads(sakshi("show", run.id, "--json").stdout)["events"]
    assert json.loads(events[2]["arguments"]) == {"amount": 5}
    with pytest.raises(sk.Diverged, match='"amount": 6'), sk.replay(run.id) as again:
        sk.Broker(again, policy=policy).call("f", 6)


def test_any_number_of_arguments_is_limited_as_a_list():
    limits = {"first": UP_TO_10, "rest": {"each": UP_TO_10}}
    calls = [((1, 2), {}), ((1, 2, 3), {}), ((1, 2, 30), {})]
    made = tried(limits, lambda first, *rest: [first, *rest], *calls)
    assert made == [[1, 2], [1, 2, 3], "arguments"]


def test_a_wrapper_cannot_carry_a_value_past_its_limit():
    limits = {"amount": UP_TO_10 | {"optional": True}, "*": "any"}
    assert tried(limits, lambda *args, **kwargs: args, ((50,), {})) == ["arguments"]

    @functools.wraps(lambda session, amount=0: None)
    def with_session(*args, **kwargs):
        return (lambda session, amount=0: amount)("session", *args, **kwargs)

    with pytest.raises(TypeError):
        tried(limits, with_session, ((50,), {}))


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda path, lines=1: None, "pth"),
        (lambda path, lines=1: None, "file"),
        (lambda path, **options: None, "Path"),
        (functools.partial(lambda root, path: None, "/"), "pth"),
    ],
)
def test_a_limit_on_a_parameter_that_the_function_lacks_stops_start_up(function, name):
    with pytest.raises(sk.UsageError, match=rf"limits\.f names '{name}'.*\bpath\b"):
        tried({name: {"folder": "docs", "optional": True}, "*": "any"}, function)


def test_a_limit_may_name_a_free_keyword_or_be_spare():
    optional = UP_TO_10 | {"optional": True}
    calls = [((), {"path": 1, "depth": 5}), ((), {"path": 1, "depth": 50})]
    made = tried({"depth": optional, "*": "any"}, lambda path, **more: more, *calls)
    assert made == [{"depth": 5}, "arguments"]
    assert tried({"path": "any", "old": optional}, lambda path: path, ((1,), {})) == [1]


class Pages:
    def __init__(self, read):
        self.read, self.left = read, iter("ab")

    def __iter__(self):
        return self

    def __next__(self):
        return self.read(next(self.left))


@pytest.mark.parametrize(
    ("lazy", "whole"),
    [
        (lambda read: map(read, "ab"), ["a", "b"]),
        (lambda read: filter(read, "ab"), ["a", "b"]),
        (lambda read: itertools.groupby("ab", read), [("a", ["a"]), ("b", ["b"])]),
        (Pages, ["a", "b"]),
        (lambda read: {"rows": [(read(x) for x in "ab")], "n": 2}, {"rows": [["a", "b"]], "n": 2}),
    ],
    ids=["map", "filter", "groupby", "class", "nested"],
)
@pytest.mark.parametrize("waiting", [False, True], ids=["call", "acall"])
def test_an_iterator_does_its_work_inside_its_call(lazy, whole, waiting):
    read = []

    def act(run, tools):
        broker = sk.Broker(run, ["f"], tools)
        result = asyncio.run(broker.acall("f")) if waiting else broker.call("f")
        assert read == ["a", "b"]
        return result

    assert twice(act, {"f": lambda: lazy(lambda page: read.append(page) or page)}) == whole


def test_what_must_be_awaited_is_awaited_or_refused():
    class Stream:
        left = 2

        def __aiter__(self):
            return self

        async def __anext__(self):
            if not self.left:
                raise StopAsyncIteration
            self.left -= 1
            return self.left

    tools = {"stream": Stream, "jobs": lambda: [asyncio.sleep(0, "slept")]}
    with sk.record("async") as run:
        broker = sk.Broker(run, tools, tools)
        assert [asyncio.run(broker.acall(name)) for name in tools] == [[1, 0], ["slept"]]
        for name in tools:
            with pytest.raises(sk.UsageError, match="acall"):
                broker.call(name)


def test_an_open_file_and_a_plain_result_are_handed_back_as_they_are():
    plain = {"a": [1, (2,)]}
    with sk.record("handles") as run, Path("log").open("w") as file:
        broker = sk.Broker(run, ["file", "plain"], {"file": lambda: file, "plain": lambda: plain})
        assert broker.call("file") is file and broker.call("plain") is plain


@pytest.mark.parametrize(
    "holder",
    [
        collections.OrderedDict,
        functools.partial(collections.defaultdict, list),
        collections.namedtuple("Page", "rows"),
        dataclasses.make_dataclass("Page", ["rows"], frozen=True, slots=True),
        msgspec.defstruct("Page", ["rows"], frozen=True),
        pydantic.create_model("Page", rows=(Iterable[int], ...)),
    ],
)
def test_an_iterator_in_any_kind_of_record_is_read_within_the_call(holder):
    done = []

    def tool():
        return holder(rows=(done.append(n) or n for n in (1, 2)))

    with sk.record("held") as run:
        page = sk.Broker(run, ["f"], {"f": tool}).call("f")
        assert done == [1, 2]
    assert type(page) is type(holder(rows=[]))
    assert (page["rows"] if isinstance(page, dict) else page.rows) == [1, 2]
