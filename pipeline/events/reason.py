"""The events of a reasoning session.

Events name each other by position. Whatever a person or a model wrote is content, and so is the
lens, which may have been detected from the text.
"""

from typing import Annotated, Literal

import msgspec

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.codec import Count, Digest, Label, Time, Value
from sakshi.pipeline.store.seal import Signed

Level = Literal["low", "medium", "high"]
Standing = Literal["untested", "supported", "weakened", "contradicted", "superseded", "resolved"]
Relation = Literal["supported_by", "contradicts", "addresses", "related_to"]
Framing = Literal["objective", "constraint"]
Stance = Literal["challenge", "defence"]
Need = Literal["evidence", "unknown", "run"]
Citable = Literal["scan", "agent"]

MAX_TEXTS = 32
Texts = Annotated[tuple[bytes, ...], msgspec.Meta(max_length=MAX_TEXTS)]


class Joined(Event):
    """A connection's first write to the session."""

    KIND = "reason.joined/1"
    client: bytes | None = None


class Attached(Event):
    """The arguments that a client added to a call for its own use. No rule reads them."""

    KIND = "reason.attached/1"
    first: Count
    arguments: bytes | None = None


class Thought(Event):
    """`ways` and `confidence` are decisions: they follow from `asked` and the failure modes."""

    KIND = "reason.thought/1"
    rules: Label
    joined: Count
    number: Count
    total: Count
    more: bool
    revises: Count | None
    supersedes: Count | None
    branches_from: Count | None
    asked: Level | None
    ways: Count
    confidence: Level | None
    text: bytes | None = None
    lens: Label | None = None
    detected: Count | None = None  # how sure the detector was, in percent, if it chose the lens
    conclusion: bytes | None = None
    failure_modes: Texts | None = None
    branch: bytes | None = None
    reason: bytes | None = None


class Expected(Event):
    """Apart from its thought, so that a receipt can disclose one without the other."""

    KIND = "reason.expected/1"
    thought: Count
    text: bytes | None = None
    falsifier: bytes | None = None


class Observed(Event):
    KIND = "reason.observed/1"
    expectation: Count
    held: bool | None
    text: bytes | None = None


class Framed(Event):
    KIND = "reason.framed/1"
    role: Framing
    text: bytes | None = None


class Claimed(Event):
    KIND = "reason.claimed/1"
    confidence: Level
    status: Standing
    load_bearing: bool
    text: bytes | None = None
    type: bytes | None = None


class Assumed(Event):
    KIND = "reason.assumed/1"
    blast_radius: Level
    text: bytes | None = None
    test: bytes | None = None


class Citation(Value):
    """What the writer found when it verified another run. Only the signature is checked again."""

    signed: Signed
    kind: Citable
    started: Time
    outcome: Label
    complete: bool
    derived: bool
    trusted: bool
    contained: bool
    cases: Count
    cases_open: Count
    worst: Level | None
    worst_uncontained: Level | None


class Evidenced(Event):
    KIND = "reason.evidenced/1"
    reliability: Level
    citation: Citation | None
    text: bytes | None = None
    type: bytes | None = None
    source: bytes | None = None
    names: Texts | None = None  # what the cited run calls its target


class Offered(Event):
    KIND = "reason.offered/1"
    text: bytes | None = None
    pros: Texts | None = None
    cons: Texts | None = None


class Argued(Event):
    KIND = "reason.argued/1"
    stance: Stance
    target: Count
    text: bytes | None = None


class Explained(Event):
    KIND = "reason.explained/1"
    claim: Count
    explanations: Texts | None = None


class Recalled(Event):
    """A copy of an item of another session. It is an observation: the fold reads no other run."""

    KIND = "reason.recalled/1"
    run: Digest
    position: Count
    text: bytes | None = None


class Marked(Event):
    KIND = "reason.marked/1"
    item: Count
    status: Standing
    reason: bytes | None = None


class Linked(Event):
    KIND = "reason.linked/1"
    source: Count
    relation: Relation
    target: Count


class Unlinked(Event):
    """`source` no longer rests on `target`."""

    KIND = "reason.unlinked/1"
    source: Count
    target: Count


class Gated(Event):
    KIND = "reason.gated/1"
    text: bytes | None = None


class Demand(Value):
    """What a cited run must show, beyond being complete and signed by a trusted key."""

    kind: Citable
    named: bool
    derived: bool
    fail_on: Level | None
    accepts_contained: bool
    min_cases: Count
    max_age_s: Count | None


class Required(Event):
    """One thing that a gate waits for. For a run, `text` is the name of its target."""

    KIND = "reason.required/1"
    gate: Count
    need: Need
    demand: Demand | None
    text: bytes | None = None


class Decided(Event):
    KIND = "reason.decided/1"
    rules: Label
    gate: Count
    open: bool
