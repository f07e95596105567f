"""An event's fields as plain JSON values."""

from typing import Any

import msgspec

from sakshi.pipeline.store.codec import readable
from sakshi.pipeline.strict_json import plain_json

# Every other `bytes` field is foreign text.
_BINARY = {
    *("nonce", "store", "program", "run", "seed", "digest", "weights", "tokenizer"),
    *("case_digests", "preamble_sha256", "statement", "signer", "signature", "challenge"),
}


def plain(value: Any, name: str = "") -> Any:
    if isinstance(value, msgspec.Struct):
        return {key: plain(part, key) for key, part in msgspec.structs.asdict(value).items()}
    if isinstance(value, tuple):
        return [plain(part, name) for part in value]
    if isinstance(value, bytes):
        return value.hex() if name in _BINARY else readable(value)
    return value


def parsed_arguments(arguments: bytes | None) -> Any:
    """A tool call's arguments, or their text if that is not strict JSON."""
    try:
        return None if arguments is None else plain_json(arguments)
    except ValueError:
        return readable(arguments or b"")
