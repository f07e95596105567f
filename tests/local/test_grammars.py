"""Whatever a grammar allows is read back as what was asked for."""

import json
import random

import jsonschema
import pytest
from blake3 import blake3

from sakshi.adapters.models.grammars import Grammars
from sakshi.pipeline.errors import ModelError
from tests.local.families import asked, calls_in, family, reply_to, text_of_turn, tool

NAMES = ["qwen-3", "qwen-3.5", "gemma-4", "gpt-oss", "llama-3.2", "mistral-nemo", "mistral-small"]
NAMES += ["ministral", "phi-4-mini", "ours"]
POINT = {
    "type": "object",
    "properties": {"x": {"type": "integer", "minimum": 1, "maximum": 5}},
    "required": ["x"],
    "additionalProperties": False,
}
PROPERTIES = {
    "text": {"type": "string", "description": "Any."},
    "Unit": {"type": "string", "enum": ["c", "7", "true"]},
    "flag": {"type": "boolean"},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
    "points": {"type": "array", "items": {"$ref": "#/$defs/point"}},
    "a key": {"const": 3},
}
SCHEMA = {"required": ["text", "Unit"], "additionalProperties": False, "$defs": {"point": POINT}}
STRICT = [tool("plot", PROPERTIES, True, **SCHEMA), tool("plot_all", {}, True)]
each_family = pytest.mark.parametrize("name", NAMES)


@pytest.fixture(autouse=True)
def _no_trial(kernels, monkeypatch):
    """These grammars are small, so a child process need not try each one first."""
    monkeypatch.setattr(Grammars, "_try", lambda *_: None)


