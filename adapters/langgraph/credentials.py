"""Keeping a model's credentials out of the log."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import SecretStr

from sakshi.adapters.agent.values import error_to_json
from sakshi.adapters.targets.credentials import Masker
from sakshi.pipeline.errors import RecordedError

_CREDENTIAL = re.compile(r"(?i)(key|token)(_id)?$|secret|auth|passw|credential|header|cookie")


def without_credentials(value: Any) -> Any:
    if isinstance(value, Mapping):
        kept = (name for name in value if not _CREDENTIAL.search(str(name)))
        return {name: without_credentials(value[name]) for name in sorted(kept, key=str)}
    return list(map(without_credentials, value)) if isinstance(value, list) else value


def safe_to_record(error: Exception, *settings: Mapping[str, Any]) -> Exception:
    """The error itself, unless it quotes a credential, as a provider's refusal of one may."""
    mask = Masker(secret for each in settings for secret in _credentials(each, False))
    written = error_to_json(error).decode()
    if mask(written) == written:
        return error
    return RecordedError(mask(f"{type(error).__name__}: {error}"))


def _credentials(value: Any, named_so: bool) -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _credentials(item, named_so or bool(_CREDENTIAL.search(str(name))))
    elif named_so and isinstance(value, str):
        yield value.removeprefix("Bearer ")
