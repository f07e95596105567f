"""Anthropic's Messages. A reply's parts are its content blocks."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from sakshi.pipeline.content import Message, ToolOffer
from sakshi.pipeline.formats.apis.api import (
    Api,
    Assembly,
    Denials,
    Offer,
    Simulated,
    StreamError,
    begins_a_call,
    type_of,
)
from sakshi.pipeline.formats.apis.turns import Turn, in_call_order, result_turn, role_of, turn
from sakshi.pipeline.formats.apis.values import (
    Json,
    dump,
    object_of,
    objects_of,
    only,
    text_of,
    without,
)
from sakshi.pipeline.formats.apis.whole_reply import calls_among
from sakshi.pipeline.strict_json import strictly

# Anthropic defines these tools, and the agent runs them.
_THE_AGENTS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")
_ERRORS = {401: "authentication_error", 403: "permission_error", 413: "request_too_large"}
_ERRORS |= {404: "not_found_error", 529: "overloaded_error"}
_STOPS = ("stop_reason", "stop_sequence", "stop_details", "container")
_IN_PIECES = ("text", "thinking", "signature")


class Messages(Api):
    path = "/messages"
    items_key = "messages"
    system_key = "system"
    unseen_settings = ("thread",)

    def turns(self, item: Json) -> list[Turn]:
        role, content = role_of(item), item.get("content")
        if isinstance(content, str | None):
            return [turn(role, content)]
        blocks = objects_of(content, "`content`")
        results = [
            result_turn(block.get("content"), block.get("tool_use_id"), block.get("is_error"))
            for block in blocks
            if block.get("type") == "tool_result"
        ]
        uses = (self.call_in(block) for block in blocks if block.get("type") == "tool_use")
        rest = [block for block in blocks if block.get("type") not in ("tool_use", "tool_result")]
        own = turn(role, rest, tuple(filter(None, uses)))
        return results if results and not rest else [*results, own]

    def offers(self, request: Json) -> Iterator[Offer]:
        tools = objects_of(request.get("tools"), "`tools`")
        for item in self.items(request):
            if item.get("role") == "system" and isinstance(blocks := item.get("content"), list):
                added = (block.get("tool") for block in objects_of(blocks, "`content`"))
                found = (tool.get("definition") for tool in added if isinstance(tool, dict))
                tools += objects_of([*filter(None, found)], "the added tools")
        for server in objects_of(request.get("mcp_servers"), "`mcp_servers`"):
            label = text_of(server.get("name"))
            own = tuple(tool for tool in tools if tool.get("mcp_server_name") == label)
            tools = [tool for tool in tools if tool not in own]
            yield Offer("mcp", server, is_providers=True, label=label, dependents=own)
        for tool in tools:
            kind = text_of(tool.get("type")) or "custom"
            name = "mcp" if kind == "mcp_toolset" else text_of(tool.get("name")) or kind
            yield Offer(name, tool, tool.get("input_schema"), not kind.startswith(_THE_AGENTS))

    def fallback(self, setting: str) -> Json:
        """Anthropic's tool runners use threads by default, and stop when they get this code."""
        return {"details": {"error_code": "thread_unsupported_request"}}

    def previous(self, request: Json) -> str:
        thread = object_of(request.get("thread") or {}, "`thread`")
        return text_of(thread.get("previous_message_id"))

    def is_kept(self, request: Json) -> bool:
        return bool(request.get("thread"))

    def said(self, parts: Sequence[Json], request: Json) -> list[Json]:
        blocks = [part for part in parts if part.get("type") != "text" or part.get("text")]
        return [{"role": "assistant", "content": blocks}] * bool(blocks)

    def results(self, denials: Denials) -> list[Json]:
        blocks = [
            {"type": "tool_result", "tool_use_id": call.get("id"), "content": why}
            | ({} if isinstance(why, Simulated) else {"is_error": True})
            | {name: call[name] for name in ["toolset_name"] if call.get(name)}
            for call, why in denials
        ]
        return [{"role": "user", "content": blocks}] * bool(blocks)

    def scripted_call(self, id_: str, name: str, arguments: str, result: str) -> list[Json]:
        call = {"type": "tool_use", "id": id_, "name": name, "input": strictly(arguments)}
        return [*self.said([call], {}), *self.results([(call, Simulated(result))])]

    def tool_entry(self, offer: ToolOffer) -> Json:
        schema = strictly(offer.parameters)
        return {"name": offer.name, "description": offer.description, "input_schema": schema}

    def joined(self, items: list[Json]) -> list[Json]:
        """All the results of one reply's calls belong in one message."""
        merged: list[Json] = []
        for is_users, alike in groupby(items, lambda item: item.get("role") == "user"):
            if len(run := list(alike)) > 1 and is_users:
                blocks = [block for item in run for block in _blocks(item.get("content"))]
                before = [each.message for item in merged[-1:] for each in self.turns(item)]
                things: list[Message | Json] = [*before, *blocks]
                ordered = in_call_order(things, _said)[len(before) :]
                run = [{"role": "user", "content": ordered}]
            merged += run
        return merged

    def parts(self, reply: Json) -> list[Json]:
        return objects_of(reply.get("content"), "`content`")

    def with_parts(self, reply: Json, parts: Sequence[Json]) -> Json:
        lost_all = reply.get("stop_reason") == "tool_use" and not calls_among([*parts])
        return reply | {"content": [*parts]} | ({"stop_reason": "end_turn"} if lost_all else {})

    def text_part(self, text: str, reply: Json) -> Json:
        return {"type": "text", "text": text}

    def assembly(self) -> Assembly:
        return _Assembly()

    def opening(self, reply: Json) -> Iterator[Json]:
        message: Json = reply | {"content": [], "stop_reason": None, "stop_sequence": None}
        yield {"type": "message_start", "message": message}

    def part_events(self, part: Json, at: int, reply: Json) -> Iterator[Json]:
        texts = {name: part[name] for name in _IN_PIECES if isinstance(part.get(name), str)}
        start = part | dict.fromkeys(texts, "")
        deltas = [{"type": f"{name}_delta", name: text} for name, text in texts.items()]
        if "input" in part:
            start["input"] = {}
            deltas += [{"type": "input_json_delta", "partial_json": dump(part["input"]).decode()}]
        yield {"type": "content_block_start", "index": at, "content_block": start}
        yield from ({"type": "content_block_delta", "index": at, "delta": each} for each in deltas)
        yield {"type": "content_block_stop", "index": at}

    def ending(self, reply: Json) -> Iterator[Json]:
        stops = only(reply, *_STOPS)
        usage = reply.get("usage") or {"output_tokens": 0}
        yield {"type": "message_delta", "delta": stops, "usage": usage}
        yield {"type": "message_stop"}

    def error(self, status: int, message: str) -> Json:
        kind = _ERRORS.get(status, "invalid_request_error" if status < 500 else "api_error")
        return self.error_event({"type": kind, "message": message})

    def error_event(self, error: Json) -> Json:
        return {"type": "error", "error": error}


