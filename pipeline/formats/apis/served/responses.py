"""Serving OpenAI's Responses."""

from typing import Literal

import msgspec

from sakshi.pipeline.formats.apis.known import RESPONSES
from sakshi.pipeline.formats.apis.responses import PREVIOUS
from sakshi.pipeline.formats.apis.served.base import (
    CommonSettings,
    Ending,
    Header,
    Named,
    Positive,
    ServedApi,
    Settings,
    Strict,
    Tool,
    Verbosity,
)
from sakshi.pipeline.formats.apis.served.chat import NamedSchema, ObjectFormat, TextFormat
from sakshi.pipeline.formats.apis.values import Json, only

_ECHOED = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
_ECHOED_IF_GIVEN = ("instructions", "temperature", "top_p", "max_output_tokens", PREVIOUS)


class _Function(Tool, tag_field="type", tag="function"):
    pass


class _Choice(Named, tag_field="type", tag="function"):
    pass


class _SchemaFormat(NamedSchema, tag_field="type", tag="json_schema"):
    pass


class _Text(Strict):
    format: TextFormat | ObjectFormat | _SchemaFormat | None = None
    verbosity: Verbosity | None = None


class _Reasoning(Strict):
    effort: str | None = None
    summary: Literal["auto"] | None = None  # the reasoning itself is returned
    context: Literal["auto", "all_turns"] | None = None  # the template is given all of it


class _Settings(CommonSettings, kw_only=True):
    max_output_tokens: Positive | None = None
    tools: list[_Function] = []
    tool_choice: Literal["auto", "none", "required"] | _Choice | None = None
    parallel_tool_calls: bool | None = None
    text: _Text = msgspec.field(default_factory=_Text)
    reasoning: _Reasoning = msgspec.field(default_factory=_Reasoning)
    previous_response_id: str = ""
    include: list[Literal["reasoning.encrypted_content"]] = []


class ServedResponses(ServedApi):
    api = RESPONSES
    neutral = {"background": (False,), "truncation": ("disabled",), "top_logprobs": (0,)}

    def _settings(self, given: Json) -> Settings:
        read = msgspec.convert(given, _Settings)
        choice = read.tool_choice
        return Settings(
            read,
            read.max_output_tokens,
            [*read.tools],
            {"name": choice.name} if isinstance(choice, _Choice) else choice,
            read.parallel_tool_calls,
            read.text.format.described() if read.text.format else None,
            effort=read.reasoning.effort,
            verbosity=read.text.verbosity,
        )

    def empty_reply(self, header: Header, ending: Ending, stop: str | None, tokens: int) -> Json:
        is_cut = ending in ("length", "context")
        echoed = only(header.request, *_ECHOED, *_ECHOED_IF_GIVEN)
        return (
            _ECHOED
            | {name: value for name, value in echoed.items() if value is not None}
            | {
                "id": f"resp_{header.id}",
                "object": "response",
                "created_at": header.created,
                "model": header.model,
                "status": "incomplete" if is_cut else "completed",
                "error": None,
                "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
                "usage": {
                    "input_tokens": header.input_tokens,
                    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                    "output_tokens": tokens,
                    "output_tokens_details": {"reasoning_tokens": 0},
                    "total_tokens": header.input_tokens + tokens,
                },
            }
        )

    def reasoning_part(self, text: str, reply: Json) -> Json:
        content = [{"type": "reasoning_text", "text": text}]
        id_ = f"rs_{reply['id'].removeprefix('resp_')}"
        return {"type": "reasoning", "id": id_, "summary": [], "content": content}

    def call_part(self, id_: str, name: str, arguments: str) -> Json:
        call = {"type": "function_call", "id": f"fc_{id_}", "call_id": id_, "status": "completed"}
        return call | {"name": name, "arguments": arguments}

    def is_piece(self, event: Json) -> bool:
        return "delta" in event
