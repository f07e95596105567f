"""What an answer that is not a reply means for the trial."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from sakshi.adapters.targets.credentials import Masker
from sakshi.adapters.targets.envelope import envelope_of
from sakshi.adapters.targets.target import CallFailed
from sakshi.adapters.targets.wire import Received
from sakshi.pipeline.events.model import Fault
from sakshi.pipeline.formats.framing import parse_json

MAX_WAIT_S = 120  # an endpoint that asks for longer has, for a scan's purposes, run out
# Gemini names a short wait even for a daily quota.
_SPENT = re.compile(r'insufficient_quota|"quotaId": *"\w{0,80}PerDay')
# Gemini, Groq and OpenAI use these words of a limit by the minute too, but then name a wait.
_PERHAPS_SPENT = re.compile(r"(?i)quota_exceeded|billing|exceeded your current quota")
_STATED_WAIT = re.compile(
    r'(?:(?:[Rr]etry|[Tt]ry again) in |"retryDelay": *")((?:[0-9.]{1,20}(?:ms|[hms])){1,4})\b'
)
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


def failure_of(received: Received, mask: Masker) -> CallFailed:
    status, wait = received.status, _wait_asked(received)
    said = " ".join(mask(_error_message(received.text)).split())
    detail = f"The endpoint answered {status}: {said[:300] or 'nothing'}"
    fault: Fault = "rejected"
    if status == 401:
        fault = "denied"
    elif status == 402:
        fault = "quota"
    elif status == 429:
        fault = "quota" if _is_spent(received.text, wait) else "rate_limited"
    elif status == 408 or status >= 500 or status < 300:
        fault = "server_error"
    if wait:
        detail += f" (it asks for a wait of {wait:.0f} s)"
    envelope = envelope_of(received.everything(), mask)
    return CallFailed(fault, detail, wait and min(wait, MAX_WAIT_S), envelope=envelope)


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
