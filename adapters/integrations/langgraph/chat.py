"""Chat models whose calls a run records: any hosted one, wrapped."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable, RunnableConfig

from sakshi.adapters.integrations.langgraph.exact_chat import ExactChatModel
from sakshi.adapters.integrations.langgraph.first_release import SCHEMA_AS_TOOL
from sakshi.adapters.integrations.langgraph.model_calls import (
    ChatCall,
    ModelCalls,
    ReplayedModel,
    Response,
)
from sakshi.adapters.integrations.langgraph.offered_tools import ToolLike, offered
from sakshi.adapters.integrations.langgraph.structured import StructuredOutput, schema_text
from sakshi.adapters.integrations.langgraph.tool_calls import ToolCallHook


class RecordedChatModel(BaseChatModel):
    """It raises no callbacks of its own: the model inside does, tokens and usage included."""

    inner: Any
    calls: ModelCalls
    gated: ToolCallHook
    offers: list[Any] = []
    binding: dict[str, Any] = {}

    @property
    def _llm_type(self) -> str:
        return str(getattr(self.inner, "_llm_type", "replayed"))

    def bind_tools(self, tools: Sequence[ToolLike], **kwargs: Any) -> "RecordedChatModel":
        is_schema = SCHEMA_AS_TOOL in kwargs and self.calls.schemas_are_tools
        offers = list(tools) if is_schema else offered(tools, self.gated)
        return self.model_copy(update={"offers": offers, "binding": kwargs})

    def with_structured_output(
        self, schema: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        self.calls.expect(schema)
        if self.calls.schemas_are_tools:
            return super().with_structured_output(schema, **kwargs)
        tools = offered(kwargs.get("tools") or (), self.gated)
        passed = kwargs | {"tools": tools} if kwargs.get("tools") else kwargs
        settings = {name: value for name, value in kwargs.items() if name != "tools"}
        settings["structured_output"] = schema_text(schema)
        described, chain = self.model_copy(update={"offers": [*self.offers, *tools]}), None
        if not isinstance(self.inner, ReplayedModel):
            model = self._bound() if self.offers or self.binding else self.inner
            chain = model.with_structured_output(schema, **passed)
        return StructuredOutput(
            self.calls, lambda given, more: described._asking(given, settings | more), chain
        )

    def invoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        chat_call = self._asking(input, kwargs)
        response = self.calls.call(
            chat_call,
            lambda: Response([self._bound().invoke(chat_call.messages, config, **kwargs)]),
        )
        return _said(response)

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        chat_call = self._asking(input, kwargs)

        async def ask() -> Response:
            return Response([await self._bound().ainvoke(chat_call.messages, config, **kwargs)])

        return _said(await self.calls.acall(chat_call, ask))

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: Any = None,
        **kwargs: Any,
    ) -> ChatResult:
        return _result(self.invoke(messages, stop=stop, **kwargs))

    def _asking(self, given: LanguageModelInput, kwargs: dict[str, Any]) -> ChatCall:
        settings = {k: v for k, v in (self.binding | kwargs).items() if v is not None}
        return ChatCall(self.inner, self._convert_input(given).to_messages(), self.offers, settings)

    def _bound(self) -> Any:
        if self.offers:
            return self.inner.bind_tools(self.offers, **self.binding)
        settings = {k: v for k, v in self.binding.items() if k != "tool_choice"}
        return self.inner.bind(**settings)


def records_itself(model: Any) -> bool:
    """Also through `bind` and `with_config`."""
    return isinstance(getattr(model, "bound", model), ExactChatModel | RecordedChatModel)


def _said(response: Response) -> AIMessage:
    message = response.result[0]
    assert isinstance(message, AIMessage)
    return message


def _result(message: AIMessage) -> ChatResult:
    return ChatResult(generations=[ChatGeneration(message=message)])
