"""What others add to a seal, outside its signature: timestamps and countersignatures."""

from collections.abc import Callable
from typing import Annotated

import msgspec
from blake3 import blake3
from nacl.signing import SigningKey

from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Count, Digest, Label, Time, Value, decoder, encode
from sakshi.pipeline.store.seal import Signature, Signed, is_signed, signature_of

TIMESTAMP = "rfc3161"
COUNTERSIGNATURE = "countersignature"
MAX_ENDORSEMENTS = 64
MAX_SIZE = 64 << 10

Endorsement = tuple[Label, Annotated[bytes, msgspec.Meta(max_length=MAX_SIZE)]]
Endorsements = Annotated[tuple[Endorsement, ...], msgspec.Meta(max_length=MAX_ENDORSEMENTS)]


class Recomputation(Value):
    """What a second party found: all these decisions and exact replies came out as recorded."""

    seal: Digest
    decisions: Count
    replies: Count
    time: Time


class Countersignature(Value):
    statement: bytes
    signer: Digest
    signature: Signature


_decode: Callable[[bytes], Countersignature] = decoder(
    Countersignature, Check.COUNTERSIGNATURE, "a countersignature"
)
_decode_statement: Callable[[bytes], Recomputation] = decoder(
    Recomputation, Check.COUNTERSIGNATURE, "a countersignature"
)


def subject(signed: Signed) -> bytes:
    """What is endorsed. It holds the signature, so a timestamp dates the signing too."""
    return signed.signer + signed.signature + signed.statement


def countersign(signed: Signed, decisions: int, replies: int, time: int, key: SigningKey) -> bytes:
    statement = encode(Recomputation(blake3(subject(signed)).digest(), decisions, replies, time))
    signature = signature_of(COUNTERSIGNATURE, statement, key)
    return encode(Countersignature(statement, bytes(key.verify_key), signature))


def open_countersignature(data: bytes, signed: Signed) -> tuple[bytes, Recomputation]:
    """Who countersigned this seal, and what they found."""
    given = _decode(data)
    if not is_signed(COUNTERSIGNATURE, given.statement, given.signer, given.signature):
        raise Violation(Check.COUNTERSIGNATURE, "one was changed after it was made")
    found = _decode_statement(given.statement)
    if found.seal != blake3(subject(signed)).digest():
        raise Violation(Check.COUNTERSIGNATURE, "one was made for another seal")
    if given.signer == signed.signer:
        raise Violation(Check.COUNTERSIGNATURE, "one was made by the seal's own signer")
    return given.signer, found
