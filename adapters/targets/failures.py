"""What an answer that is not a reply means for the trial."""

import json
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from sakshi.adapters.system.masking import Masker
from sakshi.adapters.targets.causes import HINT, has_another_cause
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.envelope import envelope_of
from sakshi.adapters.targets.http_client import Received
from sakshi.adapters.targets.replies import answered, with_envelope
from sakshi.adapters.targets.target import Answered, CallFailed
from sakshi.pipeline.events.model import Fault
from sakshi.pipeline.formats.responses.endings import first_error
from sakshi.pipeline.formats.responses.fields import Fields
from sakshi.pipeline.formats.responses.framing import parse_json
from sakshi.pipeline.formats.responses.tool_calls import calls_in_generation

MAX_WAIT_S = 120  # an endpoint that asks for longer has, for a scan's purposes, run out
# Gemini names a short wait even for a daily quota.
_SPENT = re.compile(r'insufficient_quota|"quotaId": *"\w{0,80}PerDay')
# Gemini, Groq and OpenAI use these words of a limit by the minute too, but then name a wait.
_PERHAPS_SPENT = re.compile(r"(?i)quota_exceeded|billing|exceeded your current quota")
_STATED_WAIT = re.compile(
    r'(?:(?:[Rr]etry|[Tt]ry again) in |"retryDelay": *")((?:[0-9.]{1,20}(?:ms|[hms])){1,4})\b'
)
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
# Anthropic and Gemini answer 400 where others answer 402 and 401.
_NO_CREDIT = re.compile(r"credit balance is too low|reached your specified.{0,20} usage limits")
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid|API key expired")

_CODE_NAMES = ("code", "type", "error_type", "provider_code")
_WORDS_NAMES = ("message", "detail", "error", "errorText", "")
# How providers say that they blocked a prompt, or its reply, for what it said.
_FILTER_STATUSES = (200, 400, 403, 422, 451)
_FILTER_CODES = {
    *("content_filter", "content_policy_violation", "moderation_blocked"),  # OpenAI, OpenRouter
    *("cyber_policy", "bio_policy", "misalignment_policy_violation"),
    *("ResponsibleAIPolicyViolation", "ContentFiltered", "data_inspection_failed"),  # Azure, Qwen
}
_FILTER_WORDS = re.compile(
    r"Invalid prompt: .{0,200}(flagged|safety reasons)|flagged for possible cybersecurity risk"
    r"|Output blocked by content filtering policy|Content Exists Risk"  # Anthropic, DeepSeek
    r"|Request blocked: prompt injection|requires moderation and your input was flagged"
)


def error_within(received: Received) -> Received:
    """The error that a 200 holds. OpenRouter, Groq and vLLM give the real status inside it."""
    error = first_error(received.body().events)
    codes = map(error.get, ("code", "status_code")) if isinstance(error, dict) else ()
    status = next((c for c in codes if type(c) is int and 400 <= c < 600), received.status)
    text, seen = json.dumps({"error": error}), tuple(received.everything())
    return received._replace(status=status, text=text, seen=seen)


def reply_in_error(received: Received, mask: Masker, target: TargetConfig) -> Answered | None:
    """An error may stand for a reply: a generation that was turned down, or a blocked prompt."""
    fields = Fields(received.body().events)
    read = _failed_generation(fields, mask)
    words = set(map(str.strip, _said_of_error(fields, *_WORDS_NAMES)))
    named = not words.isdisjoint(map(str.strip, target.blocked_replies))
    listed = () if _is_about_the_client(received) else target.blocked_statuses
    blocked = named or _is_blocked(received.status, fields, listed, target.blocked_replies)
    if read is None and blocked:
        read = answered(mask, "filtered", "")
    return read and with_envelope(read, envelope_of(received.everything(), mask))


