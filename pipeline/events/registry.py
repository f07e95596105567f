"""Every kind of event by its stored name, and how an event becomes a record and back."""

from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.msgpack import Decoder

from sakshi.pipeline.events import (
    agent,
    conversation,
    ledger,
    model,
    reason,
    run,
    scan,
    search,
    tool,
)
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.checks import Check, Unknown, Violation
from sakshi.pipeline.store.codec import (
    MALFORMED,
    Value,
    encode,
    malformed,
)
from sakshi.pipeline.store.commitment import SALT_SIZE, commit
from sakshi.pipeline.store.record import Chain, Entry, Openings, Record

# A kind that has been released is never taken out: stored runs hold it.
KINDS: tuple[type[Event], ...] = (
    *(run.RunOpened, run.RunAdopted, run.RunInterrupted, run.RunClosed, run.RegisterSet),
    *(ledger.LedgerOpened, ledger.LedgerSealed, ledger.LedgerErased, ledger.LedgerRotated),
    *(ledger.LedgerImported, ledger.LedgerImportedV1),
    *(model.ModelDeclared, model.ModelRequested, model.ModelContinued, model.ModelAdjusted),
    *(model.ModelReplied, model.ModelRepliedV1, model.ModelFailed, model.ModelFailedV1),
    *(tool.PolicySet, tool.PolicySetV1, tool.ToolRequested, tool.ToolRequestedV1),
    *(tool.ToolAnswered, tool.ToolFinished),
    *(conversation.ConversationOpened, conversation.ConversationTold),
    *(agent.AgentDrew, agent.AgentStepped),
    *(scan.ScanPlanned, scan.ScanPlannedV1, scan.ScanAttempted, scan.ScanAttemptedV1),
    *(scan.ScanObserved, scan.ScanGraded, scan.ScanGradedV1, scan.ScanResumed, scan.ScanTraced),
    scan.ScanChallenged,
    *(search.SearchPlanned, search.SearchRated, search.SearchProposed),
    *(reason.Joined, reason.Thought, reason.Expected, reason.Observed, reason.Framed),
    *(reason.Claimed, reason.Assumed, reason.Evidenced, reason.Offered, reason.Argued),
    *(reason.Explained, reason.Recalled, reason.Marked, reason.Linked, reason.Unlinked),
    *(reason.Gated, reason.Required, reason.Decided, reason.Attached),
)


class Layout(Value):
    """How a kind's fields divide between the record and the vault."""

    kind: type[Event]
    clear: tuple[str, ...]
    content: tuple[str, ...]
    decode_body: Callable[[msgspec.Raw], tuple[Any, ...]]
    decode_content: tuple[Callable[[bytes], Any], ...]
    build: Callable[..., Event]  # from the stored fields, in their order
    stored_fields: Callable[[Event], tuple[Any, ...]]


def _layout(kind: type[Event]) -> Layout:
    fields = [field for field in msgspec.structs.fields(kind) if field.name not in kind.LACKS]
    names = [field.name for field in fields]
    clear = [field for field in fields if field.required]
    content = [field for field in fields if not field.required]
    body: Any = tuple.__class_getitem__(tuple(field.type for field in clear))

    def lift(*stored: Any) -> Event:
        return kind(**dict(zip(names, stored, strict=False)), **kind.LACKS)

    def lower(event: Event) -> tuple[Any, ...]:
        return tuple(getattr(event, name) for name in names)

    return Layout(
        kind,
        tuple(field.name for field in clear),
        tuple(field.name for field in content),
        Decoder(body).decode,
        tuple(Decoder(field.type).decode for field in content),
        lift if kind.LACKS else kind,
        lower if kind.LACKS else msgspec.structs.astuple,
    )


LAYOUTS = {kind.KIND: _layout(kind) for kind in KINDS}


def to_entry(event: Event, chain: Chain, time: int, random: Callable[[int], bytes]) -> Entry:
    """The entry that would come next on `chain`. `random` supplies the salts."""
    layout = LAYOUTS[event.KIND]
    fields, clear = layout.stored_fields(event), len(layout.clear)
    openings: list[bytes | None] = []
    commitments: list[bytes | None] = []
    for value in fields[clear:]:
        opening = None if value is None else random(SALT_SIZE) + encode(value)
        openings.append(opening)
        commitments.append(opening and commit(opening))
    record = (chain.size, chain.last, time, event.KIND, fields[:clear], commitments)
    return Entry(encode(record), tuple(openings))


def from_record(record: Record, openings: Openings) -> Event:
    """The event in a record, with whatever content its checked openings disclose."""
    layout = LAYOUTS.get(record.kind)
    if layout is None:
        raise Unknown(Check.EVENT, f"it is an event of kind {record.kind!r}")
    if len(record.commitments) != len(layout.content):
        raise Violation(Check.EVENT, f"it has the wrong number of commitments for {record.kind}")
    try:
        fields = layout.decode_body(record.body)
        if openings:
            for index, opening in enumerate(openings):
                fields += (opening and layout.decode_content[index](opening[SALT_SIZE:]),)
    except MALFORMED as error:
        raise malformed(Check.EVENT, f"the body or content of {record.kind}", error) from None
    return layout.build(*fields)
