"""The broker: an agent's only way to its tools."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from sakshi.adapters.agent.gated_conversation import GatedConversation, plain_name
from sakshi.adapters.agent.iterators import afinished, finished
from sakshi.adapters.agent.parameters import misnamed_argument
from sakshi.adapters.agent.questions import Approve
from sakshi.adapters.agent.run import Arguments, Run
from sakshi.adapters.agent.signatures import Caller, ToolSignature
from sakshi.adapters.config.policy import PolicySource, make_policy
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.apis.values import object_of
from sakshi.pipeline.stages.broker.limits import POSITIONAL
from sakshi.pipeline.strict_json import plain_json
from sakshi.pipeline.text.phrases import suggestion

Tool = Callable[..., Any]


class Broker(GatedConversation):
    """Gates and records calls to `tools`. Only those in `allow`, or that `policy` allows, can run.

    With `watch`, every call runs, and the run claims no containment. With `allow_cleartext`,
    `run.export` discloses this broker's arguments and results without being asked.
    """

    def __init__(
        self,
        run: Run,
        allow: Iterable[str] = (),
        tools: Mapping[str, Tool] | None = None,
        *,
        policy: PolicySource | None = None,
        watch: bool = False,
        allow_cleartext: bool = False,
        conversation: str | None = None,
        approve: Approve | None = None,
    ) -> None:
        if not isinstance(tools, Mapping | None):
            raise UsageError('tools maps each name to its function, as in {"read": read}.')
        made = make_policy(policy, allow or (), enforced=not watch, replaying=run.replaying)
        given = dict(tools or {})
        run.tool_names.update(given)
        for name in made.event.grants:
            if not callable(given.get(name)) and not run.replaying and not name.startswith("mcp:"):
                fix = suggestion(name, given) if given else "Pass it in tools."
                raise UsageError(f"{name!r} is granted, but is not a function in tools. {fix}")
        # With no reference to an ungranted tool, no fault of ours can reach one.
        self._tools = {n: tool for n, tool in given.items() if watch or n in made.event.grants}
        self._signatures: dict[str, ToolSignature] = {}
        for name in () if run.replaying else sorted(filter(made.names_arguments_of, given)):
            self._signatures[name] = ToolSignature(given[name], made.limits.get(name, ()))
            if mistake := misnamed_argument(name, made, self._signatures[name].schema):
                raise UsageError(f"The policy: {mistake}")
        self._run = run
        self._gate = run.gate(
            made, cleartext=allow_cleartext, conversation=conversation, approve=approve
        )

    def call(self, tool: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool, and get its own value or exception, or `Denied` if the policy says no."""
        tool = plain_name(tool)
        arguments, invoke = self._bound(tool, args, kwargs)
        return self._gate.call(
            tool, arguments, lambda checked: finished(tool, invoke(checked), checked)
        )

    async def acall(self, tool: str, /, *args: Any, **kwargs: Any) -> Any:
        """The same, for async tools. A sync one is run as it is, on the event loop."""
        tool = plain_name(tool)
        arguments, invoke = self._bound(tool, args, kwargs)
        return await self._gate.acall(
            tool, arguments, lambda checked: afinished(invoke(checked), checked)
        )

    def run_call(self, call: Mapping[str, str]) -> Any:
        """Like `call`, for one of a reply's `tool_calls`.

        If a local model wrote it, the record names that model's request as its cause.
        """
        tool, arguments = _requested(call)
        with self._run.proposed.running(self._run, call.get("id"), tool, arguments):
            return self.call(tool, **arguments)

    async def arun_call(self, call: Mapping[str, str]) -> Any:
        """The same, for async tools."""
        tool, arguments = _requested(call)
        with self._run.proposed.running(self._run, call.get("id"), tool, arguments):
            return await self.acall(tool, **arguments)

    def _bound(
        self, tool: str, args: tuple[Any, ...], kwargs: Arguments
    ) -> tuple[Arguments, Caller]:
        """Limits and sums refer to arguments by name, so positional ones get their names."""
        if (
            args
            and tool in self._signatures
            and (bound := self._signatures[tool].bind(args, kwargs))
        ):
            return bound
        return {**kwargs, POSITIONAL: list(args)} if args else kwargs, partial(self._invoke, tool)

    def _invoke(self, tool: str, checked: Arguments) -> Any:
        if tool not in self._tools:
            raise UsageError(f"There is no tool {tool[:80]!r}.")
        if POSITIONAL not in checked:
            return self._tools[tool](**checked)
        named = dict(checked)
        return self._tools[tool](*named.pop(POSITIONAL), **named)


def _requested(call: Mapping[str, str]) -> tuple[str, Arguments]:
    try:
        return call["name"], object_of(plain_json(call["arguments"].encode() or b"{}"), "it")
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UsageError(
            f"A call needs a name, and arguments that are the text of a JSON object ({error})."
        ) from None
