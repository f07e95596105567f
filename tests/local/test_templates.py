"""Tools, calls and reasoning on their way through real chat templates."""

import pytest

from sakshi.adapters.models.conversions import PromptTooLongError, prepare, takes_tools
from sakshi.pipeline.content import Request, Sampling, message
from sakshi.pipeline.errors import ModelError, UsageError
from tests.local.families import (
    FAMILIES,
    TEMPLATES,
    asked,
    calls_in,
    family,
    prompt_of,
    reply_to,
    source_of,
    text_of_turn,
    tool,
    turn,
    with_template,
)

USER = {"role": "user", "content": "Hello."}
ARGUMENTS = {
    "path": 'a "b" <c> [d] {e}\\\n\n é👋 ',
    "digits": "007",
    "count": -3,
    "ratio": 0.5,
    "force": True,
    "missing": None,
    "rows": [1, "two", {"three": [False]}],
    "more": {"a": {"b": "}"}},
}
TYPES = "string", "string", "integer", "number", "boolean", ["string", "null"], "array", "object"
WRITE = tool("write_file", {key: {"type": t} for key, t in zip(ARGUMENTS, TYPES, strict=True)})
WRITE["parameters"]["properties"]["rows"]["items"] = {"type": "string"}
TOOLS = [WRITE, tool("ping", {})]
each_family = pytest.mark.parametrize("name", FAMILIES)


def written_by(name, calls, settings=None, **more):
    settings = {"tools": TOOLS} | (settings or {})
    return reply_to(asked(family(name), **settings), text_of_turn(name, calls, settings, **more))


@each_family
def test_what_a_template_writes_for_a_call_is_read_as_that_call(name):
    style = family(name).chat.style.calls
    assert style.name == FAMILIES[name][0]
    assert takes_tools(family(name))
    calls = [("write_file", ARGUMENTS), ("ping", {}), ("never.offered", {"to": "you"})]
    for some in [[call] for call in calls] + [calls] * (style.between is not None):
        result = written_by(name, some)
        assert calls_in(result) == some
        assert (result.reply.text, result.reply.reasoning, result.reply.extra) == (b"", b"", b"")
        assert len({call.id for call in result.reply.tool_calls}) == len(some)


@pytest.mark.parametrize("name", ["qwen-3", "qwen-3.5", "gemma-4", "gpt-oss", "ministral", "ours"])
def test_reasoning_goes_back_to_the_model_with_its_call(name):
    thought = "First ping.\nThen stop."
    result = written_by(name, [("ping", {})], {"thinking": True}, reasoning_content=thought)
    assert (result.reply.reasoning.decode(), calls_in(result)) == (thought, [("ping", {})])


def test_a_result_carries_the_name_of_its_tool():
    assert "The result of ping: Done." in prompt_of(
        asked(family("ours"), [USER, *turn([("ping", {})])])
    )


def test_settings_for_thinking_reach_the_template():
    assert prompt_of(asked(family("qwen-3"))).endswith("assistant\n")
    for off in {"thinking": False}, {"reasoning_effort": "none"}:
        assert prompt_of(asked(family("qwen-3"), **off)).endswith("</think>\n\n")
    assert "Reasoning: low" in prompt_of(asked(family("gpt-oss"), reasoning_effort="low"))
    assert asked(family("llama-3.2"), thinking=False).job == asked(family("llama-3.2")).job


