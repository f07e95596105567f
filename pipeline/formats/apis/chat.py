"""Chat completions. A reply's parts are its message, and then each of its tool calls."""

from collections.abc import Iterator, Sequence
from typing import Any

from sakshi.pipeline.content import ToolCall, ToolOffer
from sakshi.pipeline.formats.apis.api import Api, Assembly, Denials, Offer, StreamError, qualified
from sakshi.pipeline.formats.apis.turns import Turn, marked, role_of, turn
from sakshi.pipeline.formats.apis.values import (
    Json,
    dump,
    object_of,
    objects_of,
    only,
    text_of,
    without,
)
from sakshi.pipeline.formats.apis.whole_reply import calls_among, tool_call_of
from sakshi.pipeline.formats.chat_completions import chat_tool

_INNER = ("function", "custom")
# Settings that give the provider a tool: OpenAI's, xAI's, Azure's and OpenRouter's.
_HOSTED = {"web_search_options": "web_search", "search_parameters": "web_search"}
_HOSTED |= {"data_sources": "data_sources", "plugins": "plugins"}
_NEVER_IN_PIECES = ("role", "id", "type", "format")


class Chat(Api):
    path = "/chat/completions"
    items_key = "messages"
    unseen_settings = ("functions",)
    last_event = b"data: [DONE]\n\n"

    def turns(self, item: Json) -> list[Turn]:
        listed = item.get("tool_calls")
        calls = tuple(map(_call, objects_of(listed, "`tool_calls`"))) if listed else ()
        role, content = role_of(item), item.get("content")
        thought = item.get("reasoning_content") or item.get("reasoning")
        if role == "assistant" and isinstance(thought, str) and thought:
            said = (
                content
                if isinstance(content, list)
                else [{"type": "text", "text": content}] * bool(content)
            )
            content = [{"type": "thinking", "thinking": thought}, *said]
        read = turn(role, content, calls, item.get("tool_call_id"))
        return [marked(read, name=item["name"]) if item.get("name") and role != "tool" else read]

    def offers(self, request: Json) -> Iterator[Offer]:
        for tool in objects_of(request.get("tools"), "`tools`"):
            if (kind := text_of(tool.get("type")) or "function") in _INNER:
                inner = object_of(tool.get(kind), "a tool")
                yield Offer(text_of(inner.get("name")), tool, inner.get("parameters"))
            else:
                yield Offer(kind, tool, is_providers=True)
        for setting, name in _HOSTED.items():
            given = request.get(setting)
            for entry in objects_of([given] if isinstance(given, dict) else given, f"`{setting}`"):
                yield Offer(name, entry, is_providers=True)

    def unseen(self, request: Json) -> str | None:
        return super().unseen(request) if request.get("n") in (None, 1) else "n"

    def said(self, parts: Sequence[Json], request: Json) -> list[Json]:
        message = {name: value for name, value in _message(parts).items() if value}
        blank: Json = {"content": None if "tool_calls" in message else ""}
        return [blank | without(message, "annotations")]

    def results(self, denials: Denials) -> list[Json]:
        return [
            {"role": "tool", "tool_call_id": call.get("id"), "content": why}
            for call, why in denials
        ]

    def scripted_call(self, id_: str, name: str, arguments: str, result: str) -> list[Json]:
        call = {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}
        return [*self.said([self.text_part("", {}), call], {}), *self.results([(call, result)])]

    def tool_entry(self, offer: ToolOffer) -> Json:
        return chat_tool(offer)

    def parts(self, reply: Json) -> list[Json]:
        message = object_of(_choice(reply).get("message") or {}, "`message`")
        if message.get("function_call"):
            raise ValueError("it has a tool call outside `tool_calls`")
        calls = objects_of(message.get("tool_calls"), "`tool_calls`")
        own = without(message, "tool_calls") | {"role": "assistant"}
        return [own, *(without(call, "role") for call in calls)]

    def with_parts(self, reply: Json, parts: Sequence[Json]) -> Json:
        choice = _choice(reply) | {"message": (message := _message(parts))}
        if choice.get("finish_reason") == "tool_calls" and "tool_calls" not in message:
            choice["finish_reason"] = "stop"
        return reply | {"choices": [choice]}

    def text_part(self, text: str, reply: Json) -> Json:
        return {"role": "assistant", "content": text}

    def call_in(self, part: Json) -> ToolCall | None:
        return None if _is_message(part) else _call(part)

    def assembly(self) -> Assembly:
        return _Assembly()

    def opening(self, reply: Json) -> Iterator[Json]:
        yield _chunk(reply, {"role": "assistant"})

    def part_events(self, part: Json, at: int, reply: Json) -> Iterator[Json]:
        if _is_message(part):
            yield _chunk(reply, without(part, "role"), logprobs=_choice(reply).get("logprobs"))
        else:
            yield _chunk(reply, {"tool_calls": [part | {"index": at}]})

    def ending(self, reply: Json) -> Iterator[Json]:
        last = _chunk(reply, {}, finish_reason=_choice(reply).get("finish_reason") or "stop")
        yield last | ({"usage": reply["usage"]} if reply.get("usage") else {})

    def slot(self, event: Json) -> int | None:
        return 0 if event.get("choices") and any(_beside_calls(event).values()) else None

    def moved(self, event: Json, place: int) -> Json:
        choice = _choice(event) | {"delta": _beside_calls(event), "finish_reason": None}
        return without(event, "usage") | {"choices": [choice]}

    def continuing(self, event: Json, first: Json) -> Json:
        """OpenAI's Python client would join two roles into `assistantassistant`."""
        choice = _choice(event) | {"delta": without(_choice(event)["delta"], "role")}
        return event | only(first, "id") | {"choices": [choice]}

    def place_after(self, parts: Sequence[Json]) -> int:
        return sum(not _is_message(part) for part in parts)

    def written(self, event: Json) -> bytes:
        return b"data: %b\n\n" % dump(event)

    def error_event(self, error: Json) -> Json:
        return {"error": error}


