"""Finishing a tool's result. An iterator does its work as it is read, so the call must read it."""

import inspect
import io
from collections.abc import AsyncIterator, Iterator
from typing import Any

from sakshi.adapters.agent.session import Arguments
from sakshi.adapters.agent.values import MAX_DEPTH
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.stages.broker.limits import POSITIONAL

_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})


def finished(tool: str, result: Any, arguments: Arguments, most: int) -> Any:
    """`most` is how many items an iterator may yield."""
    if type(result) in _PLAIN:
        return result
    try:  # with nothing to wait for, the coroutine runs to its end in one step
        _Finisher(arguments, most, refused_for=tool).finish(result, 0).send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("a sync call waited")


async def afinished(result: Any, arguments: Arguments, most: int) -> Any:
    result = await result if inspect.isawaitable(result) else result
    return await _Finisher(arguments, most, refused_for=None).finish(result, 0)


class _Finisher:
    """Turns each iterator into a list, also inside lists, tuples and dicts. The rest is kept."""

    def __init__(self, arguments: Arguments, most: int, refused_for: str | None) -> None:
        self._most = most
        self._refused_for = refused_for  # the tool's name, in a call that cannot wait
        # By id: each value that was met, and what it became. The caller's own stay as they are.
        given = [*arguments.values(), *_positional(arguments)]
        self._met = {id(v): (v, v) for v in given if isinstance(v, Iterator | AsyncIterator)}

    async def finish(self, value: Any, depth: int) -> Any:
        if type(value) in _PLAIN or depth > MAX_DEPTH:
            return value
        if id(value) not in self._met:
            self._met[id(value)] = value, value  # in case it holds itself
            self._met[id(value)] = value, await self._made(value, depth + 1)
        return self._met[id(value)][1]

    async def _made(self, value: Any, depth: int) -> Any:
        if (kind := type(value)) in (dict, list, tuple):
            before = list(value.values() if kind is dict else value)
            after = [v if type(v) in _PLAIN else await self.finish(v, depth) for v in before]
            if all(old is new for old, new in zip(before, after, strict=True)):
                return value
            return dict(zip(value, after, strict=True)) if kind is dict else kind(after)
        if isinstance(value, Iterator) and iter(value) is value:
            return value if isinstance(value, io.IOBase) else await self._read(value, depth)
        if inspect.iscoroutine(value):
            self._check_can_wait(value)
            return await self.finish(await value, depth)
        if isinstance(value, AsyncIterator) and aiter(value) is value:
            self._check_can_wait(value)
            return await self._read_async(value, depth)
        return value

    async def _read(self, items: Iterator[Any], depth: int) -> list[Any]:
        read: list[Any] = []
        try:
            for item in items:
                await self._add(read, item, depth)
        finally:
            if inspect.isgenerator(items):
                items.close()
        return read

    async def _read_async(self, items: AsyncIterator[Any], depth: int) -> list[Any]:
        read: list[Any] = []
        try:
            async for item in items:
                await self._add(read, item, depth)
        finally:
            if inspect.isasyncgen(items):
                await items.aclose()
        return read

    async def _add(self, read: list[Any], item: Any, depth: int) -> None:
        if len(read) >= self._most:
            raise UsageError(f"The tool yields over {self._most:,} items, and was stopped.")
        read.append(await self.finish(item, depth))

    def _check_can_wait(self, value: Any) -> None:
        if (tool := self._refused_for) is not None:
            if inspect.iscoroutine(value):
                value.close()  # or it would run later, outside the record
            raise UsageError(f"{tool!r} is async, so it did not run. Use `await broker.acall`.")


def _positional(arguments: Arguments) -> list[Any]:
    args = arguments.get(POSITIONAL)
    return args if isinstance(args, list) else []
