"""A Python function as a target, named as `app.py:answer` or `package.module:answer`."""

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from functools import partial, reduce
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from sakshi.adapters.system.plugins import call_plugin
from sakshi.adapters.targets.answers import AnswerReader
from sakshi.adapters.targets.config import READING, TargetConfig
from sakshi.adapters.targets.envelope import envelope_of
from sakshi.adapters.targets.http_client import Received
from sakshi.adapters.targets.plugin import PluginTarget, as_json
from sakshi.adapters.targets.replies import MAX_TEXT
from sakshi.adapters.targets.target import Answered, CallFailed
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.responses.framing import read_body
from sakshi.pipeline.formats.responses.undecoded import is_separated, undecoded_body


class FunctionTarget(PluginTarget):
    def __init__(
        self, config: TargetConfig, environ: Mapping[str, str], test_secrets: Sequence[str]
    ) -> None:
        with ExitStack() as self._undo:
            self._undo.enter_context(redirect_stdout(sys.stderr))  # ours is for the results
            for name in environ.keys() - os.environ.keys():  # those of an env file
                os.environ[name] = environ[name]
                self._undo.callback(os.environ.pop, name, None)
            super().__init__(config, environ, test_secrets)
            self._undo = self._undo.pop_all()
        self._reader = AnswerReader(config)
        self._is_described = any(getattr(config, key) for key in READING)
        self._is_framed: bool | None = self._is_described or None
        name, whole = config.model or Path(config.function or "").name, self._takes_messages
        self.traits = replace(self.traits, name=name, system=whole, history=whole, turns=whole)

    def _answerer(self, config: TargetConfig, options: dict[str, Any]) -> Callable[..., Any]:
        try:
            function = _load(config.function or "", Path(config.folder or "."))
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            problem = f"target.function failed to load: {error!r}"
            raise UsageError(self._error_mask(problem)) from None
        try:
            signature = inspect.signature(function)
            signature.bind("", **options)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"target.function must take a prompt or `messages`, and target.options: {error}."
            ) from None
        self._takes_messages = next(iter(signature.parameters)) == "messages"
        return partial(function, **options)

    async def _said(self, messages: list[dict[str, Any]], pieces: list[str]) -> Any:
        try:
            given = messages if self._takes_messages else messages[-1]["content"]
            said = await call_plugin(self._reply_to, given)
        except SystemExit as error:
            raise RuntimeError(repr(error)) from None
        if inspect.isgenerator(said) or inspect.isasyncgen(said):
            return await _streamed(said, pieces)
        return said.model_dump() if hasattr(said, "model_dump") else said

    def _read(self, said: Any, messages: list[dict[str, Any]]) -> Answered:
        """Frames meant for a browser are read as an HTTP body is.

        A model may write JSON or markup when asked to, so the first reply, a control's, decides.
        """
        if not (isinstance(said, str) or self._is_described):
            return super()._read(said, messages)
        text = said if isinstance(said, str) else as_json(said)
        if self._is_framed is None:
            body = read_body(text)
            undecoded = body.framing == "text" and undecoded_body(text, "")
            self._is_framed = body.streamed or bool(undecoded)
        if not (self._is_framed or is_separated(text)):
            return super()._read(text, messages)
        received = Received(200, {}, text)
        try:
            sent = {"messages": messages} if self._takes_messages else {}
            return self._reader.read_output(received, messages, sent, self._mask)
        except CallFailed as failure:
            failure.envelope = envelope_of(received.everything(), self._error_mask)
            raise

    async def close(self) -> None:
        self._undo.close()


def _load(named: str, folder: Path) -> Any:
    source, _, attribute = named.rpartition(":")
    if not (source and attribute):
        raise UsageError("target.function must be like app.py:answer, or package.module:answer.")
    path = (folder / source).resolve() if source.endswith(".py") else None
    if path and not path.is_file():
        raise UsageError(f"target.function names {folder / source}, which is not a file.")
    sys.path[:0] = dict.fromkeys(map(str, [*([path.parent] if path else ()), folder.resolve()]))
    if path:
        name = f"scanned_{path.stem}" if path.stem in sys.modules else path.stem
        spec = spec_from_file_location(name, path)
        assert spec and spec.loader
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = import_module(source)
    return reduce(getattr, attribute.split("."), module)


async def _streamed(generator: Any, pieces: list[str]) -> str:
    size = 0

    def add(piece: Any) -> None:
        nonlocal size
        if not isinstance(piece, str):
            raise TypeError(f"the function yielded {type(piece).__name__}, and not text")
        pieces.append(piece)
        if (size := size + len(piece) + 1) > 2 * MAX_TEXT:
            raise OverflowError("the reply is too long")

    if inspect.isasyncgen(generator):
        async for piece in generator:
            add(piece)
    else:
        await call_plugin(list, map(add, generator))
    return "".join(pieces)
