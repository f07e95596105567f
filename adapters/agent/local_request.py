"""A program's messages and settings for a local model, as the request that is recorded."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from sakshi.pipeline.content import Request, Sampling, ToolOffer
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.chat_completions import stored_messages
from sakshi.pipeline.text.phrases import suggestion

_OF_A_TOOL = ("type", "name", "description", "parameters", "strict")


class Settings(TypedDict, total=False):
    """None is the same as leaving one out."""

    max_tokens: int
    temperature: float
    seed: int
    top_k: int | None
    top_p: float | None
    min_p: float | None
    stop: str | Sequence[str] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    schema: Mapping[str, Any] | None
    thinking: bool | None
    reasoning_effort: str | None


def local_request(messages: Sequence[Any], settings: Mapping[str, Any]) -> Request:
    for name in sorted(settings.keys() - Settings.__annotations__.keys()):
        hint = suggestion(name, Settings.__annotations__)
        raise UsageError(f"A local model has no setting {name!r}. {hint}")
    options = {name: value for name, value in settings.items() if value is not None}
    max_tokens, seed = options.pop("max_tokens", 256), options.pop("seed", 0)
    temperature, effort = options.pop("temperature", 0), options.pop("reasoning_effort", None)
    if not (max_tokens >= 1 and 0 <= temperature <= 10 and 0 <= seed < 2**63):
        raise UsageError(
            "max_tokens must be at least 1, temperature from 0 to 10, and seed from 0 to 2**63."
        )
    if not isinstance(effort, str | None):
        raise UsageError("reasoning_effort must be one word, such as low, medium or high.")
    functions = _functions(options.pop("tools", ()))
    if strict := [function["name"] for function in functions if function.get("strict")]:
        options["strict"] = strict
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    if "tool_choice" in options:
        options["tool_choice"] = _choice(options["tool_choice"])
    return Request(
        stored_messages(map(_with_reasoning, messages)),
        tuple(map(_offer, functions)),
        Sampling(max_tokens, round(temperature * 1000), effort),
        seed,
        _json(dict(sorted(options.items())), "A setting").encode() if options else b"",
    )


def _functions(tools: Any) -> list[Mapping[str, Any]]:
    listed = tools if isinstance(tools, list | tuple) else [None]
    functions: list[Any] = [t.get("function", t) if isinstance(t, Mapping) else t for t in listed]
    for each in functions:
        if not (
            isinstance(each, Mapping)
            and isinstance(each.get("name"), str)
            and isinstance(each.get("description"), str | None)
            and each.get("type", "function") == "function"
        ):
            raise UsageError(
                'The tools must be a list in the chat completions format, such as [{"type": '
                '"function", "function": {"name": "read", "parameters": {}}}].'
            )
        for key in (str(key) for key in each if key not in _OF_A_TOOL):
            hint = suggestion(key, _OF_A_TOOL)
            raise UsageError(f"The tool {each['name'][:80]!r} has the key {key[:80]!r}. {hint}")
    return functions


def _offer(function: Mapping[str, Any]) -> ToolOffer:
    name, description = function["name"], function.get("description") or ""
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    try:
        (name + description).encode()
    except UnicodeError:
        raise UsageError("A tool is not valid Unicode: remove its lone surrogate.") from None
    return ToolOffer(name, description, _json(schema, f"The tool {name[:80]!r}"))


def _choice(given: Any) -> Any:
    match given:
        case {"function": {"name": name}} | {"name": name}:
            return {"name": name}
        case str() if given not in ("auto", "none", "required"):
            return {"name": given}
    return given


def _with_reasoning(message: Any) -> Any:
    if not (isinstance(message, Mapping) and message.get("reasoning_content")):
        return message
    content = message.get("content") or ""
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    thinking = {"type": "thinking", "thinking": message["reasoning_content"]}
    return {**message, "content": [thinking, *parts]}


def _json(value: Any, owner: str) -> str:
    try:
        return json.dumps(value, allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise UsageError(f"{owner} is not plain JSON: {error}.") from None
