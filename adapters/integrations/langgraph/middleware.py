"""The two middlewares that go around an agent's own: one outside them all, and one inside."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langgraph.prebuilt.tool_node import ToolCallRequest

from sakshi.adapters.integrations.langgraph.chat import RecordedChatModel, records_itself
from sakshi.adapters.integrations.langgraph.faults import escalate_faults, reraise_faults
from sakshi.adapters.integrations.langgraph.model_calls import ChatCall, ModelCalls, Response
from sakshi.adapters.integrations.langgraph.offered_tools import offered
from sakshi.adapters.integrations.langgraph.tool_calls import (
    AsyncHandler,
    ToolCallHandler,
    ToolCallHook,
)

AgentRequest = ModelRequest[Any]


class SakshiFaults(AgentMiddleware[Any, Any, Any]):
    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with reraise_faults():
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with reraise_faults():
            return await handler(request)

    wrap_model_call = wrap_tool_call
    awrap_model_call = awrap_tool_call


class SakshiGate(AgentMiddleware[Any, Any, Any]):
    def __init__(self, tools: ToolCallHook, models: ModelCalls, prompt: str) -> None:
        self._tools, self._models, self._prompt = tools, models, prompt

    def wrap_tool_call(self, request: ToolCallRequest, handler: ToolCallHandler) -> Any:
        return self._tools.call(request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Any:
        return await self._tools.acall(request, handler)

    def wrap_model_call(
        self, request: AgentRequest, handler: Callable[[AgentRequest], Response]
    ) -> Response:
        narrowed, chat_call = self._narrowed(request)
        if records_itself(chat_call.model):
            self._tools.conversations.hear(chat_call.messages, self._prompt)
            return self._noted(handler(narrowed))
        return self._models.call(chat_call, lambda: handler(narrowed))

    async def awrap_model_call(
        self, request: AgentRequest, handler: Callable[[AgentRequest], Awaitable[Response]]
    ) -> Response:
        narrowed, chat_call = self._narrowed(request)
        if records_itself(chat_call.model):
            await self._tools.conversations.ahear(chat_call.messages, self._prompt)
            return self._noted(await handler(narrowed))
        return await self._models.acall(chat_call, lambda: handler(narrowed))

    def _noted(self, response: Response) -> Response:
        self._tools.conversations.replied(response.result)
        return response

    def _narrowed(self, request: AgentRequest) -> tuple[AgentRequest, ChatCall]:
        """The agent gets the real model back, since it picks how to ask by the model's class."""
        model: Any = request.model
        if isinstance(model, RecordedChatModel):
            model = model.inner
        with escalate_faults():
            tools: list[Any] = offered(request.tools, self._tools)
        narrowed = request.override(model=model, tools=tools)
        system = [request.system_message] if request.system_message else []
        choice = {"tool_choice": request.tool_choice} if request.tool_choice else {}
        settings = choice | request.model_settings
        messages = [*system, *request.messages]
        return narrowed, ChatCall(model, messages, tools, settings, self._prompt)
