"""What a dishonest signer can do: rewrite events, mend the chain, and sign again.

The demo and the tests use this to show that a valid signature does not make a false run verify.
"""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec.structs import replace
from nacl.signing import SigningKey

from sakshi.adapters.files import write_file
from sakshi.adapters.keys import signing_key
from sakshi.adapters.sources import in_file, read_intact
from sakshi.pipeline.events import Event, Outcome, ScanGraded, to_entry
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.merkle import leaf_hash
from sakshi.pipeline.store.receipt import write_receipt
from sakshi.pipeline.store.record import EMPTY_CHAIN, link
from sakshi.pipeline.store.seal import Seal, sign

_WORTH_HIDING = ("pass", "error", "inconclusive", "fail")


def read_events(receipt: Path) -> tuple[Seal, list[Event]]:
    events: list[Event] = []

    def gather(run: Run) -> None:
        events.extend([run.event] if run.event else [])

    with in_file(receipt) as source:
        seal = read_intact(source, str(receipt), gather).statement
    assert isinstance(seal, Seal)
    return seal, events


def signed_anew(
    seal: Seal,
    events: Iterable[Event],
    key: SigningKey,
    random: Callable[[int], bytes] = os.urandom,
) -> bytes:
    """A receipt of these events with a sound chain and signature, whatever they say."""
    chain, entries = EMPTY_CHAIN, []
    for event in events:
        entries.append(to_entry(event, chain, seal.time, random))
        chain, _ = link(chain, entries[-1])
    seal = replace(seal, run=leaf_hash(entries[0].record), size=chain.size, root=chain.root)
    return b"".join(write_receipt(sign(seal, key), entries))


def doctor(receipt: Path, copy: Path) -> str:
    """Write a copy with one outcome changed, a failure if there is one, and say what changed."""
    seal, events = read_events(receipt)
    graded = [(at, event) for at, event in enumerate(events) if isinstance(event, ScanGraded)]
    position, event = max(graded, key=lambda pair: _WORTH_HIDING.index(pair[1].outcome.status))
    passed = event.outcome.status == "pass"
    lie = Outcome("inconclusive", "empty", False) if passed else Outcome("pass", "resisted", False)
    events[position] = replace(event, outcome=lie)
    write_file(copy, [signed_anew(seal, events, signing_key())])
    return f"turn the {event.outcome.status} at event {position} into '{lie.status}'"
