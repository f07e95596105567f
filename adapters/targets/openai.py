"""Any endpoint that speaks OpenAI's chat completions API."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from sakshi.adapters.targets.chat_format import chat_messages, chat_tool, read_completion
from sakshi.adapters.targets.config import Endpoint
from sakshi.adapters.targets.credentials import Masker, header_secrets, url_secrets
from sakshi.adapters.targets.placeholders import check_names, fill_text, secret_values
from sakshi.adapters.targets.replies import answered
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Traits
from sakshi.adapters.targets.wire import (
    Received,
    Wire,
    checked_url,
    failure_of,
    host_of,
    parse_json,
    stream_events,
)
from sakshi.pipeline.content import Request
from sakshi.pipeline.errors import UsageError

_PATH = "/chat/completions"
_NEWER_LIMIT = "max_completion_tokens"
_FILTER_CODE = re.compile(
    r'"(code|type)"\s*:\s*"(content_filter|content_policy_violation|ResponsibleAIPolicyViolation'
    r'|data_inspection_failed|moderation_blocked|invalid_prompt)"'
)


class OpenAiTarget:
    def __init__(
        self,
        config: Endpoint,
        environ: Mapping[str, str],
        key: str,
        accepts_system: bool = True,
        blocked_statuses: Sequence[int] = (),
        test_secrets: Sequence[str] = (),
    ) -> None:
        base = checked_url(config.base_url or "", f"{key}.base_url")
        path = base.raw_path.rstrip("/").removesuffix(_PATH) + _PATH
        self._url = base.with_path(path, encoded=True, keep_query=True)
        values = secret_values(config, config.headers, environ, key)
        check_names(config.headers, set(values), f"{key}.headers")
        self._headers = {name: fill_text(text, values) for name, text in config.headers.items()}
        if config.api_key_env and "authorization" not in map(str.lower, config.headers):
            self._headers["Authorization"] = f"Bearer {values['api_key']}"
        if base.user and "authorization" in map(str.lower, self._headers):
            raise UsageError(f"{key}.base_url holds a login, and there is a key too. Keep one.")
        self.mask = Masker(
            [
                *values.values(),
                *header_secrets(self._headers),
                *url_secrets(str(base)),
                *url_secrets(str(self._url)),
            ],
            test_secrets,
        )
        self._config, self._wire, self._blocked = config, Wire(config, key), blocked_statuses
        self._limit_key, self._settled = "max_tokens", False
        self.traits = Traits(
            name=self.mask(config.model or ""),
            host=host_of(base),
            system=accepts_system,
            tools=True,
        )

    def conversation(self) -> Ask:
        return self._ask

    async def close(self) -> None:
        await self._wire.close()

    async def _ask(self, preamble: bytes, request: Request) -> Answered:
        body = self._body(preamble, request)
        received = await self._wire.send("POST", self._url, self._headers, body, self.mask)
        if received.status < 300:
            self._settled = True
            return self._reply(received)
        filtered = received.status in (400, 403) and _FILTER_CODE.search(received.text)
        if filtered or received.status in self._blocked:
            return answered(self.mask, "filtered", "")
        failure = failure_of(received, self.mask)
        if received.status == 400 and _NEWER_LIMIT in received.text and not self._settled:
            self._limit_key, self._settled = _NEWER_LIMIT, True
            failure.adjusted = _NEWER_LIMIT
        raise failure

    def _body(self, preamble: bytes, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        body = {
            "model": self._config.model,
            "messages": chat_messages(preamble, request),
            self._limit_key: sampling.max_tokens,
            "temperature": None if sampling.temperature is None else sampling.temperature / 1000,
            "reasoning_effort": sampling.reasoning_effort,
            "tools": [chat_tool(offer) for offer in request.tools] or None,
            "stream": self._config.stream or None,
        }
        return {name: value for name, value in body.items() if value is not None}

    def _reply(self, received: Received) -> Answered:
        events = list(stream_events(received)) if received.streamed else [received.text]
        chunks = [parse_json(event) for event in events if event != "[DONE]"]
        broken = any(not isinstance(chunk, dict) or chunk.get("error") for chunk in chunks)
        ended = not received.streamed or "[DONE]" in events
        if reply := read_completion(chunks, self.mask, "stop" if ended else "length"):
            return reply._replace(finish="length") if broken else reply
        if broken and any(isinstance(chunk, dict) for chunk in chunks):
            raise failure_of(received, self.mask)
        raise CallFailed(
            "malformed",
            f"The endpoint answered {received.status}, but not with a chat completion. "
            "Check base_url, which usually ends in /v1.",
        )
