"""Getting each run ready for a bundle: verified, sealed, and with its report made.

A report waits in a spool file until the bundle is written. The receipt is read again then, and that
reading fails unless it gives the bytes that were folded.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

from blake3 import blake3
from msgspec.structs import replace
from nacl.signing import SigningKey

from sakshi.adapters.keys.keyring import own_keys
from sakshi.adapters.log.imported_endorsements import load_endorsements
from sakshi.adapters.log.recorder import seal
from sakshi.adapters.log.sources import (
    acceptable_verdict,
    check_own,
    in_store,
    in_stream,
    open_evidence,
    read_intact,
)
from sakshi.adapters.log.transfer import CHANGED, guarded_against_change
from sakshi.adapters.receipts.bundle_verify import digest_of
from sakshi.adapters.receipts.verification_policy import verification_policy_of
from sakshi.adapters.reports.run import read_for_report, report_of
from sakshi.adapters.system.files import chunks_of
from sakshi.pipeline.errors import EvidenceError
from sakshi.pipeline.stages.ledger.index import LedgerEntry
from sakshi.pipeline.store.names import title_of
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.receipt import ContentFilter, write_receipt
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import Signed
from sakshi.pipeline.verify.log import Intact, Source
from sakshi.pipeline.verify.trust import Trust
from sakshi.pipeline.verify.verdict import VerificationPolicy
from sakshi.pipeline.views.reports.bundle_index import ListedRun, listed_run
from sakshi.pipeline.views.reports.collector import ReportCollector


class SealedRun(NamedTuple):
    """A stored run that was folded as it will be disclosed, and the seal that it goes under."""

    source: Source
    intact: Intact
    collected: ReportCollector
    seal: Signed


class PreparedRun(NamedTuple):
    id: bytes
    size: int
    listed: ListedRun
    receipt: Callable[[], Iterator[bytes]]
    report: Callable[[], bytes]


class RunPreparer:
    def __init__(
        self, store: Store, key: SigningKey, disclose: ContentFilter | None, spool: IO[bytes]
    ) -> None:
        """With no `disclose`, stored runs keep all of their content."""
        self._store, self._key, self._disclose, self._spool = store, key, disclose, spool
        self._verify_policy = _for_reports()

    def from_file(self, name: str) -> PreparedRun:
        """A receipt goes in as it is, with what it discloses and with its endorsements."""
        with open_evidence(path := Path(name)) as file, TemporaryFile() as copy:
            copy.writelines(chunks_of(file))  # so that the digest is of the bytes that are folded
            intact, collected = read_for_report(in_stream(copy), str(path), None)
            copy.seek(0)
            digest = digest_of(copy)
        return self._prepared(intact, collected, name, lambda: _unchanged(path, digest))

    def seal(self, run: bytes, ledger_entry: LedgerEntry) -> SealedRun:
        """Raises, and signs nothing, if the run is missing or damaged."""
        name = title_of(run)
        if not self._store.runs(run.hex()):
            raise EvidenceError(f"{name} is missing from the store.")
        stored = in_store(self._store, run)
        if self._disclose:  # only its content can show that a decision is false
            read_intact(stored, name)
        source = guarded_against_change(
            _filtered(stored, self._disclose) if self._disclose else stored
        )
        intact, collected = read_for_report(source, name, None, in_receipt=True)
        return SealedRun(source, intact, collected, self._seal_for(intact, ledger_entry))

    def from_store(self, sealed: SealedRun) -> PreparedRun:
        source, folded, collected, signed = sealed
        name = title_of(folded.lifecycle.id)
        endorsements = load_endorsements(self._store, signed)
        # A seal from the ledger may be of other events, so it is checked against the folded state.
        intact = read_intact(lambda: (signed, iter(())), name, after=folded.run)
        intact = replace(intact, endorsements=endorsements)
        return self._prepared(
            intact, collected, name, lambda: write_receipt(signed, source()[1], endorsements)
        )

    def _seal_for(self, intact: Intact, ledger_entry: LedgerEntry) -> Signed:
        """A seal that the ledger already has will do, and another key's run can have no other."""
        noted = [each.signed for each in ledger_entry.noted.get(intact.run.chain.size, [])]
        is_own = intact.signed.signer in own_keys()
        signer = bytes(self._key.verify_key) if is_own else intact.signed.signer
        if seals := [s for s in reversed(noted) if s.purpose == "seal" and s.signer == signer]:
            return max(seals, key=lambda each: len(load_endorsements(self._store, each)))
        check_own(intact.signed, intact.lifecycle.id)
        return seal(self._store, self._key, intact.run)

    def _prepared(
        self,
        intact: Intact,
        collected: ReportCollector,
        name: str,
        receipt: Callable[[], Iterator[bytes]],
    ) -> PreparedRun:
        verdict = acceptable_verdict(intact, name, self._verify_policy)
        start = self._spool.seek(0, os.SEEK_END)
        length = self._spool.write(report_of(intact, collected, verdict, "html").encode())

        def report() -> bytes:
            self._spool.seek(start)
            return self._spool.read(length)

        listed = listed_run(intact, verdict)
        return PreparedRun(intact.lifecycle.id, intact.run.chain.size, listed, receipt, report)


def _for_reports() -> VerificationPolicy:
    """A revoked signer is shown as unknown: the auditor's checkpoints may date its runs."""
    verify_policy = verification_policy_of(None)
    trust = verify_policy.trust
    names = {key: name for key, name in trust.names.items() if trust.accepts(key)}
    return replace(verify_policy, trust=Trust(names))


def _filtered(source: Source, disclose: ContentFilter) -> Source:
    def reading() -> tuple[Signed, Iterator[Entry]]:
        signed, entries = source()
        return signed, (Entry(e.record, disclose(at, e)) for at, e in enumerate(entries))

    return reading


def _unchanged(path: Path, digest: bytes) -> Iterator[bytes]:
    hasher = blake3()
    with open_evidence(path) as file:
        for chunk in chunks_of(file):
            hasher.update(chunk)
            yield chunk
    if hasher.digest() != digest:
        raise EvidenceError(CHANGED)
