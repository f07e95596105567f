"""Reading reasoning, text and calls from a reply."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakshi.pipeline.formats.local.reader import Reader
from sakshi.pipeline.formats.local.styles import HARMONY_START, style_of

STYLES = {
    "hermes": style_of('<think> <tool_call> "name"'),
    "xml": style_of("<think> <tool_call> <function= <parameter="),
    "gemma": style_of("<|tool_call> <channel|>"),
    "harmony": style_of("<|channel|> <|message|>"),
    "llama": style_of('<|start_header_id|>ipython "parameters": '),
    "mistral": style_of("[TOOL_CALLS] [ARGS] [THINK]"),
    "phi": style_of("<|tool|> <|/tool|>"),
    "none": style_of(""),
}
MAYBE = {"anyOf": [{"$ref": "#/$defs/text"}, {"type": "null"}]}
TOOLS = {
    "f": {
        "properties": {"n": {"type": "integer"}, "s": {"type": "string"}, "m": MAYBE},
        "$defs": {"text": {"type": "string"}},
    }
}
CALL = '<tool_call>\n{"name": "f", "arguments": {"n": 1}}\n</tool_call>'
F = ("f", {"n": 1})


def reader(style, **options):
    opened = HARMONY_START * (style == "harmony")
    return Reader(STYLES[style], **{"opened": opened, "schemas": TOOLS} | options)


def read(style, text, **options):
    whole, streamed = reader(style, **options).finish(text), reader(style, **options)
    pieces = [streamed.add(character) for character in text]
    assert streamed.finish() == whole
    assert whole.reasoning.startswith("".join(piece.reasoning for piece in pieces))
    assert whole.text.startswith("".join(piece.text for piece in pieces))
    return whole


def hermes(arguments):
    return f'<tool_call>{{"name": "f", "arguments": {arguments}}}</tool_call>'


def xml(*pairs):
    parameters = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in pairs)
    return f"<tool_call>\n<function=f>\n{parameters}</function>\n</tool_call>"


@pytest.mark.parametrize(
    ("style", "text", "expected"),
    [
        ("none", f" <think>a</think>{CALL}\n", ("", f" <think>a</think>{CALL}\n", [])),
        ("hermes", "\n<think>\na\n</think>\n\nb\n", ("a", "b\n", [])),
        ("hermes", "<think>cut off </thi", ("cut off </thi", "", [])),
        ("hermes", "Use <think>a</think>.", ("", "Use <think>a</think>.", [])),
        ("hermes", f"<think>{CALL}</think>b", (CALL, "b", [])),
        ("hermes", f"One.\n{CALL}\nTwo.\n{CALL}\n", ("", "One.\nTwo.", [F, F])),
        ("hermes", hermes('{"s": "</tool_call>"}'), ("", "", [("f", {"s": "</tool_call>"})])),
        ("hermes", '<tool_call>{"name": "g"}</tool_call>', ("", "", [("g", {})])),
        ("xml", xml(("n", 1), ("s", 1), ("m", 1)), ("", "", [("f", {"n": 1, "s": "1", "m": "1"})])),
        ("xml", xml(("m", "None"), ("x", "[1]")), ("", "", [("f", {"m": None, "x": [1]})])),
        ("xml", xml(("s", "\n<tool_call>\n")), ("", "", [("f", {"s": "\n<tool_call>\n"})])),
        (
            "gemma",
            "<|channel>thought\na<channel|><|tool_call>call:f{n:1}<tool_call|>",
            ("a", "", [F]),
        ),
        ("mistral", '[THINK]a[/THINK]b[TOOL_CALLS]f[ARGS]{"n": 1}', ("a", "b", [F])),
        ("llama", '<|python_tag|>{"name": "f", "parameters": {"n": 1}}', ("", "", [F])),
        ("llama", 'Write {"name": "f"}', ("", 'Write {"name": "f"}', [])),
        ("llama", '{"age": 3}', ("", '{"age": 3}', [])),
        (
            "harmony",
            "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>b",
            ("a", "b", []),
        ),
        (
            "harmony",
            "<|channel|>commentary<|message|>b<|end|><|start|>assistant<|channel|>commentary "
            'to=functions.f <|constrain|>json<|message|>{"n":1}',
            ("", "b", [F]),
        ),
    ],
)
def test_a_reply_is_read(style, text, expected):
    assert read(style, text) == (*expected, False, None)


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ("hermes", CALL[:-3]),
        ("hermes", CALL + "\n" + CALL[:20]),
        ("hermes", CALL + f"<think>{CALL}</think>"),
        ("hermes", hermes("{'n': 1}")),
        ("hermes", hermes('{"n": 1, "n": 2}')),
        ("hermes", hermes('{"n": NaN}')),
        ("hermes", hermes('{"n": 1e999}')),
        ("hermes", hermes('{"n": %s}' % ("9" * 700))),
        ("hermes", hermes('{"n": %s}' % ("[" * 5000 + "]" * 5000))),
        ("hermes", hermes("[1]")),
        ("hermes", hermes('{}, "parameters": {"n": 2}')),
        ("hermes", '<tool_call>{"name": "\\u001b", "arguments": {}}</tool_call>'),
        ("hermes", "<tool_call>[]</tool_call>"),
        ("xml", xml(("n", "one"))),
        ("xml", xml(("n", 1), ("n", 2))),
        ("xml", xml(("s", "a</parameter>" + xml(("n", 1))))),
        ("gemma", "<|tool_call>call:f{n:1,n:2}<tool_call|>"),
        ("gemma", "<|tool_call>call:f{n:NaN}<tool_call|>"),
        ("gemma", "<|tool_call>call:f{n:%s}<tool_call|>" % ("[" * 5000 + "]" * 5000)),
        ("mistral", '[TOOL_CALLS]f[ARGS]{"n": 1'),
        ("llama", '{"name": "f", "parameters": {}}; {"name": "g", "parameters": {}}'),
        ("llama", "<|python_tag|>print(1)"),
        ("phi", '<|tool_call|>[{"name": "f"}, 3]<|/tool_call|>'),
        ("harmony", "<|channel|>commentary to=functions.f<|message|>{"),
    ],
    ids=lambda value: value[:60],
)
def test_if_a_call_does_not_parse_all_are_text(style, text):
    assert read(style, text) == ("", text, [], True, None)


def test_calls_are_text_where_none_may_be_made():
    assert read("hermes", CALL, schemas=None) == ("", CALL, [], False, None)
    quoted = '{"a": "<tool_call>"}'
    assert read("hermes", quoted, is_json=True) == ("", quoted, [], False, None)
    assert read("hermes", CALL, is_json=True).calls == [F]


def test_a_prompt_may_have_opened_the_reasoning():
    assert read("hermes", "a\n</think>\n\nb", opened="<think>")[:2] == ("a", "b")


def test_a_reply_ends_before_the_stop_sequence_that_ends_first():
    found = read("none", "a bcd e", stops=["bcd e", "cd", "d"])
    assert (found.text, found.stop) == ("a b", "cd")
    assert read("none", "a bc", stops=["bcd"])[1::3] == ("a bc", None)


def test_only_what_is_in_doubt_is_held_back():
    streamed = reader("hermes", stops=["STOP"])
    given = ["<think>a", "</think>", "b <", "i>ST", "AY", " <tool_call>", "c"]
    assert list(map("|".join, map(streamed.add, given))) == [
        *("a|", "|", "|b", "| <i>", "|STAY", "|", "|")
    ]


_PARTS = ["<think>", "</think>", CALL, "<tool_call>", "<", " ", "\n", "a", "ab", '{"name"', "}"]
_PARTS += [HARMONY_START, "<|channel|>", "analysis", "final", "<|message|>", "<|end|>"]


@given(
    st.sampled_from(list(STYLES)),
    st.lists(st.sampled_from(_PARTS), max_size=12).map("".join),
    st.lists(st.sampled_from(["aab", "a a", "b<", "\n\n"]), max_size=2),
)
def test_the_pieces_that_a_reply_comes_in_change_nothing(style, text, stops):
    read(style, text, stops=stops)


@pytest.mark.parametrize(
    ("style", "unit"),
    [
        *(("hermes", unit) for unit in (" ", "<think></think>", CALL, '<tool_call>{"', "<tool_")),
        ("xml", xml(("s", "a"))),
        ("harmony", "<|channel|>final<|message|>a<|end|>" + HARMONY_START),
    ],
)
def test_reading_takes_linear_time(style, unit):
    def seconds(count):
        start, streamed = time.process_time(), reader(style)
        reader(style).finish(unit * count)
        for _ in range(count):
            streamed.add(unit)
        streamed.finish()
        return time.process_time() - start

    assert seconds(8000) < 40 * seconds(500) + 0.05
