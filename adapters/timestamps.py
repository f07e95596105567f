"""RFC 3161 timestamps: asking an authority for one, and checking one offline.

The libraries take longer to import than most receipts take to verify, so each is loaded on use.
"""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from sakshi.adapters.files import read_bytes
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.endorsement import MAX_SIZE

if TYPE_CHECKING:
    from rfc3161_client import TimeStampRequest, TimeStampResponse

_SHA256 = "2.16.840.1.101.3.4.2.1"
_TIMEOUT_S = 30
_TICK = timedelta(microseconds=1)


def read_roots(path: Path) -> list[bytes]:
    """The certificates in a PEM file, as DER."""
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    try:
        found = x509.load_pem_x509_certificates(read_bytes(path, "certificate file"))
    except (ValueError, x509.InvalidVersion):
        raise UsageError(
            f"{path} holds no certificate in PEM form. `openssl x509 -inform der` converts DER."
        ) from None
    return [certificate.public_bytes(Encoding.DER) for certificate in found]


def read_stamp(roots: Sequence[bytes], stamp: bytes, subject: bytes) -> int | None:
    """The time by which `subject` existed, if an authority under one of the roots says so."""
    from cryptography import x509
    from rfc3161_client import VerificationError, VerifierBuilder

    response, latest = _parsed(stamp, subject)
    if not roots:
        return None
    verifier = VerifierBuilder(roots=list(map(x509.load_der_x509_certificate, roots))).build()
    try:
        verifier.verify_message(response, subject)
    except (VerificationError, ValueError, x509.InvalidVersion, x509.DuplicateExtension):
        return None
    return latest


def query_for(subject: bytes) -> "TimeStampRequest":
    from rfc3161_client import HashAlgorithm, TimestampRequestBuilder

    return TimestampRequestBuilder(subject, HashAlgorithm.SHA256).build()


def accepted(reply: bytes, subject: bytes, nonce: int | None = None) -> bytes:
    """An authority's reply, if it is a timestamp of `subject` that can be checked offline."""
    try:
        response, _ = _parsed(reply, subject)
    except Violation as violation:
        raise UsageError(f"The authority's reply is of no use: {violation.detail}.") from None
    if nonce not in (None, response.tst_info.nonce):
        raise UsageError("The authority's reply answers another request.")
    if not response.signed_data.certificates:
        raise UsageError("The authority's reply lacks the certificate that it was asked for.")
    return reply


def fetch(authority: str, subject: bytes) -> bytes:
    """The authority sees only a hash."""
    import asyncio

    query = query_for(subject)
    return accepted(asyncio.run(_posted(authority, query.as_bytes())), subject, query.nonce)


async def _posted(url: str, query: bytes) -> bytes:
    import aiohttp

    headers = {"Content-Type": "application/timestamp-query"}
    timeout, body = aiohttp.ClientTimeout(_TIMEOUT_S), b""
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout, trust_env=True) as session,
            session.post(url, data=query, headers=headers, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise UsageError(f"The timestamp authority answered with HTTP {response.status}.")
            while len(body) <= MAX_SIZE and (chunk := await response.content.read(MAX_SIZE)):
                body += chunk
    # These errors may quote the URL, and so a password in it.
    except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
        raise UsageError("A timestamp authority is an http or https URL.") from None
    except (aiohttp.ClientError, TimeoutError) as error:
        cause = error if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
        raise UsageError(f"The timestamp authority did not answer: {cause}.") from None
    return body


def _parsed(stamp: bytes, subject: bytes) -> tuple["TimeStampResponse", int]:
    """The response, and the latest time that it can mean."""
    from rfc3161_client import decode_timestamp_response

    if len(stamp) > MAX_SIZE:
        raise Violation(Check.TIMESTAMP, f"it is over {MAX_SIZE >> 10} KiB")
    try:
        response = decode_timestamp_response(stamp)
        if response.status:
            said = "; ".join(response.status_string)[:200] or f"status {response.status}"
            raise Violation(Check.TIMESTAMP, f"the authority refused ({said})")
        info = response.tst_info
        imprint = info.message_imprint.hash_algorithm.dotted_string, info.message_imprint.message
        latest = info.gen_time + timedelta(seconds=1)  # its fraction may have been cut off
        if slack := info.accuracy:
            latest += timedelta(0, slack.seconds or 0, slack.micros or 0, slack.millis or 0)
        microseconds = (latest - datetime(1970, 1, 1, tzinfo=UTC)) // _TICK
    except (ValueError, OverflowError):
        raise Violation(Check.TIMESTAMP, "it is not an RFC 3161 timestamp") from None
    if imprint != (_SHA256, hashlib.sha256(subject).digest()):
        raise Violation(Check.TIMESTAMP, "it is a timestamp of something else")
    return response, microseconds
