"""What all hosted APIs share: the key and headers, masking, faults and blocked prompts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from yarl import URL

from sakshi.adapters.system.credentials import environment_secrets, settings_secrets, url_secrets
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.targets.config import Endpoint, TargetConfig
from sakshi.adapters.targets.credentials import request_secrets
from sakshi.adapters.targets.envelope import envelope_of
from sakshi.adapters.targets.failures import error_within, failure_of, reply_in_error
from sakshi.adapters.targets.http_client import HttpClient, Received, checked_url, host_of
from sakshi.adapters.targets.placeholders import check_names, fill_text, names_in, secret_values
from sakshi.adapters.targets.replies import within_limit
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Traits
from sakshi.pipeline.content import Request
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.formats.responses.endings import ending_of
from sakshi.pipeline.formats.responses.fields import Fields
from sakshi.pipeline.formats.responses.usual import Response, UsualAnswer

# Members of a request that would change what a case says, or put its reply out of sight.
_OURS = {
    *("model", "messages", "input", "contents", "system", "instructions", "systemInstruction"),
    *("system_instruction", "tools", "stream", "n", "background", "conversation", "prompt"),
    "previous_response_id",
}


class HostedTarget(ABC):
    def __init__(
        self,
        config: Endpoint,
        environ: Mapping[str, str],
        key: str,
        test_secrets: Sequence[str] = (),
        key_header: str = "Authorization",
    ) -> None:
        self._config, self._client = config, HttpClient(config, key)
        self._target = config if isinstance(config, TargetConfig) else None  # or else a judge
        self._usual = UsualAnswer()
        self._extra = self._target.extra_body if self._target else {}
        for name in sorted(_OURS & self._extra.keys()):
            raise UsageError(f"{key}.extra_body cannot set {name}: the scan decides it.")
        if any(names_in(self._extra)):
            raise UsageError(f"{key}.extra_body takes no placeholders.")
        base = checked_url(config.base_url or "", f"{key}.base_url")
        self._url = self._url_from(base)
        values = secret_values(config, config.headers, environ, key)
        check_names(config.headers, set(values), f"{key}.headers")
        self._headers = {name: fill_text(text, values) for name, text in config.headers.items()}
        if config.api_key_env and not self._sends(key_header, "Authorization"):
            self._headers[key_header] = (
                "Bearer " * (key_header == "Authorization") + values["api_key"]
            )
        if base.user and self._sends("Authorization"):
            raise UsageError(f"{key}.base_url holds a login, and there is a key too. Keep one.")
        self.mask = Masker(
            [
                *values.values(),
                *request_secrets(str(base), self._headers),
                *settings_secrets(self._extra),
                *self._secrets_in_url(),
            ],
            test_secrets,
        )
        self._error_mask = self.mask.including(environment_secrets(environ))
        self.traits = Traits(name=self.mask(config.model or ""), host=host_of(base), tools=True)

    @abstractmethod
    def _url_from(self, base: URL) -> URL: ...

    @abstractmethod
    def conversation(self) -> Ask: ...

    async def close(self) -> None:
        await self._client.close()

    def _secrets_in_url(self) -> list[str]:
        return url_secrets(str(self._url))

    def _sends(self, *headers: str) -> bool:
        return not set(map(str.lower, headers)).isdisjoint(map(str.lower, self._headers))

    def _with_extra(self, body: dict[str, Any]) -> dict[str, Any]:
        return _merged(self._extra, body) if self._extra else body

    def _is_good(self, received: Received) -> bool:
        """Whether it should hold a reply. A judge's verdict may come from a cache."""
        if received.status < 300 and self._target:
            received.check_fresh(self.mask)
        return received.status < 300

    def _is_disowned(
        self, received: Received, comments: Sequence[str], fields: Fields, text: str
    ) -> bool:
        """Whether a gateway says, beside a normal end, that the reply is cut or no model's."""
        holders = (field for _, field in fields.named("content", "text", "delta"))
        lasts = ((field.events[-1], str(field.values[-1])) for field in holders)
        said = next((piece for piece in lasts if text.endswith(piece[1])), None)
        if self._target is None or said is None:
            return False
        ending, headers = ending_of(fields, said), received.headers_and_trailers()
        response = Response(received.status, headers, comments, fields, ending, [said], text, ())
        cut = ending.finish == "length" or ending.doubtful
        return cut or self._usual.differs(response, own_format=False)

    def _outcome(self, request: Request, received: Received, read: Answered | None) -> Answered:
        """`read` is None if an error came in place of the reply."""
        if read:
            return within_limit(read, request.sampling.max_tokens)
        received = error_within(received) if received.status < 300 else received
        if read := reply_in_error(received, self.mask, self._target or TargetConfig()):
            return read
        raise self._failure(received)

    def _failure(self, received: Received) -> CallFailed:
        blocked = self._target.blocked_statuses if self._target else ()
        return failure_of(received, self._error_mask, blocked)

    def _unreadable(self, received: Received, what: str) -> CallFailed:
        problem = f"The endpoint answered {received.status}, but not with {what}"
        failure = received.broke or CallFailed("malformed", problem)
        failure.envelope = envelope_of(received.everything(), self._error_mask)
        return failure


def _merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    both = (k for k in over if isinstance(over[k], dict) and isinstance(under.get(k), dict))
    return under | over | {key: _merged(under[key], over[key]) for key in both}
