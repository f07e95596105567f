"""Keeping an honest signer from spoiling a challenge, which may be answered only once."""

from sakshi.adapters.receipts.challenges import unfit_for_challenge
from sakshi.adapters.scan.plan import Plan
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.registry import from_record
from sakshi.pipeline.events.run import RunOpened
from sakshi.pipeline.events.scan import ScanChallenged
from sakshi.pipeline.stages.scan.challenge import differences, digests
from sakshi.pipeline.store.checks import Violation
from sakshi.pipeline.store.names import title_of
from sakshi.pipeline.store.protocol import Store
from sakshi.pipeline.store.record import Entry, open_entry

_FIRST_EVENTS = 5  # the opening, the model, any policy, the plan and the challenge


def check_answerable(store: Store, plan: Plan) -> None:
    """Call it before the run opens."""
    if plan.challenge is None:
        return
    if flaw := unfit_for_challenge(plan.about):
        raise UsageError(f"This scan cannot answer a challenge. {flaw}")
    if terms := plan.challenge.terms:
        policy = plan.policy.event if plan.policy else None
        found = digests(plan.declared, plan.planned, policy, plan.search)
        for part in differences(terms, found, len(plan.planned.secrets or ())):
            raise UsageError(
                f"This scan cannot answer the challenge: {part} differs from the scan that the "
                "challenge was made from. Use the same config and options, or send the auditor "
                "the receipt of a new scan, for a new challenge."
            )
    for run in store.runs():
        events = _first_events(store, run, _FIRST_EVENTS) if _is_scan(store, run) else ()
        if any(isinstance(e, ScanChallenged) and e.challenge == plan.challenge.id for e in events):
            raise UsageError(
                f"{title_of(run)} already answers this challenge, and a second scan would fail the "
                "audit. If it is unfinished, add --resume. Otherwise ask for a new challenge."
            )


def _is_scan(store: Store, run: bytes) -> bool:
    return any(isinstance(e, RunOpened) and e.kind == "scan" for e in _first_events(store, run, 1))


def _first_events(store: Store, run: bytes, count: int) -> list[object]:
    records = (open_entry(Entry(entry.record, ())) for entry in store.entries(run, 0, count))
    try:
        return [from_record(record, ()) for record in records]
    except Violation:  # a damaged run is for the audit to report, and must not stop scans
        return []
