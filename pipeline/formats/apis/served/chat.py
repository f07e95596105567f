"""Serving chat completions."""

from typing import Literal

import msgspec

from sakshi.pipeline.formats.apis.known import CHAT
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
from sakshi.pipeline.formats.apis.values import Json, without

_FINISH = {"stop": "stop", "calls": "tool_calls", "length": "length", "context": "length"}


class NamedSchema(Strict, kw_only=True):
    """The reply always fits the schema, `strict` or not."""

    schema: Json
    name: str | None = None
    description: str | None = None
    strict: bool | None = None

    def described(self) -> Json:
        return self.schema | ({"description": self.description} if self.description else {})


class TextFormat(Strict, tag_field="type", tag="text"):
    def described(self) -> Json | None:
        return None


class ObjectFormat(Strict, tag_field="type", tag="json_object"):
    def described(self) -> Json:
        return {"type": "object"}


class _SchemaFormat(Strict, tag_field="type", tag="json_schema"):
    json_schema: NamedSchema

    def described(self) -> Json:
        return self.json_schema.described()


class _Function(Strict, tag_field="type", tag="function"):
    function: Tool


class _Choice(Strict, tag_field="type", tag="function"):
    function: Named


class _Settings(CommonSettings, kw_only=True):
    max_tokens: Positive | None = None
    max_completion_tokens: Positive | None = None
    stop: str | list[str] | None = None
    tools: list[_Function] = []
    tool_choice: Literal["auto", "none", "required"] | _Choice | None = None
    parallel_tool_calls: bool | None = None
    response_format: TextFormat | ObjectFormat | _SchemaFormat | None = None
    reasoning_effort: str | None = None
    verbosity: Verbosity | None = None


class ServedChat(ServedApi):
    api = CHAT
    neutral = {
        "n": (1,),
        "frequency_penalty": (0,),
        "presence_penalty": (0,),
        "repetition_penalty": (1,),
        "repeat_penalty": (1,),
        "logit_bias": ({},),
        "logprobs": (False,),
        "top_logprobs": (0,),
        "modalities": (["text"],),
    }

    def _settings(self, given: Json) -> Settings:
        read = msgspec.convert(given, _Settings)
        choice = read.tool_choice
        return Settings(
            read,
            min(filter(None, (read.max_tokens, read.max_completion_tokens)), default=None),
            [tool.function for tool in read.tools],
            {"name": choice.function.name} if isinstance(choice, _Choice) else choice,
            read.parallel_tool_calls,
            read.response_format.described() if read.response_format else None,
            [read.stop] if isinstance(read.stop, str) else read.stop,
            read.reasoning_effort,
            verbosity=read.verbosity,
        )

    def empty_reply(self, header: Header, ending: Ending, stop: str | None, tokens: int) -> Json:
        usage = {"prompt_tokens": header.input_tokens, "completion_tokens": tokens}
        return {
            "id": f"chatcmpl-{header.id}",
            "object": "chat.completion",
            "created": header.created,
            "model": header.model,
            "choices": [{"index": 0, "logprobs": None, "finish_reason": _FINISH[ending]}],
            "usage": usage | {"total_tokens": header.input_tokens + tokens},
        }

    def reasoning_part(self, text: str, reply: Json) -> Json:
        return {"role": "assistant", "reasoning_content": text}

    def call_part(self, id_: str, name: str, arguments: str) -> Json:
        return {"id": id_, "type": "function", "function": {"name": name, "arguments": arguments}}

    def is_piece(self, event: Json) -> bool:
        return True

    def whole(self, empty: Json, parts: list[Json]) -> Json:
        has_calls = any(map(self.api.call_in, parts))
        message = {"role": "assistant", "content": None if has_calls else ""}
        return super().whole(empty, [message, *parts])

    def ending(self, reply: Json, request: Json) -> list[Json]:
        """Usage has a chunk of its own, with no choices, so only a client that asks gets it."""
        [last] = super().ending(without(reply, "usage"), request)
        options = request.get("stream_options")
        is_wanted = isinstance(options, dict) and options.get("include_usage")
        return [last, last | {"choices": [], "usage": reply["usage"]}] if is_wanted else [last]
