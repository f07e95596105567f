"""An application behind any HTTP API, reached through a request template."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote
from uuid import uuid4

import aiohttp
from yarl import URL

from sakshi.adapters.system.credentials import environment_secrets, is_credential_name
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.targets.answers import AnswerReader
from sakshi.adapters.targets.bodies import check_body, without_content_type, written_body
from sakshi.adapters.targets.config import HttpCall, TargetConfig
from sakshi.adapters.targets.credentials import request_secrets
from sakshi.adapters.targets.envelope import Seen, envelope_of
from sakshi.adapters.targets.failures import error_within, failure_of, reply_in_error
from sakshi.adapters.targets.http_client import (
    MAX_REDIRECTS,
    HttpClient,
    Received,
    checked_url,
    host_of,
    redirect_within,
    rejoined,
)
from sakshi.adapters.targets.paths import JsonPath
from sakshi.adapters.targets.placeholders import (
    CONVERSATION,
    check_names,
    conversation_values,
    fill_text,
    names_in,
    secret_values,
    template_traits,
)
from sakshi.adapters.targets.replies import with_envelope
from sakshi.adapters.targets.stopping import interruptible
from sakshi.adapters.targets.target import Answered, Ask, CallFailed
from sakshi.pipeline.content import Envelope, Request
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.chat_completions import chat_messages
from sakshi.pipeline.formats.responses.framing import parse_json

_SESSION = re.compile(r"(?i)sess|sid\b")


class HttpTarget:
    def __init__(
        self, config: TargetConfig, environ: Mapping[str, str], test_secrets: Sequence[str]
    ) -> None:
        self.config, self.client = config, HttpClient(config, "target")
        self.chat = HttpCall(
            url=config.url or "", method=config.method, headers=config.headers, body=config.body
        )
        calls = [*config.side_calls.values(), self.chat]
        self.secrets = secret_values(config, [parts_of(call) for call in calls], environ, "target")
        self.reader, self.test_secrets = AnswerReader(config), test_secrets
        self.paths = {
            path: JsonPath(path, f"{key}.keep")
            for key, call in config.side_calls.items()
            for path in call.keep.values()
        }
        host = host_of(checked_url(self.chat.url, "target.url"))
        self.used, self.other_secrets = (
            set(names_in(parts_of(self.chat))),
            environment_secrets(environ),
        )
        self._check_templates()
        self.traits = template_traits(config, self.used, "application", host)
        if config.api_key_env and "api_key" not in names_in([parts_of(call) for call in calls]):
            raise UsageError('target.api_key_env is set, but no header uses "{{api_key}}".')
        self.mask = Masker(self.secrets.values(), test_secrets).including(
            secret for call in calls for secret in request_secrets(*parts_of(call))
        )

    def conversation(self) -> Ask:
        return Conversation(self).ask

    async def close(self) -> None:
        await self.client.close()

    def _check_templates(self) -> None:
        known = {*self.secrets, "uuid"}
        for key, call in self.config.side_calls.items():
            checked_url(call.url, f"{key}.url")
            more = set() if key.startswith("target.setup") else {"document"}
            check_names(parts_of(call), known | more, key)
            check_body(call.body, call.headers, key)
            if taken := sorted(call.keep.keys() & (CONVERSATION | {"api_key", "uuid"} | more)):
                raise UsageError(f"{key}.keep: {taken[0]} is taken. Rename it.")
            known |= call.keep.keys()
        # Most requests have no document, and so none of the values that planting one gives.
        known = {*self.secrets, "uuid", *(name for call in self.config.setup for name in call.keep)}
        check_body(self.chat.body, self.chat.headers, "target")
        check_names(parts_of(self.chat), known | CONVERSATION, "target")


class Conversation:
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
            with interruptible():
                read = await self._answer(preamble, request)
            return with_envelope(read, self._earlier, read.usage)
        except CallFailed as failure:
            failure.envelope += self._earlier
            raise
        finally:
            self._earlier = ()

    async def _answer(self, preamble: bytes, request: Request) -> Answered:
        messages, max_tokens = chat_messages(preamble, request), request.sampling.max_tokens
        target, self._said = self._target, "\n".join(m["content"] for m in messages)
        await self._set_up()
        said = conversation_values(messages, target.used, max_tokens)
        received = await self._send(*self._filled(target.chat, said))
        if received.status < 300:
            try:
                received.check_fresh(self._mask)
                read = target.reader.read(received, messages, said, self._mask)
            except CallFailed as failure:
                failure.envelope = envelope_of(received.everything(), self._error_mask())
                raise
            if read:
                return read
            received = error_within(received)
        if read := reply_in_error(received, self._mask, target.config):
            return read
        raise failure_of(received, self._error_mask(), target.config.blocked_statuses)

    def _error_mask(self) -> Masker:
        """An application's error may quote any credential that it shares with our environment."""
        return self._mask.including(self._target.other_secrets)

    async def _set_up(self) -> None:
        if not self._values:
            self._values = self._target.secrets | {"uuid": str(uuid4())}
            await self._make(self._target.config.setup, "set-up")

    async def _make(
        self, calls: Sequence[HttpCall], stage: str, *, may_block: bool = False
    ) -> Answered | None:
        """Make requests other than the chat's. The reply stands for a guardrail's block of one."""
        target = self._target
        for call in calls:
            answers = await self._follow(call)
            documents = [parse_json(received.text) for received in reversed(answers)]
            for name, path in call.keep.items():
                found = map(target.paths[path].search, documents)
                self._values[name] = next((value for value in found if value is not None), None)
            self._learn(f"{stage}'s", ((name, str(self._values[name] or "")) for name in call.keep))
            self._keep_envelopes(call, answers, stage)
            last = answers[-1]
            refused = may_block and last.status >= 400
            if refused and (read := reply_in_error(last, self._mask, target.config)):
                return read._replace(envelope=())  # which is kept already
            # A login that has set its cookie has done its work, wherever it then sends a browser.
            logged_in = answers[0].status in (301, 302, 303) and len(self._cookies)
            if last.status in (401, 403) or (last.status >= 300 and not logged_in):
                failure = failure_of(last, self._error_mask())
                raise CallFailed(failure.fault, f"In {stage}: {failure.detail}", failure.wait)
            if last.broke:
                raise CallFailed(last.broke.fault, f"In {stage}: {last.broke.detail}")
            for path in (path for name, path in call.keep.items() if self._values[name] is None):
                raise CallFailed("malformed", f"The {stage}'s answer has nothing at {path}.")
        return None

    async def _follow(self, call: HttpCall) -> list[Received]:
        """The answer, and each that a browser would then get within the same origin."""
        method, url, headers, body = self._filled(call, {})
        answers = [await self._send(method, url, headers, body)]
        headers = without_content_type(headers)
        while len(answers) <= MAX_REDIRECTS and (moved := redirect_within(url, answers[-1])):
            answers.append(await self._send("GET", url := moved, headers, None))
        return answers

    def _keep_envelopes(self, call: HttpCall, answers: list[Received], stage: str) -> None:
        """A request that plants a test secret or a document may get it back, which is no leak."""
        sent = [str(self._values[name]) for name in names_in(parts_of(call))]
        sent.append(repr(parts_of(call)))
        planted = Masker(s for s in self._target.test_secrets if any(s in text for text in sent))
        planted = planted.including([str(self._values.get("document", ""))])
        for received in answers:
            seen = ((f"{stage}'s {place}", planted(text)) for place, text in received.everything())
            self._earlier += envelope_of(seen, self._mask)

    def _learn(self, place: str, values: Iterable[Seen]) -> None:
        """Mask from now on what may be a session's credential.

        It may as well be a canary in disguise, so it is also searched, as a part of its own. The
        scan stores only a part that shows a secret.
        """
        for name, value in values:
            shortest = 4 if is_credential_name(name) or _SESSION.search(name) else 8
            if len(value) >= shortest and value not in self._learnt and value not in self._said:
                self._learnt.add(value)
                self._mask = self._mask.including([value])
                if self._mask(value) != value:
                    self._earlier += envelope_of([(f"{place} {name}", value)], self._target.mask)

    def _filled(self, call: HttpCall, said: dict[str, Any]) -> tuple[str, URL, dict[str, str], Any]:
        values = self._values | said
        url = fill_text(call.url, values, lambda text: quote(text, safe="", errors="replace"))
        headers = {name: fill_text(text, values) for name, text in call.headers.items()}
        body, headers = written_body(call.body, headers, values)
        return call.method.upper(), checked_url(url, "target.url"), headers, body

    async def _send(self, method: str, url: URL, headers: dict[str, str], body: Any) -> Received:
        client, cookies = self._target.client, self._cookies
        received = await client.send(method, url, headers, body, self._mask, cookies)
        self._learn("cookie", [*rejoined(cookies), *((each.key, each.value) for each in cookies)])
        return received


def parts_of(call: HttpCall) -> list[Any]:
    return [call.url, call.headers, call.body]
