"""Signing keys, and the public keys that a verifier trusts."""

import os
import re
from contextlib import suppress
from pathlib import Path

from nacl.signing import SigningKey

from sakshi.adapters.files import read_text
from sakshi.adapters.home import home_folder
from sakshi.pipeline.errors import StoreError, UsageError

KEY_VARIABLE = "SAKSHI_SIGNING_KEY"
_KEY_FILE = "signing.key"
# The prefix keeps a private key from being published as a public one, and the reverse.
_PRIVATE_PREFIX = "sakshi-secret-"
_HEX_KEY = re.compile(r"[0-9a-fA-F]{64}")


def signing_key() -> SigningKey:
    """The key in SAKSHI_SIGNING_KEY, or else the home's, which is made on first use."""
    return _variable_key() or _home_key() or _make_home_key()


def own_keys() -> frozenset[bytes]:
    """The public keys that this home signs with, and so trusts."""
    return frozenset(bytes(key.verify_key) for key in (_variable_key(), _home_key()) if key)


def private_text(key: SigningKey) -> str:
    return _PRIVATE_PREFIX + bytes(key).hex()


def trusted_keys(given: str) -> list[bytes]:
    """A public key in hex, or a file of them, one a line, where `#` starts a comment."""
    if _HEX_KEY.fullmatch(given.strip()):
        return [bytes.fromhex(given)]
    if given.strip().startswith(_PRIVATE_PREFIX):
        raise UsageError("That is a private key. Trust the public one, from `sakshi key show`.")
    if not os.path.lexists(given):
        raise UsageError(
            "A key to trust is 64 hex digits, as `sakshi key show` prints, or a file of them. "
            f"{given[:80]!r} is neither."
        )
    keys = []
    for number, line in enumerate(read_text(Path(given), "trust file").split("\n"), start=1):
        if entry := line.partition("#")[0].strip():
            if not _HEX_KEY.fullmatch(entry):
                raise UsageError(f"{given}, line {number}: a public key is 64 hex digits.")
            keys.append(bytes.fromhex(entry))
    if not keys:
        raise UsageError(f"The trust file {given} holds no key.")
    return keys


def _parse_private(text: str, origin: str) -> SigningKey:
    text = text.strip()
    seed = text.removeprefix(_PRIVATE_PREFIX)
    if seed == text or not _HEX_KEY.fullmatch(seed):
        raise UsageError(
            f"{origin} does not hold a signing key. One starts with {_PRIVATE_PREFIX}, "
            "and `sakshi key new` makes it."
        )
    return SigningKey(bytes.fromhex(seed))


def _variable_key() -> SigningKey | None:
    text = os.environ.get(KEY_VARIABLE)
    return _parse_private(text, KEY_VARIABLE) if text else None


def _home_key() -> SigningKey | None:
    path = home_folder() / _KEY_FILE
    return _parse_private(read_text(path, "key"), str(path)) if os.path.lexists(path) else None


def _make_home_key() -> SigningKey:
    home = home_folder()
    draft = home / f".{os.urandom(6).hex()}.tmp"
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(draft, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(private_text(SigningKey.generate()) + "\n")
            file.flush()
            os.fsync(file.fileno())
        # A link never replaces a file, so of two first uses at once, both get the winner's key.
        with suppress(FileExistsError):
            os.link(draft, home / _KEY_FILE)
        draft.unlink()
    except OSError as error:
        raise StoreError(
            f"Cannot make a signing key in {home}: {error.strerror}. "
            "Set SAKSHI_HOME to a folder that you can write to."
        ) from None
    return signing_key()