def _said(thing: Message | Json) -> Message | None:
    if isinstance(thing, Message):
        return thing
    is_result = thing.get("type") == "tool_result"
    return result_turn(None, thing.get("tool_use_id"), False).message if is_result else None


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class _Assembly(Assembly):
    def __init__(self) -> None:
        super().__init__()
        self._message: Json | None = None
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []  # each with its pieces of text

    def add(self, event: Json) -> None:
        kind, at = type_of(event), event.get("index")
        if kind == "error":
            raise StreamError(event.get("error"))
        if kind == "message_start" and self._message is None:
            self._message = dict(object_of(event.get("message"), "`message`"))
            # A paused program's next call comes whole in this event.
            for block in objects_of(self._message.get("content"), "`content`"):
                self._start(block)
        elif kind == "ping":
            pass
        elif self._message is None or kind == "message_start":
            raise ValueError("its stream does not start with one `message_start`")
        elif "content_block" in event or kind == "content_block_start":
            if type(at) is not int or at != len(self._blocks):
                raise ValueError("its blocks are not numbered in order")
            self._start(object_of(event.get("content_block"), "`content_block`"))
        elif kind == "content_block_delta":
            if type(at) is not int or not 0 <= at < len(self._blocks):
                raise ValueError("it adds to a block that has not started")
            self._extend(at, object_of(event.get("delta"), "`delta`"))
        elif kind == "message_delta":
            usage = object_of(self._message.get("usage") or {}, "`usage`")
            counted = object_of(event.get("usage") or {}, "`usage`").items()
            self._message |= object_of(event.get("delta") or {}, "`delta`")
            self._message |= without(event, "type", "delta")
            self._message["usage"] = usage | {name: n for name, n in counted if n is not None}
        self.is_ending |= kind in ("message_delta", "message_stop")
        self.is_done = kind == "message_stop"

    def _start(self, block: Json) -> None:
        self.calls += [len(self._blocks)] * begins_a_call(block)
        self._blocks.append((dict(block), {}))
        self.parts.append(block)

    def _extend(self, at: int, delta: Json) -> None:
        block, pieces = self._blocks[at]
        # Some clients add a piece to the latest block, whatever its index.
        self.is_plain &= at == len(self._blocks) - 1
        for name, value in without(delta, "type").items():
            if name in (*_IN_PIECES, "partial_json"):
                pieces.setdefault(name, []).append(text_of(value))
            elif name == "citation":
                block["citations"] = [*objects_of(block.get("citations"), "`citations`"), value]
            elif at in self.calls:
                raise ValueError(f"it changes a tool call's {name[:80]!r}")
            else:
                block[name] = value

    def whole(self) -> Json:
        if self._message is None or not self.is_done:
            raise ValueError("its stream stops before the reply's end")
        return self._message | {"content": [self._joined(*block) for block in self._blocks]}

    def _joined(self, block: Json, pieces: dict[str, list[str]]) -> Json:
        texts = {name: text_of(block.get(name)) + "".join(each) for name, each in pieces.items()}
        if arguments := texts.pop("partial_json", ""):
            self.is_plain &= not block.get("input")
            return block | texts | {"input": strictly(arguments)}
        return block | texts
