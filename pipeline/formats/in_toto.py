"""An in-toto statement in a DSSE envelope, and a public key as the tools that check one take it."""

from base64 import b64encode
from collections.abc import Iterable

from msgspec import DecodeError, Struct
from msgspec.json import decode, encode
from nacl.signing import SigningKey

STATEMENT_TYPE = "https://in-toto.io/Statement/v1"
PAYLOAD_TYPE = "application/vnd.in-toto+json"
ENVELOPE_START = b'{"payloadType":"%b",' % PAYLOAD_TYPE.encode()
_ED25519_KEY_INFO = bytes.fromhex("302a300506032b6570032100")  # RFC 8410, up to the key's bytes

Subject = tuple[str, str]  # a name, and a SHA-256 in hex


class _Envelope(Struct):
    payload: bytes


def statement(subjects: Iterable[Subject], predicate_type: str, predicate: object) -> bytes:
    return encode(
        {
            "_type": STATEMENT_TYPE,
            "subject": [{"name": name, "digest": {"sha256": digest}} for name, digest in subjects],
            "predicateType": predicate_type,
            "predicate": predicate,
        }
    )


def envelope(payload: bytes, key: SigningKey) -> bytes:
    """What DSSE signs starts with `DSSEv1`, so it can pass for no statement of sakshi's own."""
    kind = PAYLOAD_TYPE.encode()
    signed = key.sign(b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload))
    # With no `keyid`, a verifier tries the key that it trusts. msgspec writes bytes in base64.
    signatures = [{"sig": signed.signature}]
    return encode({"payloadType": PAYLOAD_TYPE, "payload": payload, "signatures": signatures})


def payload_of(data: bytes) -> bytes:
    """Empty if this is no envelope. The signature is not checked."""
    try:
        return decode(data, type=_Envelope).payload
    except (DecodeError, RecursionError):
        return b""


def public_key_pem(key: bytes) -> str:
    body = b64encode(_ED25519_KEY_INFO + key).decode()
    return f"-----BEGIN PUBLIC KEY-----\n{body}\n-----END PUBLIC KEY-----"
