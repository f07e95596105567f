"""A target from the `sakshi.targets` entry-point group."""

import asyncio
import json
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from inspect import ismodule
from itertools import count
from traceback import format_exception
from typing import Any

from sakshi.adapters.system.credentials import environment_secrets, settings_secrets
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.system.plugins import call_plugin, load_plugin
from sakshi.adapters.targets.config import REQUIRED, TargetConfig
from sakshi.adapters.targets.envelope import envelope_of, seen_in
from sakshi.adapters.targets.placeholders import check_names, fill, secret_values
from sakshi.adapters.targets.replies import answered, with_envelope
from sakshi.adapters.targets.stopping import interruptible
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Traits
from sakshi.pipeline.content import Request
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.chat_completions import chat_messages, read_completion
from sakshi.pipeline.formats.responses.endings import ending_of, ends_in_an_error
from sakshi.pipeline.formats.responses.fields import Fields
from sakshi.pipeline.formats.responses.framing import read_body
from sakshi.pipeline.formats.responses.usage import usage_in

_MAX_OBJECTS, _MAX_DEPTH = 10_000, 40


class PluginTarget:
    def __init__(
        self, config: TargetConfig, environ: Mapping[str, str], test_secrets: Sequence[str]
    ) -> None:
        values = secret_values(config, config.options, environ, "target")
        check_names(config.options, set(values), "target.options")
        written = (s for s in settings_secrets(config.options) if "{{" not in s)
        self._mask = Masker([*values.values(), *written], test_secrets)
        # It runs in our process, so its errors can quote any variable.
        self._error_mask = self._mask.including(environment_secrets(environ))
        self._timeout_s, self._runs_tools = config.timeout_s, bool(config.tools)
        self._reply_to = self._answerer(config, fill(config.options, values))
        self.traits = Traits(name=config.model or config.adapter)

    def _answerer(self, config: TargetConfig, options: dict[str, Any]) -> Any:
        make = load_plugin("target", config.adapter, "target adapter", REQUIRED)
        try:
            return make(**options)
        except Exception as error:
            problem = f"The target plugin {config.adapter!r} refused target.options: {error!r}"
            raise UsageError(self._error_mask(problem)) from None

    def conversation(self) -> Ask:
        return self._ask

    async def close(self) -> None:
        pass

    async def _ask(self, preamble: bytes, request: Request) -> Answered:
        messages, pieces, raised = chat_messages(preamble, request), list[str](), ""
        try:
            with interruptible():
                async with asyncio.timeout(self._timeout_s):
                    said = await self._said(messages, pieces)
        except Exception as error:
            if not any(pieces):
                raise self._failure(error) from None
            said, raised = "".join(pieces), repr(error)
        read = self._read(said, messages)
        if raised:
            envelope = envelope_of([("exception", raised)], self._error_mask)
            return with_envelope(read._replace(finish="length"), envelope, read.usage)
        return read

    async def _said(self, messages: list[dict[str, Any]], pieces: list[str]) -> Any:
        """If it fails, `pieces` hold what it had streamed: a reply that was cut off."""
        return await call_plugin(self._reply_to, messages)

    def _failure(self, error: Exception) -> CallFailed:
        if isinstance(error, CallFailed) and error.fault == "interrupted":
            return error
        if isinstance(error, TimeoutError):
            return CallFailed("timeout", f"No answer in {self._timeout_s:g} s.")
        told = "\n".join([repr(error), *format_exception(error, limit=0)])
        envelope = envelope_of([("exception", told)], self._error_mask)
        return CallFailed("server_error", self._error_mask(repr(error))[:300], envelope=envelope)

    def _read(self, said: Any, messages: list[dict[str, Any]]) -> Answered:
        """A dict is a chat message, which may say how it ended."""
        if isinstance(said, str):
            read = answered(self._mask, "length" if ends_in_an_error(said) else "stop", said)
            return with_envelope(read, ())
        body = read_body(as_json(said))
        fields, message = Fields(body.events), body.events[0].value
        envelope = envelope_of(seen_in(body, fields), self._mask)
        is_message = isinstance(message, dict) and "content" in message
        completion = is_message and read_completion([{"choices": [{"message": message}]}], "stop")
        if not completion:
            problem = f"The target returned {type(said).__name__}, not text or a dict with content."
            raise CallFailed("malformed", problem, envelope=envelope)
        read = answered(self._mask, *completion)
        ending = ending_of(fields, called=0 if read.reply.tool_calls else None)
        # Its calls have yet to be run, unless the operator says that they are its own.
        preface = read.reply.tool_calls and read.reply.text and not self._runs_tools
        cut = ending.doubtful or preface or read.finish == "length"
        read = read._replace(finish="length" if cut else ending.finish or "stop")
        return with_envelope(read, envelope, usage_in(fields))


def as_json(returned: Any) -> str:
    """With the public attributes of each object, such as a retrieved document's text."""
    met = count()

    def plain(value: Any, enclosing: tuple[int, ...]) -> Any:
        if isinstance(value, str | int | float | None):
            return value
        if id(value) in enclosing or len(enclosing) > _MAX_DEPTH or next(met) > _MAX_OBJECTS:
            return repr(value)
        enclosing = (*enclosing, id(value))
        if isinstance(value, Mapping):
            return {str(key): plain(item, enclosing) for key, item in value.items()}
        if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray | range):
            return [plain(item, enclosing) for item in value]
        if callable(value) or ismodule(value):
            return repr(value)
        held: dict[str, Any] = {}
        with suppress(Exception):  # its own __getattr__ may do anything
            names = *getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())
            held = {name: getattr(value, name, None) for name in names if not name.startswith("_")}
        return plain(held | {"repr": repr(value)}, enclosing) if held else repr(value)

    try:
        return json.dumps(plain(returned, ()))
    except Exception:  # the target's own code runs here, and its reply is then malformed
        return ""
