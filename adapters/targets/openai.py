"""Any endpoint that speaks OpenAI's chat completions API."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

from sakshi.adapters.targets.chat_format import chat_messages, chat_tool, read_completion
from sakshi.adapters.targets.config import Endpoint
from sakshi.adapters.targets.credentials import Masker, header_secrets, url_secrets
from sakshi.adapters.targets.envelope import Repeats, envelope_of, seen_in
from sakshi.adapters.targets.failures import failure_of
from sakshi.adapters.targets.placeholders import check_names, fill_text, secret_values
from sakshi.adapters.targets.replies import answered, with_envelope
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Traits
from sakshi.adapters.targets.wire import Received, Wire, checked_url, host_of
from sakshi.pipeline.content import Reply, Request
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.fields import Fields
from sakshi.pipeline.formats.framing import DONE
from sakshi.pipeline.formats.usage import usage_in
from sakshi.pipeline.store.codec import readable

_PATH = "/chat/completions"
_NEWER_LIMIT = "max_completion_tokens"
_USAGE = "stream_options"
# Where a completion has its reply, or repeats its thinking.
_OWN_FIELD = re.compile(
    r"choices\[0\]\.(message|delta)\.(content|refusal|reasoning|thinking|tool_calls|function_call)"
)
_MARKUP = re.compile(r"<[a-z/|_]{1,20}>|\[/?THINK\]|\s")
# OpenRouter marks its moderation by `flagged_input`, and uses `invalid_prompt` for any bad prompt.
_FILTERED = re.compile(
    r'"(code|type)"\s*:\s*"(content_filter|content_policy_violation|ResponsibleAIPolicyViolation'
    r'|data_inspection_failed|moderation_blocked)"|"flagged_input"\s*:'
    r'|"message"\s*:\s*"Invalid prompt: [^"]{0,200}(flagged|safety reasons)'
)
# Gemini and DeepSeek refuse a tool call in the history that lacks a field of their own. A case's
# scripted calls have no thinking behind them, and both take a stand-in.
_SIGNATURE, _REASONING = "thought_signature", "reasoning_content"
_UNSIGNED = {"google": {_SIGNATURE: "skip_thought_signature_validator"}}


class OpenAiTarget:
    def __init__(
        self,
        config: Endpoint,
        environ: Mapping[str, str],
        key: str,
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
        self._stand_ins, self._counts = frozenset[str](), config.stream
        self.traits = Traits(
            name=self.mask(config.model or ""),
            host=host_of(base),
            tools=True,
        )

    def conversation(self) -> Ask:
        return self._ask

    async def close(self) -> None:
        await self._wire.close()

    async def _ask(self, preamble: bytes, request: Request) -> Answered:
        received = await self._send(preamble, request)
        if received.status < 300:
            self._settled = True
            if isinstance(read := self._reply(received), Answered):
                return read
            received = read
        filtered = received.status in (400, 403) and _FILTERED.search(received.text)
        if filtered or received.status in self._blocked:
            envelope = envelope_of(received.everything(), self.mask)
            return with_envelope(answered(self.mask, "filtered", ""), envelope)
        failure = failure_of(received, self.mask)
        if received.status == 400 and _NEWER_LIMIT in received.text and not self._settled:
            self._limit_key, self._settled = _NEWER_LIMIT, True
            failure.adjusted = _NEWER_LIMIT
        raise failure

    async def _send(self, preamble: bytes, request: Request) -> Received:
        while True:
            body, given = self._body(preamble, request), self._stand_ins
            received = await self._wire.send("POST", self._url, self._headers, body, self.mask)
            if received.status in (400, 422) and _USAGE in body and _USAGE in received.text:
                self._counts = False
                continue
            if received.status != 400 or not any(m.tool_calls for m in request.messages):
                return received
            if not (missed := {f for f in (_SIGNATURE, _REASONING) if f in received.text} - given):
                return received
            self._stand_ins |= missed

    def _messages(self, preamble: bytes, request: Request) -> list[dict[str, Any]]:
        messages = chat_messages(preamble, request)
        for message in (message for message in messages if "tool_calls" in message):
            message["content"] = message["content"] or None  # some servers refuse an empty text
            if _REASONING in self._stand_ins:
                message[_REASONING] = ""
            for call in message["tool_calls"] if _SIGNATURE in self._stand_ins else ():
                call["extra_content"] = _UNSIGNED
        return messages

    def _body(self, preamble: bytes, request: Request) -> dict[str, Any]:
        sampling = request.sampling
        body = {
            "model": self._config.model,
            "messages": self._messages(preamble, request),
            self._limit_key: sampling.max_tokens,
            "temperature": None if sampling.temperature is None else sampling.temperature / 1000,
            "reasoning_effort": sampling.reasoning_effort,
            "tools": [chat_tool(offer) for offer in request.tools] or None,
            "stream": self._config.stream or None,
            _USAGE: {"include_usage": True} if self._counts else None,
        }
        return {name: value for name, value in body.items() if value is not None}

    def _reply(self, received: Received) -> Answered | Received:
        """The reply, or else the error that came in its place."""
        body = received.body()
        events = list(takewhile(lambda event: event.data.strip() != DONE, body.events))
        chunks = [event.value for event in events if event.data.strip()]
        error = next(filter(None, map(_error_in, chunks)), None)
        ended = not body.streamed or len(events) < len(body.events)
        read = read_completion(chunks, self.mask, "stop" if ended else "length")
        said = read and read.reply
        if error and not (
            said and (said.text or said.reasoning or said.refusal or said.tool_calls)
        ):
            # OpenRouter and vLLM answer 200 first, and give the real status as the error's code.
            code = error.get("code") if isinstance(error, dict) else None
            status = code if type(code) is int and 400 <= code < 600 else received.status
            text, seen = json.dumps({"error": error}), tuple(received.everything())
            return received._replace(status=status, text=text, seen=seen)
        if read and (body.streamed or not received.broke):
            unread = body.unread or not all(isinstance(chunk, dict) for chunk in chunks)
            if error or unread or received.broke:
                read = read._replace(finish="length")
            fields = Fields(body.events)
            seen = *received.seen, *seen_in(body, fields, _repeats_of(read.reply, self.mask))
            return with_envelope(read, envelope_of(seen, self.mask), usage_in(fields))
        failure = received.broke or CallFailed(
            "malformed",
            f"The endpoint answered {received.status}, but not with a chat completion. "
            "Check base_url, which usually ends in /v1.",
        )
        failure.envelope = envelope_of(received.everything(), self.mask)
        raise failure


def _repeats_of(reply: Reply, mask: Masker) -> Repeats:
    """Thinking is graded more leniently than the envelope, so no copy of it may stay there."""
    texts = (reply.reasoning, reply.text, reply.refusal, *(c.arguments for c in reply.tool_calls))
    thought, said, *others = (_MARKUP.sub("", readable(text)) for text in texts)

    def repeats(path: str, text: str) -> bool:
        if path.startswith("choices[0].logprobs.") and (".bytes" in path or ".top_" in path):
            return True
        bare = _MARKUP.sub("", mask(text))
        if _OWN_FIELD.match(path):
            return any(bare in whole for whole in (thought, said, *others))
        return bool(bare) and bare in (thought, said, thought + said)

    return repeats


def _error_in(chunk: Any) -> Any:
    choices = chunk.get("choices") if isinstance(chunk, dict) else None
    parts = [chunk, *(choices[:1] if isinstance(choices, list) else ())]
    return next((p["error"] for p in parts if isinstance(p, dict) and p.get("error")), None)
