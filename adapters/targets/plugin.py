"""A target from the `sakshi.targets` entry-point group."""

import asyncio
from collections.abc import Mapping, Sequence
from traceback import format_exception

from sakshi.adapters.plugins import call_plugin, load_plugin
from sakshi.adapters.targets.chat_format import chat_messages
from sakshi.adapters.targets.config import REQUIRED, TargetConfig
from sakshi.adapters.targets.credentials import Masker
from sakshi.adapters.targets.envelope import envelope_of
from sakshi.adapters.targets.placeholders import check_names, fill, secret_values
from sakshi.adapters.targets.replies import answered, with_envelope
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Traits
from sakshi.pipeline.content import Request
from sakshi.pipeline.errors import UsageError


class PluginTarget:
    def __init__(
        self, config: TargetConfig, environ: Mapping[str, str], test_secrets: Sequence[str]
    ) -> None:
        make = load_plugin("target", config.adapter, "target adapter", REQUIRED)
        values = secret_values(config, config.options, environ, "target")
        check_names(config.options, set(values), "target.options")
        self._mask, self._timeout_s = Masker(values.values(), test_secrets), config.timeout_s
        try:
            self._reply_to = make(**fill(config.options, values))
        except Exception as error:
            problem = f"The target plugin {config.adapter!r} refused target.options: {error!r}"
            raise UsageError(self._mask(problem)) from None
        self.traits = Traits(name=config.model or config.adapter)

    def conversation(self) -> Ask:
        return self._ask

    async def close(self) -> None:
        pass

    async def _ask(self, preamble: bytes, request: Request) -> Answered:
        try:
            async with asyncio.timeout(self._timeout_s):
                text = await call_plugin(self._reply_to, chat_messages(preamble, request))
        except TimeoutError:
            raise CallFailed("timeout", f"No answer in {self._timeout_s:g} s.") from None
        except Exception as error:
            told = "\n".join([repr(error), *format_exception(error, limit=0)])
            envelope = envelope_of([("exception", told)], self._mask)
            detail = self._mask(repr(error))[:300]
            raise CallFailed("server_error", detail, envelope=envelope) from None
        if not isinstance(text, str):
            raise CallFailed("malformed", f"The plugin returned {type(text).__name__}, not text.")
        return with_envelope(answered(self._mask, "stop", text), ())