def allowed(prepared, tokens):
    matcher = prepared.model._model.matcher(prepared.job.grammar)
    for token in tokens:
        if not matcher.mask()[token // 8] >> token % 8 & 1:
            return False
        matcher.add(token)
    return True


def walks(prepared, count=12):
    """Replies that choose at random, but like to close what they opened, and to spell markers."""
    model, ends = prepared.model, prepared.model.chat.stop_tokens
    plans = [text.encode() for text in (*model.special_tokens, "</parameter>", "</think>")]
    plans += [b"<tool_call>", b'{"name"', b'"', b"}", b"]", b",", b"null", b"\n", b"7"] * 2
    for seed in range(count):
        draw, matcher = random.Random(seed), model._model.matcher(prepared.job.grammar)
        tokens, plan = [], []
        while len(tokens) < 3000:
            mask = int.from_bytes(matcher.mask(), "little")
            options = [n for n in range(model.chat.vocabulary) if mask >> n & 1]
            assert options, (model.text(tokens), matcher.fault())
            special = [n for n in options if n >= 256]
            plan = plan or list(draw.choice(plans))
            if special and draw.random() < 0.1:
                plan = [draw.choice(special)]
            elif plan[0] not in options:
                plan = [draw.choice([n for n in options if n > 32] or options)]
            tokens.append(plan.pop(0))
            if tokens[-1] in ends or matcher.add(tokens[-1]):
                yield reply_to(prepared, tokens)
                break


def check_calls(results):
    schemas = {each["name"]: each["parameters"] for each in STRICT}
    for result in results:
        assert not result.reply.extra, result.reply.text
        for name, arguments in calls_in(result):
            jsonschema.validate(arguments, schemas[name])


@each_family
def test_a_forced_call_is_made_and_fits_its_strict_schema(name):
    results = list(walks(asked(family(name), tools=STRICT, tool_choice="plot")))
    assert len(results) > 8
    assert {tuple(name for name, _ in calls_in(result)) for result in results} == {("plot",)}
    assert len({key for result in results for key in calls_in(result)[0][1]}) > 2
    check_calls(results)


@each_family
@pytest.mark.parametrize("choice", ["required", "auto"])
def test_other_choices_are_held_to(name, choice):
    tools = [STRICT[0], tool("plot_all", {}, True, additionalProperties=False)]
    for parallel in True, False:
        prepared = asked(
            family(name), tools=tools, tool_choice=choice, parallel_tool_calls=parallel
        )
        check_calls(results := list(walks(prepared, 8)))
        counts = {len(result.reply.tool_calls) for result in results}
        assert min(counts) >= (choice == "required")
        assert parallel or max(counts) <= 1


@each_family
def test_a_reply_fits_its_schema_after_any_thinking(name):
    thinks = family(name).chat.style.thinking is not None
    results = list(walks(asked(family(name), schema=POINT, thinking=thinks)))
    assert len(results) > 8
    assert any(result.reply.reasoning for result in results) == thinks
    for result in results:
        jsonschema.validate(json.loads(result.reply.text), POINT)


@pytest.mark.parametrize("name", ["qwen-3", "qwen-3.5", "gemma-4", "ministral", "ours"])
def test_a_model_may_call_after_its_text_unless_the_choice_is_none(name):
    model, call = family(name), ("plot", {"text": "a", "Unit": "c", "points": [{"x": 1}]})
    written = text_of_turn(name, [call] * 2, {"tools": STRICT})
    opener = model.chat.style.calls.openers[0]
    tokens = model.chat.tokenizer.ids(written.replace(opener, "I will. " + opener, 1))
    assert allowed(asked(model, tools=STRICT), tokens)
    assert not allowed(asked(model, tools=STRICT, tool_choice="none"), tokens)


def test_the_grammars_that_recorded_digests_bind_never_change():
    digest = blake3()
    for name in NAMES:
        for choice in "auto", "none", "required", "plot":
            tools = [*STRICT, tool("loose", PROPERTIES, **SCHEMA)]
            digest.update(asked(family(name), tools=tools, tool_choice=choice).job.grammar.encode())
        digest.update(asked(family(name), schema=POINT).job.grammar.encode())
    assert digest.hexdigest()[:16] == "8b9ca75d11e44e26"


def test_a_request_that_limits_nothing_has_no_grammar():
    assert asked(family("qwen-3"), tools=[tool("f", {})], thinking=True).job.grammar == ""


@pytest.mark.parametrize("name", ["qwen-3", "qwen-3.5", "gemma-4"])
@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "integer"}, "uniqueItems": True},
        {"type": "string", "not": {"const": "a"}},
        {"$ref": "https://example.com/schema"},
    ],
    ids=str,
)
def test_what_cannot_be_enforced_is_refused_only_if_it_is_strict(name, schema):
    with pytest.raises(ModelError, match=r"uniqueItems|not|\$ref|example\.com"):
        asked(family(name), tools=[tool("f", {"a": schema}, True)])
    prepared = asked(family(name), tools=[tool("f", {"a": schema})], tool_choice="f")
    assert any(result.reply.tool_calls for result in walks(prepared, 4))


@pytest.mark.parametrize("name", ["qwen-3", "qwen-3.5", "gemma-4"])
@pytest.mark.parametrize(
    "schema",
    [
        {"a": {"$ref": "#/$defs/loop"}},
        {"a": {"type": [{}], "enum": 3, "anyOf": {}, "properties": [], "required": [[]]}},
        {'a\n\x7f"\\>': {"enum": [[], {"b": "</parameter>"}, '<|"|>']}, "": False},
        {"a": {"type": ["string", "integer", "object"], "items": 1, "additionalProperties": 2}},
    ],
    ids=range(4),
)
@pytest.mark.parametrize("strict", [True, False])
def test_an_odd_schema_gives_a_grammar_or_a_clear_error(name, schema, strict):
    loop = {"loop": {"type": "array", "items": {"$ref": "#/$defs/loop"}}}
    try:
        prepared = asked(
            family(name), tools=[tool("f", schema, strict, **{"$defs": loop})], tool_choice="f"
        )
    except ModelError as error:
        assert strict, error
    else:
        assert prepared.job.grammar
