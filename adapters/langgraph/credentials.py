"""Keeping a model's credentials out of the log."""

from collections.abc import Mapping
from typing import Any

from sakshi.adapters.agent.values import error_to_json
from sakshi.adapters.credentials import (
    Masker,
    environment_masker,
    is_credential_name,
    settings_secrets,
)
from sakshi.pipeline.errors import RecordedError


def without_credentials(value: Any) -> Any:
    if isinstance(value, Mapping):
        kept = (name for name in value if not is_credential_name(str(name)))
        return {name: without_credentials(value[name]) for name in sorted(kept, key=str)}
    if isinstance(value, str) and "://" in value and " " not in value:
        return Masker(settings_secrets(value))(value)  # a URL may hold a login or a token
    return list(map(without_credentials, value)) if isinstance(value, list) else value


def safe_to_record(error: Exception, *settings: Mapping[str, Any]) -> Exception:
    """The error itself, unless it quotes a credential, as a provider's refusal of one may."""
    mask, written = environment_masker().including(settings_secrets(settings)), error_to_json(error)
    if mask.data(written) == written:
        return error
    return RecordedError(mask(f"{type(error).__name__}: {error}"))
