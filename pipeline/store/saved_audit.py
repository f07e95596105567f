"""A saved audit: an auditor's signed note to itself of what it read, for the next to continue."""

from collections.abc import Callable, Container

from nacl.signing import SigningKey

from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Count, Digest, Label, Time, Value, decoder, encode
from sakshi.pipeline.store.seal import is_signed, signature_of

FAMILY = b"sakshi-audit-"
MAGIC = FAMILY + b"1\n"
_PURPOSE = "audit"
_KEY_SIZE, _SIGNATURE_SIZE = 32, 64


class Prefix(Value):
    """The first `size` records of a run or of the ledger."""

    run: Digest
    size: Count
    root: Digest


class RunRead(Value):
    prefix: Prefix
    time: Time  # of the audit that last read it, by the auditor's clock
    settled: bool  # it was sound or interrupted
    signers: tuple[Digest, ...]  # the last one first
    kind: Label | None
    outcome: Label | None
    events_erased: Count
    challenge: Label | None


class SavedAudit(Value):
    ledger: Prefix
    runs: tuple[RunRead, ...]


_decode: Callable[[bytes], SavedAudit] = decoder(SavedAudit, Check.CHECKPOINT, "it")


def write_saved_audit(saved: SavedAudit, key: SigningKey) -> bytes:
    statement = encode(saved)
    return MAGIC + bytes(key.verify_key) + signature_of(_PURPOSE, statement, key) + statement


def open_saved_audit(data: bytes, auditors: Container[bytes]) -> SavedAudit:
    """Trusting a key to sign runs is not trusting it to say which runs need no reading."""
    if not data.startswith(FAMILY):
        raise Violation(Check.CHECKPOINT, "`sakshi audit --save` did not write it")
    if not data.startswith(MAGIC):
        raise Violation(Check.CHECKPOINT, "it is damaged, or needs a newer sakshi")
    key_end = len(MAGIC) + _KEY_SIZE
    signature_end = key_end + _SIGNATURE_SIZE
    signer, signature = data[len(MAGIC) : key_end], data[key_end:signature_end]
    statement = data[signature_end:]
    if not (statement and is_signed(_PURPOSE, statement, signer, signature)):
        raise Violation(Check.CHECKPOINT, "it was changed or cut short after it was signed")
    if signer not in auditors:
        raise Violation(
            Check.CHECKPOINT, f"it was signed by {signer.hex()}, which is revoked or not your key"
        )
    return _decode(statement)
