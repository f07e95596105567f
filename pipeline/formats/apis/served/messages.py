"""Serving Anthropic's Messages."""

import json
from typing import Any, Literal

import msgspec

from sakshi.pipeline.formats.apis.known import MESSAGES
from sakshi.pipeline.formats.apis.served.base import (
    CommonSettings,
    Ending,
    Header,
    Positive,
    ServedApi,
    Settings,
    Strict,
    Tool,
)
from sakshi.pipeline.formats.apis.values import Json

_STOP_REASONS = {"stop": "end_turn", "calls": "tool_use", "length": "max_tokens"}
_STOP_REASONS["context"] = "model_context_window_exceeded"


class _Tool(Strict, kw_only=True):
    type: Literal["custom"] | None = None
    name: str
    description: str | None = None
    input_schema: Json
    strict: bool | None = None
    cache_control: Any = None
    eager_input_streaming: bool | None = None


class _Choice(Strict):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Thinking(Strict):
    type: Literal["adaptive", "enabled", "disabled"]
    budget_tokens: int | None = None
    display: Literal["summarized"] | None = None


class _Format(Strict):
    type: Literal["json_schema"]
    schema: Json


class _Output(Strict):
    effort: str | None = None
    format: _Format | None = None


class _Settings(CommonSettings, kw_only=True):
    max_tokens: Positive | None = None
    stop_sequences: list[str] | None = None
    tools: list[_Tool] = []
    tool_choice: _Choice = msgspec.field(default_factory=_Choice)
    thinking: _Thinking | None = None
    output_config: _Output = msgspec.field(default_factory=_Output)


class ServedMessages(ServedApi):
    api = MESSAGES
    neutral = {"speed": ("standard",), "mcp_servers": ([],)}
    overloaded_status = 529

    def _settings(self, given: Json) -> Settings:
        read = msgspec.convert(given, _Settings)
        choice, output = read.tool_choice, read.output_config
        if read.thinking and read.thinking.budget_tokens is not None:
            raise ValueError(
                "the setting `thinking.budget_tokens` is not supported. Use the type `adaptive`"
            )
        if choice.name and choice.type != "tool":
            raise ValueError("`tool_choice.name` needs the type `tool`")
        if read.thinking and read.chat_template_kwargs.enable_thinking is not None:
            raise ValueError("give `thinking` or `enable_thinking`, not both")
        choices: Json = {"any": "required", "tool": {"name": choice.name}}
        return Settings(
            read,
            read.max_tokens,
            [
                Tool(
                    name=t.name,
                    description=t.description,
                    parameters=t.input_schema,
                    strict=t.strict,
                )
                for t in read.tools
            ],
            choices.get(choice.type, choice.type),
            False if choice.disable_parallel_tool_use else None,
            output.format.schema if output.format else None,
            read.stop_sequences,
            output.effort,
            read.thinking.type != "disabled" if read.thinking else "avoid",
        )

    def empty_reply(self, header: Header, ending: Ending, stop: str | None, tokens: int) -> Json:
        by_sequence = stop is not None and ending == "stop"
        return {
            "id": f"msg_{header.id}",
            "type": "message",
            "role": "assistant",
            "model": header.model,
            "stop_reason": "stop_sequence" if by_sequence else _STOP_REASONS[ending],
            "stop_sequence": stop if by_sequence else None,
            "usage": {"input_tokens": header.input_tokens, "output_tokens": tokens},
        }

    def reasoning_part(self, text: str, reply: Json) -> Json:
        """Some clients send thinking back as a user's message if its signature is empty."""
        return {"type": "thinking", "thinking": text, "signature": "unsigned"}

    def call_part(self, id_: str, name: str, arguments: str) -> Json:
        return {"type": "tool_use", "id": id_, "name": name, "input": json.loads(arguments)}

    def is_piece(self, event: Json) -> bool:
        return bool(event["type"] == "content_block_delta" and "signature" not in event["delta"])

    def too_long(self, why: str) -> Json:
        return {"message": f"prompt is too long: {why}"}
