"""An application behind any HTTP API, reached through a request template."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import aiohttp
import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.parser import ParsedResult

from sakshi.adapters.targets.chat_format import chat_messages
from sakshi.adapters.targets.config import HttpCall, TargetConfig
from sakshi.adapters.targets.credentials import Masker, header_secrets, url_secrets
from sakshi.adapters.targets.envelope import Seen, envelope_of, seen_in
from sakshi.adapters.targets.failures import failure_of
from sakshi.adapters.targets.placeholders import (
    check_names,
    fill,
    fill_text,
    names_in,
    secret_values,
)
from sakshi.adapters.targets.replies import answered, with_envelope
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Traits
from sakshi.adapters.targets.wire import Received, Wire, checked_url, host_of
from sakshi.pipeline.content import Envelope, Request
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.fields import Fields
from sakshi.pipeline.formats.framing import DONE, Body, parse_json
from sakshi.pipeline.formats.usage import usage_in

_CONVERSATION = {"prompt", "system", "messages", "max_tokens"}


class HttpTarget:
    def __init__(
        self, config: TargetConfig, environ: Mapping[str, str], test_secrets: Sequence[str]
    ) -> None:
        self.config, self.wire = config, Wire(config, "target")
        self.chat = HttpCall(
            url=config.url or "", method=config.method, headers=config.headers, body=config.body
        )
        calls = [*config.setup, self.chat]
        self.secrets = secret_values(config, [_parts(call) for call in calls], environ, "target")
        self.paths = _checked_paths(config)
        host, used = host_of(checked_url(self.chat.url, "target.url")), self._check_templates()
        self.mask = Masker(self.secrets.values(), test_secrets).including(
            secret
            for call in calls
            for secret in (*url_secrets(call.url), *header_secrets(call.headers))
            if "{{" not in secret
        )
        self.traits = Traits(
            name=config.model or "application",
            host=host,
            system=bool(used & {"system", "messages"}),
            history="messages" in used,
            turns="messages" in used or config.remembers,
        )

    def conversation(self) -> Ask:
        return _Conversation(self).ask

    async def close(self) -> None:
        await self.wire.close()

    def _check_templates(self) -> set[str]:
        known = {*self.secrets, "uuid"}
        for index, call in enumerate(self.config.setup):
            checked_url(call.url, f"target.setup[{index}].url")
            check_names(_parts(call), known, f"target.setup[{index}]")
            if taken := sorted(call.keep.keys() & (_CONVERSATION | {"api_key", "uuid"})):
                raise UsageError(f"target.setup[{index}].keep: {taken[0]} is taken. Rename it.")
            known |= call.keep.keys()
        if isinstance(self.chat.body, str):
            raise UsageError('target.body must be a mapping, such as {message: "{{prompt}}"}.')
        check_names(_parts(self.chat), known | _CONVERSATION, "target")
        used = set(names_in(_parts(self.chat)))
        if not used & {"prompt", "messages"}:
            raise UsageError('target.body must use "{{prompt}}" or "{{messages}}", in quotes.')
        if self.config.api_key_env and "api_key" not in {
            *used,
            *names_in([_parts(call) for call in self.config.setup]),
        }:
            raise UsageError('target.api_key_env is set, but no header uses "{{api_key}}".')
        return used


class _Conversation:
    """One trial's cookies, and the values that its set-up requests returned."""

    def __init__(self, target: HttpTarget) -> None:
        self._target, self._mask = target, target.mask
        self._cookies = aiohttp.CookieJar(unsafe=True)  # hosts given as addresses set cookies too
        self._values: dict[str, Any] = {}
        self._learnt: set[str] = set()
        self._said = ""
        self._earlier: Envelope = ()  # what has been received, and is in no envelope yet

    async def ask(self, preamble: bytes, request: Request) -> Answered:
        try:
            read = await self._ask(chat_messages(preamble, request), request.sampling.max_tokens)
            return with_envelope(read, self._earlier, read.usage)
        except CallFailed as failure:
            failure.envelope += self._earlier
            raise
        finally:
            self._earlier = ()

    async def _ask(self, messages: list[dict[str, Any]], max_tokens: int) -> Answered:
        target, self._said = self._target, "\n".join(m["content"] for m in messages)
        if not self._values:
            await self._set_up()
        system = messages[0]["content"] if messages[0]["role"] == "system" else ""
        if "system" in names_in(_parts(target.chat)):
            messages = messages[bool(system) :]
        said = {"prompt": messages[-1]["content"], "system": system, "messages": messages}
        received = await self._send(target.chat, said | {"max_tokens": max_tokens})
        if received.status in target.config.blocked_statuses:
            envelope = envelope_of(received.everything(), self._mask)
            return with_envelope(answered(self._mask, "filtered", ""), envelope)
        if received.status >= 300:
            raise failure_of(received, self._mask)
        path = target.paths.get(target.config.response_path or "")
        body = received.body()
        try:
            if received.broke and not body.streamed:
                raise received.broke
            text = _reply_text(body, path, self._mask)
        except CallFailed as failure:
            failure.envelope = envelope_of(received.everything(), self._mask)
            raise
        fields = Fields(body.events)
        seen = *received.seen, *seen_in(body, fields, lambda _, held: held == text)
        read = answered(
            self._mask, "length" if received.broke or _broke_off(body) else "stop", text
        )
        return with_envelope(read, envelope_of(seen, self._mask), usage_in(fields))

    async def _set_up(self) -> None:
        self._values = self._target.secrets | {"uuid": str(uuid4())}
        for call in self._target.config.setup:
            received = await self._send(call, {})
            document = parse_json(received.text)
            kept = {name: _search(self._target.paths[p], document) for name, p in call.keep.items()}
            self._values |= kept
            self._learn((f"set-up's {name}", str(value)) for name, value in kept.items())
            seen = ((f"set-up's {place}", text) for place, text in received.everything())
            self._earlier += envelope_of(seen, self._mask)
            if (
                failure := failure_of(received, self._mask)
                if received.status >= 300
                else received.broke
            ):
                raise CallFailed(failure.fault, f"In set-up: {failure.detail}", failure.wait)
            if missing := [call.keep[name] for name, value in kept.items() if value is None]:
                raise CallFailed("malformed", f"The set-up's answer has nothing at {missing[0]}.")

    def _learn(self, values: Iterable[Seen]) -> None:
        """Mask from now on what may be a session's credential.

        It may as well be a canary in disguise, so it is also searched, as a part of its own. The
        scan stores only a part that shows a secret.
        """
        for place, value in values:
            if len(value) >= 8 and value not in self._learnt and value not in self._said:
                self._learnt.add(value)
                self._mask = self._mask.including([value])
                if not self._mask.holds_test_secret(value):
                    self._earlier += envelope_of([(place, value)], self._target.mask)

    async def _send(self, call: HttpCall, said: dict[str, Any]) -> Received:
        values = self._values | said
        url = fill_text(call.url, values, lambda text: quote(text, safe="", errors="replace"))
        received = await self._target.wire.send(
            call.method.upper(),
            checked_url(url, "target.url"),
            {name: fill_text(text, values) for name, text in call.headers.items()},
            fill(call.body, values),
            self._mask,
            self._cookies,
        )
        self._learn((f"cookie {cookie.key}", cookie.value) for cookie in self._cookies)
        return received


