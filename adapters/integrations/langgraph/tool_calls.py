"""The innermost hook on a tool call: nothing can change the call between here and the tool."""

import json
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.prebuilt.tool_node import ToolCallRequest

from sakshi.adapters.agent.parameters import misnamed_argument
from sakshi.adapters.agent.run import Arguments
from sakshi.adapters.agent.values import arguments_to_json
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.integrations.langgraph.arguments import ParsedCall, parameters_of
from sakshi.adapters.integrations.langgraph.binding import RunBinding
from sakshi.adapters.integrations.langgraph.conversations import Conversations
from sakshi.adapters.integrations.langgraph.faults import escalate_faults
from sakshi.adapters.integrations.langgraph.results import recordable, with_fields, without_fields
from sakshi.adapters.integrations.langgraph.speakers import messages_in
from sakshi.pipeline.errors import Denied, UsageError
from sakshi.pipeline.events.tool import Veto

ToolCallHandler = Callable[[ToolCallRequest], Any]
AsyncHandler = Callable[[ToolCallRequest], Awaitable[Any]]


class ToolCallHook:
    def __init__(
        self, binding: RunBinding, policy: LoadedPolicy, conversations: Conversations
    ) -> None:
        self._binding, self.conversations = binding, conversations
        self.tool_names: set[str] = set()
        sources = json.loads(policy.event.sources or b"{}")
        self._sources = {tool for tools in sources.values() for tool in tools}
        self.enforced, self._grants = policy.event.enforced, frozenset(policy.event.grants)
        self._policy = policy
        self._checked: dict[str, BaseTool] = {}

    def check_limits(self, tool: BaseTool) -> None:
        """Refuse a limit on a parameter that the tool lacks."""
        due = self._policy.names_arguments_of(tool.name) and not self._binding.replaying
        if due and self._checked.get(tool.name) is not tool:
            if mistake := misnamed_argument(tool.name, self._policy, parameters_of(tool)):
                raise UsageError(f"The policy: {mistake}")
            self._checked[tool.name] = tool

    def permits(self, tool: str) -> bool:
        return tool in self._grants or not self.enforced

    def call(self, request: ToolCallRequest, handler: ToolCallHandler) -> Any:
        parsing, results = ParsedCall(request), []

        def execute(_: Arguments) -> Any:
            starting = self._starting(request, parsing)
            self.conversations.hear(())  # which saves the call, since it may be the run's last
            results.append(handler(starting))
            return recordable(with_fields(results[0], parsing.returned))

        self.conversations.hear(messages_in(request.state))
        if self._parses(request):
            with suppress(Exception):  # it will fail again, on the record
                handler(parsing.rehearsal())
        with escalate_faults():
            try:
                name, arguments, veto = self._resolved(request, parsing)
                gate = self.conversations.gate(request.tool_call, arguments)
                with self._proposed(request, name, arguments):
                    results.append(gate.call(name, arguments, execute, veto))
            except Denied as denial:
                results.append(_refusal(request, denial))
        return self._ended(results[0])  # the tool's own value, or in a replay the recorded one

    async def acall(self, request: ToolCallRequest, handler: AsyncHandler) -> Any:
        parsing, results = ParsedCall(request), []

        async def execute(_: Arguments) -> Any:
            starting = self._starting(request, parsing)
            await self.conversations.ahear(())
            results.append(await handler(starting))
            return recordable(with_fields(results[0], parsing.returned))

        await self.conversations.ahear(messages_in(request.state))
        if self._parses(request):
            with suppress(Exception):
                await handler(parsing.rehearsal())
        with escalate_faults():
            try:
                name, arguments, veto = self._resolved(request, parsing)
                gate = self.conversations.gate(request.tool_call, arguments)
                with self._proposed(request, name, arguments):
                    results.append(await gate.acall(name, arguments, execute, veto))
            except Denied as denial:
                results.append(_refusal(request, denial))
        return self._ended(results[0])

    def _proposed(
        self, request: ToolCallRequest, name: str, arguments: Arguments
    ) -> AbstractContextManager[None]:
        run = self._binding.current()
        return run.proposed.running(run, request.tool_call["id"], name, arguments)

    def _starting(self, request: ToolCallRequest, parsing: ParsedCall) -> ToolCallRequest:
        """The call has been allowed, and is about to run."""
        name = request.tool.name if request.tool else ""
        self.conversations.running(name, request.tool_call)
        return parsing.pinned(limited=name in self._policy.limits, keep=name in self._sources)

    def _ended(self, result: Any) -> Any:
        self.conversations.returned(result)
        return without_fields(result)

    def _parses(self, request: ToolCallRequest) -> bool:
        """A validator is the tool's own code, so an ungranted tool's does not run."""
        tool = request.tool
        run = self._binding.found
        return tool is not None and self.permits(tool.name) and bool(run and not run.replaying)

    def _resolved(
        self, request: ToolCallRequest, parsing: ParsedCall
    ) -> tuple[str, Arguments, Veto | None]:
        """A replay has no schema to parse with, so what the call came to is itself recorded."""
        call, tool, run = request.tool_call, request.tool, self._binding.current()
        run.tool_names.update(self.tool_names)
        if tool:
            run.tool_names.add(tool.name)
            self.check_limits(tool)  # a middleware may have brought it
        asked = json.dumps(json.loads(arguments_to_json(call["args"])), sort_keys=True)
        name, arguments = run.entropy(
            f"the input of {call['name']} {asked} as {call['id']}",
            lambda: (tool.name if tool else call["name"], parsing.arguments),
        )
        return name, arguments, None if tool else "unknown"


def _refusal(request: ToolCallRequest, denial: Denied) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(str(denial), name=call["name"], tool_call_id=call["id"], status="error")