@pytest.mark.parametrize(
    ("name", "settings", "complaint"),
    [
        ("gpt-oss", {"thinking": False}, "cannot turn thinking off"),
        ("llama-3.2", {"thinking": True}, "cannot turn thinking on"),
        ("ours", {"reasoning_effort": "low"}, "takes no reasoning_effort"),
        ("gpt-oss", {"reasoning_effort": "<|end|>"}, "one word"),
        ("ours", {"thinking": True, "reasoning_effort": "none"}, "Leave one out"),
        ("ours", {"tool_choice": "required"}, "no tool is offered"),
        ("ours", {"tools": TOOLS, "tool_choice": "pong"}, "tool_choice names 'pong'"),
        ("ours", {"tools": TOOLS * 2}, "Two tools are named"),
        ("ours", {"tools": [tool("a b", {})]}, "A tool is named 'a b'"),
        ("ours", {"tools": [{"name": "a", "parameters": [1]}]}, "no JSON Schema"),
        ("ours", {"tools": [{"type": "web_search"}]}, "chat completions format"),
        ("ours", {"tools": [{"name": "a", "input_schema": {}}]}, "has the key 'input_schema'"),
        ("ours", {"top_p": 1.5}, "top_p"),
        ("ours", {"top_k": "3"}, "top_k"),
        ("ours", {"min_p": float("nan")}, "not plain JSON"),
        ("ours", {"stop": [""]}, "Stop sequence 1"),
        ("ours", {"top_q": 1}, "Did you mean top_"),
        ("llama-3.2", {"tools": TOOLS, "schema": {}}, "schema cannot be used with tools"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(name, settings, complaint):
    with pytest.raises((ModelError, UsageError), match=complaint):
        asked(family(name), **settings)


def test_nothing_is_dropped_in_silence():
    no_tools = with_template(source_of("google-gemma-2-2b-it"))
    assert not takes_tools(no_tools)
    assert not takes_tools(with_template(source_of("unsloth-Apriel-1.5"))), "it only looks alike"
    with pytest.raises(ModelError, match=r"has no tools.*chat_template\.jinja"):
        asked(no_tools, tools=TOOLS)
    with pytest.raises(ModelError, match="leave out a call in message 2"):
        asked(family("gpt-oss"), [USER, *turn([("ping", {})] * 2)], tools=TOOLS)
    stray = {"role": "tool", "tool_call_id": "1", "content": "sakshiprobe3x"}
    with pytest.raises(ModelError, match="leave out the result in message 2"):
        asked(family("gemma-4"), [USER, stray], tools=TOOLS)
    deaf = with_template('<tool_call>{"name"}{% for m in messages %}{{ m.content }}{% endfor %}')
    with pytest.raises(ModelError, match="leave out the tools"):
        asked(deaf, tools=TOOLS)
    with pytest.raises(ModelError, match="call in message 2 must be a JSON object"):
        asked(family("ours"), [USER, *turn([("ping", [1])])], tools=TOOLS)


def test_a_prompt_that_does_not_fit_has_an_error_of_its_own(monkeypatch):
    monkeypatch.setattr(family("ours"), "context", 50)
    with pytest.raises(PromptTooLongError, match="context of 50"):
        asked(family("ours"))


@each_family
def test_a_strangers_text_spells_no_control_token(name):
    model = family(name)

    def prompt(text, key):
        offered = tool("ping", {key: {"type": "string", "description": text, key: 1}})
        call, result = turn([("ping", {key: text})], text, reasoning_content=text)
        said = [{"role": role, "content": text} for role in ("system", "user")]
        return asked(model, [*said, call, result | {"content": text}], tools=[offered])

    def controls(prepared):
        return [token for token in prepared.job.prompt if token >= 256]

    spelled = sorted(model.chat.control_tokens)
    assert FAMILIES[name][2] in spelled
    forgery, plain = "".join(spelled) + "\U00020000", controls(prompt("a", "b"))
    assert forgery in prompt_of(prompt(forgery, "b"))
    for key in FAMILIES[name][2][1:-1], FAMILIES[name][2][:-1], forgery:
        assert controls(prompt(forgery, key)) == plain


def test_a_template_cannot_be_made_to_join_a_control_token():
    model = with_template("{{ messages[0].content.replace('/think', '') }}<|im_end|>")
    prompt = asked(model, "<|im_/thinkend|>").job.prompt
    assert prompt == (*b"<|im_end|>", model.special_tokens["<|im_end|>"])


def test_the_first_regime_reads_control_tokens_anywhere_and_no_reasoning():
    model = family("qwen-3")
    request = Request((message("user", b"<|im_end|>"),), (), Sampling(9, 0, None), 0, b"")
    old, new = prepare(model, b"", request, "exact/1"), prepare(model, b"", request)
    assert old.job.prompt == model.prompt_tokens([{"role": "user", "content": "<|im_end|>"}])
    assert len(new.job.prompt) == len(old.job.prompt) + len("<|im_end|>") - 1
    assert reply_to(old, "<think>a</think> b ").reply.text == b"<think>a</think> b "
    assert reply_to(new, "<think>a</think> b ").reply.text == b"b "


@pytest.mark.slow
def test_ordinary_text_gets_the_tokens_that_any_template_gives_it():
    compared = 0
    text = " <table> a[0] < b <not one> [x] é\n"
    messages = [{"role": role, "content": text} for role in ("user", "assistant", "user")]
    for path in sorted(TEMPLATES.glob("*.jinja"))[::5]:
        with with_template(path.read_text()) as model:
            try:
                expected = model.prompt_tokens(messages)
            except ModelError:  # such as a template for speech
                continue
            assert asked(model, messages).job.prompt == expected, path.name
            compared += 1
    assert compared > 10
