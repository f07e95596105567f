"""A local model as a LangChain chat model."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.utils.function_calling import convert_to_json_schema, convert_to_openai_tool
from pydantic import BaseModel

from sakshi.adapters.agent.models import LocalModel, Reply
from sakshi.adapters.agent.run import Run
from sakshi.adapters.integrations.langgraph.faults import escalate_faults
from sakshi.adapters.integrations.langgraph.messages import as_chat
from sakshi.adapters.integrations.langgraph.offered_tools import ToolLike, offer_of
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.chat_completions import chat_tool

_CHOICES: dict[Any, Any] = {"any": "required", True: "required", False: None}


class ExactChatModel(BaseChatModel):
    """A Hugging Face id, a folder or a GGUF file. `verify --recompute` checks its replies.

    With `backend="llama"` it runs on llama.cpp, and only the same build and hardware can check.
    """

    local: LocalModel
    sampling: dict[str, Any]

    def __init__(
        self,
        run: Run,
        model: str,
        *,
        backend: str = "exact",
        max_tokens: int = 256,
        temperature: float = 0,
        seed: int = 0,
        threads: int | None = None,
        **settings: Any,
    ) -> None:
        """`settings` are those of `LocalModel.chat`, such as `top_p` or `thinking`."""
        settings |= {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        fields: dict[str, Any] = {
            "local": LocalModel(run, model, backend=backend, threads=threads),
            "sampling": settings,
            "profile": {"tool_calling": True, "structured_output": True},
            "cache": False,  # a cached reply would not be on the record
        }
        super().__init__(**fields)

    @property
    def _llm_type(self) -> str:
        return "sakshi-exact"

    def bind_tools(
        self, tools: Sequence[ToolLike], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        strict = kwargs.pop("strict", None)
        if isinstance(tool_choice, str | bool):
            tool_choice = _CHOICES.get(tool_choice, tool_choice)
        offers = [_offered(tool, strict) for tool in tools]
        return self.bind(tools=offers, tool_choice=tool_choice, **kwargs)

    def with_structured_output(
        self, schema: Any, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        """A grammar holds the reply to the schema, whichever `method` is named."""
        settings = {k: v for k, v in kwargs.items() if k not in ("method", "strict")}
        is_model = isinstance(schema, type) and issubclass(schema, BaseModel)

        def parse(message: AIMessage) -> Any:
            try:
                parsed = (schema.model_validate_json if is_model else json.loads)(message.text)
            except ValueError as cause:
                is_cut = message.response_metadata["finish_reason"] == "length"
                why = "It was cut off: raise max_tokens." if is_cut else cause
                error = OutputParserException(f"The reply does not fit the schema. {why}")
                if not include_raw:
                    raise error from cause
                return {"raw": message, "parsed": None, "parsing_error": error}
            return (
                {"raw": message, "parsed": parsed, "parsing_error": None} if include_raw else parsed
            )

        return self.bind(schema=_json_schema(schema), **settings) | RunnableLambda(parse)

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        settings: dict[str, Any] = self.sampling | kwargs | ({"stop": stop} if stop else {})
        with escalate_faults():
            if "response_format" in settings:  # as `create_agent` asks for structured output
                settings["schema"] = _schema_of_format(settings.pop("response_format"))
            chat = list(map(_chat_message, messages, as_chat(messages)))
            reply = self.local.chat(chat, **settings)
        return ChatResult(generations=[ChatGeneration(message=_ai_message(reply))])


def _offered(tool: ToolLike, strict: bool | None) -> dict[str, Any]:
    if (offer := offer_of(tool)) is None:
        raise UsageError("A local model has no tools of its own. Give it only functions.")
    if strict is None:
        strict = convert_to_openai_tool(tool).get("function", {}).get("strict")
    return {**chat_tool(offer)["function"], "strict": strict}


def _json_schema(schema: Any) -> dict[str, Any]:
    if isinstance(schema, dict):
        return dict(schema.get("parameters", schema))
    if isinstance(schema, type) and issubclass(schema, BaseModel):
        return schema.model_json_schema()
    return convert_to_json_schema(schema)


def _schema_of_format(response_format: Any) -> Any:
    match response_format:
        case {"type": "json_schema", "json_schema": {"schema": schema}}:
            return schema
        case {"type": "json_object"}:
            return {"type": "object"}
    raise UsageError("A local model's response_format must be json_schema or json_object.")


def _chat_message(message: BaseMessage, written: dict[str, Any]) -> dict[str, Any]:
    blocks: list[Any] = message.content_blocks
    if any(block["type"] not in ("text", "tool_call", "reasoning") for block in blocks):
        raise UsageError("A local model reads only text.")
    reasoning = "\n".join(b.get("reasoning", "") for b in blocks if b["type"] == "reasoning")
    return written | {"content": str(message.text), "reasoning_content": reasoning}


def _ai_message(reply: Reply) -> AIMessage:
    read, written = reply.input_tokens or 0, reply.output_tokens or 0
    unparsed = {"unparsed_call": True} if reply.unparsed_call else {}
    return AIMessage(
        reply.text,
        tool_calls=[
            {"id": call["id"], "name": call["name"], "args": json.loads(call["arguments"])}
            for call in reply.tool_calls
        ],
        additional_kwargs={"reasoning_content": reply.reasoning} if reply.reasoning else {},
        response_metadata={"finish_reason": reply.finish} | unparsed,
        usage_metadata={
            "input_tokens": read,
            "output_tokens": written,
            "total_tokens": read + written,
        },
    )
