"""The chat completions format: our messages as its JSON, and its JSON as a reply."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from sakshi.adapters.targets.credentials import Masker
from sakshi.adapters.targets.replies import answered
from sakshi.adapters.targets.target import Answered
from sakshi.pipeline.content import Message, Request, Role, ToolCall, ToolOffer
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.model import Finish
from sakshi.pipeline.stages.model.calls import as_sent
from sakshi.pipeline.store.codec import opaque, readable

_ROLES: dict[str, Role] = {role: role for role in get_args(Role)} | {"developer": "system"}
_LONGEST_NAME = 4096  # far past where a name is cut off, so no more pieces need be joined to it
# Any other reason counts as cut off, so an unknown one cannot make a pass.
_FINISHES: dict[str, Finish] = {
    **dict.fromkeys(("stop", "tool_calls", "function_call", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("eos", "eos_token", "complete", "tool_use"), "stop"),
    **dict.fromkeys(("content_filter", "safety", "guardrail_intervened"), "filtered"),
    **dict.fromkeys(("refusal", "prohibited_content", "blocklist", "spii"), "filtered"),
}


def chat_messages(preamble: bytes, request: Request) -> list[dict[str, Any]]:
    return [_chat_message(message) for message in as_sent(preamble, request)]


def stored_messages(messages: Iterable[Any]) -> tuple[Message, ...]:
    """The other way: an agent's messages, as dicts or an SDK's objects, as we record them."""
    return tuple(
        _stored_message(m.model_dump() if hasattr(m, "model_dump") else m) for m in messages
    )


def _stored_message(written: Any) -> Message:
    role = _ROLES.get(written.get("role", "")) if isinstance(written, Mapping) else None
    if role is None:
        raise UsageError(f"A message is a dict whose role is one of: {', '.join(_ROLES)}.")
    calls: dict[str, list[str]] = {}
    _add_tool_calls(dict(written), calls)
    content = written.get("content") or ""
    return Message(
        role,
        opaque(content if isinstance(content, str) else json.dumps(content, default=repr)),
        tuple(ToolCall(opaque(c[0]), opaque(c[1]), opaque("".join(c[2:]))) for c in calls.values()),
        opaque(_text(written.get("tool_call_id"))),
    )


def chat_tool(offer: ToolOffer) -> dict[str, Any]:
    described = {"name": offer.name, "description": offer.description}
    return {
        "type": "function",
        "function": described | {"parameters": json.loads(offer.parameters)},
    }


def _chat_message(message: Message) -> dict[str, Any]:
    written: dict[str, Any] = {"role": message.role, "content": readable(message.text)}
    if message.role == "tool":
        written["tool_call_id"] = readable(message.answers)
    if message.tool_calls:
        written["tool_calls"] = [
            {
                "id": readable(call.id),
                "type": "function",
                "function": {"name": readable(call.name), "arguments": readable(call.arguments)},
            }
            for call in message.tool_calls
        ]
    return written


def read_completion(chunks: Iterable[Any], mask: Masker, unstated: Finish) -> Answered | None:
    """Join a completion, or the chunks of a streamed one. None if it holds no choice at all.

    `unstated` is how a reply finished if it never says.
    """
    parts: dict[str, list[str]] = {"text": [], "reasoning": [], "refusal": []}
    calls: dict[str, list[str]] = {}
    finish, served_by, chosen = unstated, "", False
    for chunk in map(_mapping, chunks):
        named = filter(None, (_text(chunk.get("model")), _text(chunk.get("system_fingerprint"))))
        served_by = served_by or " ".join(named)
        for choice in map(_mapping, _items(chunk.get("choices"))[:1]):
            chosen = True
            message = _mapping(choice.get("message") or choice.get("delta"))
            _add_content(message, parts)
            _add_tool_calls(message, calls)
            if reason := _text(choice.get("finish_reason")):
                # Gemini adds its cause, as in "content_filter: OTHER".
                finish = _FINISHES.get(reason.partition(":")[0].lower(), "length")
    if not chosen:
        return None
    text, reasoning, refusal = ("".join(pieces) for pieces in parts.values())
    tool_calls = [
        (id_ or f"call{number:05d}", name, "".join(arguments) or "{}")
        for number, (id_, name, *arguments) in enumerate(calls.values())
    ]
    return answered(mask, finish, text, reasoning, refusal, tool_calls, served_by)


def _add_content(message: dict[str, Any], parts: dict[str, list[str]]) -> None:
    parts["reasoning"].append(_text(message.get("reasoning_content") or message.get("reasoning")))
    parts["refusal"].append(_text(message.get("refusal")))
    parts["text"].append(_text(message.get("content")))
    for part in map(_mapping, _items(message.get("content"))):
        parts["refusal"].append(_text(part.get("refusal")))
        if part.get("type") in ("thinking", "reasoning"):
            thought = part.get("thinking") or part.get("text")
            pieces = [_text(_mapping(piece).get("text")) for piece in _items(thought)]
            parts["reasoning"] += _text(thought), *pieces
        else:
            parts["text"].append(_text(part.get("text")))


def _add_tool_calls(message: dict[str, Any], calls: dict[str, list[str]]) -> None:
    """A stream sends each call in pieces that share an index."""
    legacy = [{"index": 0, "function": call} for call in [message.get("function_call")] if call]
    for piece in map(_mapping, _items(message.get("tool_calls")) or legacy):
        function, id_ = _mapping(piece.get("function")), _text(piece.get("id"))
        key = str(piece.get("index", len(calls)))
        if key in calls and id_ and calls[key][0] not in ("", id_):
            calls[f"earlier {len(calls)}"] = calls.pop(key)  # some endpoints number every call 0
        call = calls.setdefault(key, ["", ""])
        name = _text(function.get("name"))  # it may come in pieces, or whole with every piece
        call[0] = call[0] or id_
        if name != call[1] and len(call[1]) <= _LONGEST_NAME:
            call[1] += name
        arguments = function.get("arguments") or ""
        call.append(arguments if isinstance(arguments, str) else json.dumps(arguments))


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""
