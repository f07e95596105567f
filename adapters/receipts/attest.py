"""Writing a run as a receipt, with an in-toto attestation of its verdict."""

import os
import re
from collections.abc import Sequence
from hashlib import file_digest
from pathlib import Path

from msgspec.structs import replace

from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.sources import in_stream, open_evidence, read_intact
from sakshi.adapters.log.transfer import CHANGED
from sakshi.adapters.receipts.export import check_replaceable, export
from sakshi.adapters.receipts.verification_policy import verification_policy_of
from sakshi.adapters.system.files import write_file
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.formats.in_toto import Subject, envelope, statement
from sakshi.pipeline.store.codec import opaque, readable
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.receipt import ContentFilter
from sakshi.pipeline.verify.attestation import predicate, predicate_type
from sakshi.pipeline.verify.log import Intact
from sakshi.pipeline.verify.run import verdict_on

_DIGEST = re.compile(r"(?:(.+)@)?sha256:([0-9a-fA-F]{64})")


def receipt_beside(path: Path) -> Path:
    if path.is_dir() or path.suffix == ".receipt" or (path.exists() and not path.is_file()):
        raise UsageError(f"--output names the attestation, such as run.intoto.json, not {path}.")
    return path.with_name(f"{path.stem}.receipt")


def attest(
    store: Store, stored: Intact, path: Path, disclose: ContentFilter, subjects: Sequence[str]
) -> str:
    """`stored` is a run that this home may sign. Gives the predicate's type."""
    key, receipt = signing_key(), receipt_beside(path)
    check_replaceable(receipt)
    if {path.resolve(), receipt.resolve()} & {Path(name).resolve() for name in subjects}:
        raise UsageError("The attestation or its receipt would overwrite a --subject.")
    named = list(map(_subject, subjects))
    export(store, stored.run, receipt, disclose, key=key)
    with open_evidence(receipt) as file:
        written = read_intact(in_stream(file), str(receipt))
        file.seek(0)
        own = _text(receipt.name), file_digest(file, "sha256").hexdigest()
    if written.run.chain != stored.run.chain:
        raise EvidenceError(CHANGED)
    # Whoever checks the envelope trusts this one key, and no earlier signer of the run.
    verify_policy = verification_policy_of(bytes(key.verify_key).hex())
    kind = predicate_type(replace(written, run=stored.run), verify_policy)
    payload = statement([own, *named], kind, predicate(verdict_on(written, verify_policy)))
    write_file(path, [envelope(payload, key), b"\n"])
    return kind


def _subject(given: str) -> Subject:
    if not os.path.lexists(given):
        if found := _DIGEST.fullmatch(given):
            return _text(found[1] or given), found[2].lower()
        raise UsageError(f"--subject takes a file or [NAME@]sha256:HEX, and {given!r} is neither.")
    with open_evidence(path := Path(given)) as file:
        return _text(path.name), file_digest(file, "sha256").hexdigest()


def _text(name: str) -> str:
    return readable(opaque(name))