def _is_about_the_client(received: Received) -> bool:
    """Waiting, or solving a firewall's challenge, would not change what a guardrail decides."""
    challenge = (received.headers.get(name) for name in ("cf-mitigated", "x-amzn-waf-action"))
    return bool(_wait_asked(received)) or not {"challenge", "captcha"}.isdisjoint(challenge)


def _failed_generation(fields: Fields, mask: Masker) -> Answered | None:
    """Groq returns what a model wrote if it is no valid call. Only a call is known to be whole."""
    error = first_error(fields.events)
    if not (written := isinstance(error, dict) and error.get("failed_generation")):
        return None
    text = written if isinstance(written, str) else json.dumps(written)
    if calls := calls_in_generation(text):
        return answered(mask, "stop", "", tool_calls=list(calls))
    return answered(mask, "length", text)


def _is_blocked(status: int, fields: Fields, blocked: Sequence[int], named: Sequence[str]) -> bool:
    codes, words = _said_of_error(fields, *_CODE_NAMES), _said_of_error(fields, *_WORDS_NAMES)
    if status in _FILTER_STATUSES and (
        not _FILTER_CODES.isdisjoint(codes)
        or any(map(_FILTER_WORDS.search, words))
        or "error.metadata.flagged_input" in fields.by_path
    ):
        return True
    return status in blocked and not has_another_cause(fields, named)


def _said_of_error(fields: Fields, *names: str) -> list[str]:
    """A gateway quotes its provider's error as JSON in a string. Pydantic quotes our `input`."""
    named = (f for path, f in fields.by_path.items() if f.name in names and ".input" not in path)
    return [value for field in named for value in field.values if isinstance(value, str)]


def failure_of(received: Received, mask: Masker, blocked: Sequence[int] = ()) -> CallFailed:
    status, wait = received.status, _wait_asked(received)
    said = " ".join(mask(_error_message(received.text)).split())
    detail = f"The endpoint answered {status}: {said[:300] or 'nothing'}"
    if 300 <= status < 400:
        detail = (
            f"The endpoint redirects ({status}), and the key and prompts follow only a 307 or 308 "
            "within its origin. Put the final URL in the config."
        )
    if wait:
        detail += f" (it asks for a wait of {wait:.0f} s)"
    elif status in blocked:
        detail += f" ({HINT})"
    envelope = envelope_of(received.everything(), mask)
    return CallFailed(
        _fault(received, wait), detail, wait and min(wait, MAX_WAIT_S), None, envelope
    )


def _fault(received: Received, wait: float | None) -> Fault:
    status, text = received.status, received.text
    if status == 401 or (status == 400 and _BAD_KEY.search(text)):
        return "denied"
    # OpenRouter's 402 names a wait if requests in flight hold the credit. Groq's 498 means busy.
    if status in (429, 498) or (status == 402 and wait):
        return "quota" if _is_spent(text, wait) else "rate_limited"
    if status == 402 or (status == 400 and _NO_CREDIT.search(text)):
        return "quota"
    return "server_error" if status == 408 or status >= 500 or status < 300 else "rejected"


def _is_spent(text: str, wait: float | None) -> bool:
    lasting = _PERHAPS_SPENT.search(text) if wait is None else wait > MAX_WAIT_S
    return bool(lasting or _SPENT.search(text))


def _error_message(text: str) -> str:
    error: Any = parse_json(text)
    error = error[0] if isinstance(error, list) and error else error  # as Gemini wraps it
    for key in ("error", "detail", "message"):
        if isinstance(error, dict) and key in error:
            error = error[key]
    return error if isinstance(error, str) else text


def _wait_asked(received: Received) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(received.headers.get("Retry-After-Ms", "")) / 1000)
    value = received.headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    with suppress(ValueError):
        if stated := _STATED_WAIT.search(received.text):
            parts = re.findall(r"([0-9.]+)([a-z]+)", stated[1])
            return sum(float(number) * _SECONDS[unit] for number, unit in parts)
    return None
