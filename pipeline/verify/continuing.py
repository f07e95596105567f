"""Continuing from a saved audit: which runs need no reading, and what the others must extend."""

from collections.abc import Container
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from sakshi.pipeline.stages.ledger.index import LedgerEntry, LedgerIndex
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.record import EMPTY_CHAIN, link
from sakshi.pipeline.store.saved_audit import Prefix, RunRead, SavedAudit
from sakshi.pipeline.store.seal import Signed, tree_of, unverified_statement
from sakshi.pipeline.verify.facts import Standing, State
from sakshi.pipeline.verify.log import Intact, Source
from sakshi.pipeline.verify.run_audit import AuditedRun
from sakshi.pipeline.verify.verdict import Verdict, VerificationPolicy

_SETTLED: tuple[State, ...] = ("sound", "interrupted")


def runs_read(
    earlier: SavedAudit | None, ledger: Intact, index: LedgerIndex
) -> dict[bytes, RunRead]:
    """What the saved audit says counts only if this ledger extends the one that it saw."""
    if earlier is None:
        return {}
    seen = earlier.ledger
    extends = (seen.run, seen.root) == (ledger.lifecycle.id, index.roots[seen.size])
    return {read.prefix.run: read for read in earlier.runs} if extends else {}


def unread(
    read: RunRead | None,
    since: Prefix,
    ledger_entry: LedgerEntry | None,
    head: tuple[Signed, int] | None,
    verify_policy: VerificationPolicy,
) -> AuditedRun | None:
    """None if the run must be read: it, its ledger entry or what is asked of it has changed."""
    if not (read and ledger_entry and head):
        return None
    (signed, size), prefix, trust = head, read.prefix, verify_policy.trust
    if (
        not read.settled
        or ledger_entry.last_mention >= since.size
        or (verify_policy.asks_who and not all(map(trust.accepts, read.signers)))
        or (verify_policy.challenge and read.kind == "scan")
        or (size, (signed.signer,)) != (prefix.size, read.signers[:1])
        or _stated(signed) != prefix
    ):
        return None
    standing = Standing(
        run=prefix.run.hex(),
        kind=read.kind,
        state="unread",
        outcome=read.outcome,
        events=size,
        events_erased=read.events_erased,
        challenge=read.challenge,
        last_read=read.time,
    )
    return AuditedRun(standing)


def compared(found: AuditedRun, before: Prefix, source: Source) -> AuditedRun:
    """The ledger does not fix a run that is still open, but the saved audit does."""
    standing, now = found.standing, _prefix_of(found.verdict)
    if now is None or now == before:
        return found
    state: State
    if now.size < before.size:
        state = "rolled_back"
        reason = f"It has {now.size:,} events, but the earlier audit read {before.size:,}."
    elif _root_at(source, before.size) != before.root:
        state = "altered"
        reason = f"Its first {before.size:,} events are not those that the earlier audit read."
    else:
        return found
    standing = replace(standing, state=state, reasons=(reason, *standing.reasons))
    return found._replace(standing=standing)


def saved_audit(
    verdict: Verdict, runs: list[AuditedRun], earlier: SavedAudit | None, time: int
) -> SavedAudit | None:
    """After a failure, later audits trust nothing new, and read again what was found at fault."""
    if verdict.exit_code == 1 or not (verdict.run and verdict.root and verdict.events):
        standings = (run.standing for run in runs)
        faulty = {bytes.fromhex(s.run) for s in standings if s.state not in (*_SETTLED, "unread")}
        return earlier and _unsettled(earlier, faulty)
    kept = {read.prefix.run: read for read in earlier.runs} if earlier else {}
    for standing, own, _ in runs:
        run = bytes.fromhex(standing.run)
        if own and (prefix := _prefix_of(own)):
            signers = tuple(map(bytes.fromhex, (own.signer or "", *own.earlier_signers)))
            said = standing.kind, standing.outcome, standing.events_erased, standing.challenge
            kept[run] = RunRead(prefix, time, standing.state in _SETTLED, signers, *said)
        elif run in kept and standing.state != "unread":
            kept[run] = replace(kept[run], settled=False)
    ledger = Prefix(bytes.fromhex(verdict.run), verdict.events, bytes.fromhex(verdict.root))
    return SavedAudit(ledger, tuple(kept.values()))


def _unsettled(saved: SavedAudit, runs: Container[bytes]) -> SavedAudit:
    marked = (replace(r, settled=False) if r.prefix.run in runs else r for r in saved.runs)
    return replace(saved, runs=tuple(marked))


def _prefix_of(verdict: Verdict | None) -> Prefix | None:
    """None unless the run was read, and is intact."""
    if verdict is None or not (verdict.run and verdict.events and verdict.root):
        return None
    return Prefix(bytes.fromhex(verdict.run), verdict.events, bytes.fromhex(verdict.root))


def _stated(signed: Signed) -> Prefix | None:
    with suppress(Violation):
        statement = unverified_statement(signed)
        return Prefix(statement.run, *tree_of(statement))
    return None


def _root_at(source: Source, size: int) -> bytes | None:
    chain = EMPTY_CHAIN
    with suppress(Violation):
        for entry in islice(source()[1], size):
            chain, _ = link(chain, entry)
    return chain.root if chain.size == size else None
