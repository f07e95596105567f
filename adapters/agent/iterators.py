"""Finishing a tool's result. An iterator does its work as it is read, so the call must read it."""

import copy
import dataclasses
import inspect
import io
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec

from sakshi.adapters.agent.run import Arguments
from sakshi.adapters.agent.values import MAX_DEPTH
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.stages.broker.limits import POSITIONAL

MAX_YIELDS = 1_000_000
_PLAIN = frozenset({str, bytes, int, float, bool, type(None)})
_SEQUENCES = list, tuple, deque


def finished(tool: str, result: Any, arguments: Arguments) -> Any:
    if type(result) in _PLAIN:
        return result
    try:  # with nothing to wait for, the coroutine runs to its end in one step
        _Finisher(arguments, refused_for=tool).finish(result, 0).send(None)
    except StopIteration as done:
        return done.value
    raise AssertionError("a sync call waited")


async def afinished(result: Any, arguments: Arguments) -> Any:
    result = await result if inspect.isawaitable(result) else result
    return await _Finisher(arguments, refused_for=None).finish(result, 0)


class _Finisher:
    """Turns each iterator into a list, also inside collections and records. The rest is kept."""

    def __init__(self, arguments: Arguments, refused_for: str | None) -> None:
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
        if (parts := _parts(value)) is not None:
            changed = {
                key: made
                for key, part in parts
                if type(part) not in _PLAIN and (made := await self.finish(part, depth)) is not part
            }
            return _with_parts(value, changed) if changed else value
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
        if len(read) >= MAX_YIELDS:
            raise UsageError(f"The tool yields over {MAX_YIELDS:,} items, and was stopped.")
        read.append(await self.finish(item, depth))

    def _check_can_wait(self, value: Any) -> None:
        if (tool := self._refused_for) is not None:
            if inspect.iscoroutine(value):
                value.close()  # or it would run later, outside the record
            raise UsageError(f"{tool!r} is async, so it did not run. Use `await broker.acall`.")


def _parts(value: Any) -> list[tuple[Any, Any]] | None:
    """The items of a collection, or the public fields of a dataclass or a model."""
    if isinstance(value, dict):
        return list(value.items())
    if isinstance(value, _SEQUENCES):
        return list(enumerate(value))
    kind, names = type(value), None
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    names = names or getattr(kind, "__struct_fields__", None) or getattr(kind, "model_fields", None)
    if not names or isinstance(value, Iterator | AsyncIterator):
        return None
    return [(name, getattr(value, name, None)) for name in names if not name.startswith("_")]


def _with_parts(value: Any, changed: dict[Any, Any]) -> Any:
    """A copy, since the tool may still hold the value."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), (changed.get(at, v) for at, v in enumerate(value)))
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **changed)
    made = copy.copy(value)
    for key, part in changed.items():
        if isinstance(made, dict | list | deque):
            made[key] = part
        else:
            object.__setattr__(made, key, part)  # it may be frozen
    return made


def _positional(arguments: Arguments) -> list[Any]:
    args = arguments.get(POSITIONAL)
    return args if isinstance(args, list) else []