def _is_message(part: Json) -> bool:
    return "role" in part


def _beside_calls(chunk: Json) -> Json:
    return without(_choice(chunk).get("delta") or {}, "tool_calls")


def _call(written: Json) -> ToolCall:
    return qualified(tool_call_of(written), written)


def _choice(reply: Json) -> Json:
    if len(choices := objects_of(reply.get("choices"), "`choices`")) != 1:
        raise ValueError(f"it has {len(choices)} choices, and a reply is one")
    return choices[0]


def _message(parts: Sequence[Json]) -> Json:
    pieces = _Pieces()
    for part in filter(_is_message, parts):
        pieces.add(part)
    calls = [without(part, "index") for part in parts if not _is_message(part)]
    return pieces.joined() | ({"tool_calls": calls} if calls else {})


def _chunk(reply: Json, delta: Json, **more: Any) -> Json:
    choice = {"index": 0, "delta": delta, "finish_reason": None} | more
    frame = without(reply, "choices", "usage")
    return frame | {"object": "chat.completion.chunk", "choices": [choice]}


class _Pieces:
    """An object that arrives in pieces: its texts and lists are appended to."""

    def __init__(self) -> None:
        self._members: dict[str, list[Any]] = {}

    def add(self, piece: Json) -> None:
        for name, value in piece.items():
            self._members.setdefault(name, []).extend([] if value is None else [value])

    def joined(self) -> Json:
        return {name: _joined(name, values) for name, values in self._members.items()}


def _joined(name: str, values: list[Any]) -> Any:
    kinds = set(map(type, values))
    if kinds == {str}:
        return next(filter(None, values), "") if name in _NEVER_IN_PIECES else "".join(values)
    if kinds == {dict}:
        pieces = _Pieces()
        for value in values:
            pieces.add(value)
        return pieces.joined()
    if list in kinds:  # Mistral sends its thinking as a list of parts, and then plain text
        listed = (v if isinstance(v, list) else [{"type": "text", "text": v}] for v in values if v)
        return [item for value in listed for item in value]
    return values[-1] if values else None


class _Assembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._frame: Json = {}
        self._reason: Any = None
        self._choice = _Pieces()
        self._calls: list[_Pieces] = []
        self._open: dict[str, tuple[_Pieces, str, str]] = {}  # by index, with its id and name

    def add(self, event: Json) -> None:
        if event.get("error"):
            raise StreamError(event["error"])
        self._frame |= {name: value for name, value in event.items() if value}
        if not event.get("choices"):
            return
        choice = _choice(event)
        delta = object_of(choice.get("delta") or {}, "`delta`")
        # Some servers repeat the whole message, which a client might read in place of the pieces.
        repeated = object_of(choice.get("message") or {}, "`message`")
        stray = repeated.get("tool_calls") or delta.get("function_call")
        if choice.get("index") or stray or calls_among(delta.get("content")):
            raise ValueError("it has a second choice, or a tool call outside `tool_calls`")
        for piece in objects_of(delta.get("tool_calls"), "`tool_calls`"):
            self._add_call(piece)
        self._choice.add(
            {"message": without(delta, "tool_calls"), "logprobs": choice.get("logprobs")}
        )
        self._reason = choice.get("finish_reason") or self._reason
        self.is_ending = bool(self._reason)

    def _add_call(self, piece: Json) -> None:
        """Some servers give no index, or number every call 0, or repeat the id and the name."""
        inner = next((kind for kind in _INNER if piece.get(kind)), "function")
        described = object_of(piece.get(inner) or {}, "a tool call")
        index, id_, name = piece.get("index"), text_of(piece.get("id")), described.get("name")
        call, known_id, known_name = self._open.get(repr(index), (None, "", ""))
        if call is None or (id_ and known_id and id_ != known_id and name):
            self.is_plain &= type(index) is int and index == len(self._calls) and bool(id_)
            self._calls.append(call := _Pieces())
            self.calls.append(len(self._calls))
            self._open[repr(index)] = call, id_, text_of(name)
        elif id_ or name:
            self.is_plain = False
            piece = piece | {inner: without(described, "name" * (name == known_name))}
        call.add(without(piece, "index"))

    def whole(self) -> Json:
        if not (self._reason or (self.is_done and "choices" in self._frame)):
            raise ValueError("its stream stops before the reply's end")
        choice: Json = self._choice.joined() | {"index": 0, "finish_reason": self._reason}
        message = {"content": None} | (choice.get("message") or {}) | {"role": "assistant"}
        if self._calls:
            message["tool_calls"] = [{"type": "function"} | call.joined() for call in self._calls]
        frame = without(self._frame, "obfuscation") | {"object": "chat.completion"}
        return frame | {"choices": [choice | {"message": message}]}
