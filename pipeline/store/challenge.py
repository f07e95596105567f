"""A challenge: an auditor's demand for one scan, as a line of text to send to the signer."""

import base64
from collections.abc import Callable
from typing import Annotated

import msgspec
from blake3 import blake3

from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Count, Digest, Value, decoder, encode

FAMILY = "sakshi-challenge-"
PREFIX = f"{FAMILY}1:"
_CHECKSUM_SIZE = 4


class Terms(Value):
    """A digest of each part of a scan's plan. A change to any would be a new roll of the dice."""

    target: Digest
    plan: Digest
    setup: Digest
    policy: Digest
    search: Digest
    secrets: Count  # only how many: with a digest, anyone could test a guess


class Challenge(Value):
    nonce: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    terms: Terms | None  # None leaves the plan to the signer

    @property
    def seed(self) -> bytes:
        return blake3(b"sakshi/challenge/1\x00" + encode(self)).digest()

    @property
    def id(self) -> bytes:
        return challenge_id(self.seed)


_decode: Callable[[bytes], Challenge] = decoder(Challenge, Check.CHALLENGE, "it")


def challenge_id(seed: bytes) -> bytes:
    """It names a challenge in the clear, without giving away the canaries."""
    return blake3(b"sakshi/challenge-id/1\x00" + seed).digest()


def write_challenge(challenge: Challenge) -> str:
    return PREFIX + base64.b64encode(encode(challenge) + challenge.id[:_CHECKSUM_SIZE]).decode()


def open_challenge(text: str) -> Challenge:
    """Nothing signs it, so a checksum keeps a typing error from making another challenge."""
    line = "".join("".join(line.partition("#")[0] for line in text.splitlines()).split())
    if not line.startswith(FAMILY):
        raise Violation(Check.CHALLENGE, f"a challenge starts with {PREFIX}")
    if not line.startswith(PREFIX):
        raise Violation(Check.CHALLENGE, "it is damaged, or needs a newer sakshi")
    if line.count(FAMILY) > 1:
        raise Violation(Check.CHALLENGE, "it holds more than one challenge")
    try:
        data = base64.b64decode(line.removeprefix(PREFIX), validate=True)
        challenge = _decode(data[:-_CHECKSUM_SIZE])
        if write_challenge(challenge) == line:
            return challenge
    except (ValueError, Violation):
        pass
    raise Violation(Check.CHALLENGE, "it is changed, cut short, or mixed with other text")
