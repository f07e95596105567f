"""The broker: an agent's only way to its tools."""

import inspect
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, closing
from functools import partial
from itertools import islice
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from sakshi.adapters.agent.policy import PolicySource, make_policy
from sakshi.adapters.agent.session import Arguments, Run
from sakshi.adapters.phrases import suggestion
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.stages.broker.limits import POSITIONAL

Tool = Callable[..., Any]
MAX_YIELDS = 1_000_000


class Broker:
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
    ) -> None:
        if not isinstance(tools, Mapping | None):
            raise UsageError('tools maps each name to its function, as in {"read": read}.')
        made, given = make_policy(policy, allow or (), enforced=not watch), dict(tools or {})
        run.tool_names.update(given)
        for name in made.event.grants:
            if not callable(given.get(name)) and not run.replaying and not name.startswith("mcp:"):
                fix = suggestion(name, given) if given else "Pass it in tools."
                raise UsageError(f"{name!r} is granted, but is not a function in tools. {fix}")
        # With no reference to an ungranted tool, no fault of ours can reach one.
        self._tools = {n: tool for n, tool in given.items() if watch or n in made.event.grants}
        self._gate = run.gate(made, cleartext=allow_cleartext)

    def call(self, tool: str, /, *args: Any, **kwargs: Any) -> Any:
        """Call a tool, and get its own value or exception, or `Denied` if the policy says no."""
        tool, arguments = _named(tool, args, kwargs)
        return self._gate.call(tool, arguments, partial(self._run, tool))

    async def acall(self, tool: str, /, *args: Any, **kwargs: Any) -> Any:
        """The same, for async tools. A sync one is run as it is, on the event loop."""
        tool, arguments = _named(tool, args, kwargs)

        async def execute(checked: Arguments) -> Any:
            result = self._invoke(tool, checked)
            result = await result if inspect.isawaitable(result) else result
            if isinstance(result, AsyncGeneratorType):
                return await _gathered(result)
            return _finished(result)

        return await self._gate.acall(tool, arguments, execute)

    def _run(self, tool: str, checked: Arguments) -> Any:
        result = self._invoke(tool, checked)
        if isinstance(result, CoroutineType):
            result.close()  # or it would run later, outside the record
        if isinstance(result, CoroutineType | AsyncGeneratorType):
            raise UsageError(f"{tool!r} is async, so it did not run. Use `await broker.acall`.")
        return _finished(result)

    def _invoke(self, tool: str, checked: Arguments) -> Any:
        if tool not in self._tools:
            raise UsageError(f"There is no tool {tool[:80]!r}.")
        if POSITIONAL not in checked:
            return self._tools[tool](**checked)
        named = dict(checked)
        return self._tools[tool](*named.pop(POSITIONAL), **named)


def _finished(result: Any) -> Any:
    """A generator does its work as it is read, so that must happen before the call ends."""
    if not isinstance(result, GeneratorType):
        return result
    with closing(result):
        return _within_limit(list(islice(result, MAX_YIELDS + 1)))


async def _gathered(result: AsyncGenerator[Any, Any]) -> list[Any]:
    items = []
    async with aclosing(result):
        async for item in result:
            items.append(item)
            _within_limit(items)
    return items


def _within_limit(items: list[Any]) -> list[Any]:
    if len(items) > MAX_YIELDS:
        raise UsageError(f"The tool yields over {MAX_YIELDS:,} items, and was stopped.")
    return items


def _named(tool: str, args: tuple[Any, ...], kwargs: Arguments) -> tuple[str, Arguments]:
    if type(tool) is not str:  # a subclass could compare as one name and be recorded as another
        tool = str.__str__(tool) if isinstance(tool, str) else repr(tool)
    return tool, {**kwargs, POSITIONAL: list(args)} if args else kwargs