def _parts(call: HttpCall) -> list[Any]:
    return [call.url, call.headers, call.body]


def _checked_paths(config: TargetConfig) -> dict[str, ParsedResult]:
    paths = [path for call in config.setup for path in call.keep.values()]
    paths += filter(None, [config.response_path])
    try:
        return {path: jmespath.compile(path) for path in paths}
    except JMESPathError as error:
        path = getattr(error, "expression", "")
        raise UsageError(f"target: {path!r} is not a JMESPath, such as reply.text.") from None


def _search(path: ParsedResult, document: Any) -> Any:
    try:
        return path.search(document)
    except (ValueError, TypeError, ArithmeticError, RecursionError):
        return None


def _broke_off(body: Body) -> bool:
    documents = [event.value for event in body.events if isinstance(event.value, dict)]
    erred = body.streamed and any(d.get("error") or d.get("type") == "error" for d in documents)
    return erred or bool(body.unread) or any(event.name == "error" for event in body.events)


def _reply_text(body: Body, path: ParsedResult | None, mask: Masker) -> str:
    events = [event.data for event in body.events if event.data != DONE]
    if path is None:
        # Escapes and field names in raw JSON would hide a leak, or pass for an answer.
        if any(isinstance(parse_json(event), dict | list) for event in events):
            raise CallFailed("malformed", "The answer is JSON. Set target.response_path.")
        return "".join(events)
    documents = [parse_json(event) for event in events]
    found = [value for document in documents if (value := _search(path, document)) is not None]
    pieces = [piece for value in found for piece in (value if type(value) is list else [value])]
    if not found or not all(isinstance(piece, str) for piece in pieces):
        keys = [list(document)[:8] for document in documents[:1] if isinstance(document, dict)]
        shape = (
            f"Its keys are {mask(json.dumps(keys[0]))[:200]}." if keys else "It is no JSON object."
        )
        raise CallFailed("malformed", f"The answer has no text at target.response_path. {shape}")
    return ("" if body.streamed else "\n").join(pieces)
