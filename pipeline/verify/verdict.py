"""What a verifier asks, and the verdict: separate answers, each true, false or None for unknown."""

from functools import reduce
from operator import or_
from typing import Literal

import msgspec

from sakshi.pipeline.replay import Problem
from sakshi.pipeline.store.challenge import Challenge
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.endorsement import Endorsements
from sakshi.pipeline.store.seal import Signed
from sakshi.pipeline.verify.endorsements import (
    CheckedEndorsements,
    StampReader,
    Work,
    check_endorsements,
)
from sakshi.pipeline.verify.facts import (
    AuditFacts,
    Countersigned,
    ScanFacts,
    SessionFacts,
)
from sakshi.pipeline.verify.trust import Trust

Requirement = Literal["derived", "contained", "passed"]
# Something that was asked: whether it held, and what to say if it did not.
CheckAnswer = tuple[bool | None, str]


class VerificationPolicy(Value):
    """What the verifier asks. With `pinned`, a signer outside `trust` is wrong, not unknown."""

    trust: Trust
    read_stamp: StampReader
    pinned: bool = False
    integrity_only: bool = False
    require: tuple[Requirement, ...] = ()
    program: bytes | None = None
    timestamped: bool = False
    countersigners: tuple[Trust, ...] = ()  # a key of each must have countersigned
    now: int = 0  # by the verifier's clock: an acceptance that has expired by then is no pass
    challenge: Challenge | None = None

    @property
    def asks_who(self) -> bool:
        """Whether the verdict depends on who signed."""
        return self.pinned or not self.integrity_only

    def endorsed(
        self, signed: Signed, endorsements: Endorsements, work: Work = (0, 0)
    ) -> CheckedEndorsements:
        trust = reduce(or_, self.countersigners, self.trust)
        return check_endorsements(signed, endorsements, work, self.read_stamp, trust)


class Recomputed(Value):
    """How recomputation went: `problem` is a mismatch, and `obstacle` is why it could not run."""

    replies: int = 0
    problem: Problem | None = None
    obstacle: str | None = None
    unfinished: int = 0


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """What verification established. It is true only if `ok`, which says nothing of `outcome`."""

    ok: bool
    integrity_ok: bool | None
    authority_ok: bool | None = None
    decisions_ok: bool | None = None
    containment_enforced: bool | None = None
    complete: bool | None = None
    recompute_ok: bool | None = None
    program_ok: bool | None = None
    timestamp_ok: bool | None = None
    countersigned_ok: bool | None = None
    challenge_ok: bool | None = None
    challenge_fixed_plan: bool = False  # and not only the seed
    exit_code: int
    reasons: tuple[str, ...]  # why it is not ok
    check: int | None = None  # the number of the check that failed, and the event at fault
    event: int | None = None
    run: str | None = None
    kind: str | None = None
    outcome: str | None = None
    events: int | None = None
    root: str | None = None
    signer: str | None = None
    signer_name: str | None = None
    earlier_signers: tuple[str, ...] = ()
    sealed_at: int | None = None  # microseconds since 1970, by the signer's clock
    timestamps: int = 0
    existed_by: int | None = None  # likewise, by a trusted timestamp
    countersignatures: tuple[Countersigned, ...] = ()
    decisions: int = 0
    decisions_derived: int = 0
    scan: ScanFacts | None = None
    session: SessionFacts | None = None
    audit: AuditFacts | None = None
    grants: tuple[str, ...] = ()
    tool_calls: int = 0
    tool_calls_denied: int = 0  # by an enforced policy, so they did not run
    tool_calls_would_deny: int = 0  # ran only because their policy was watching
    tool_calls_approved: int = 0  # that waited for a person, and were then let through
    tool_calls_approved_unsigned: int = 0  # of those, the ones that rest on the signer's word
    tool_calls_unknown: int = 0  # allowed, with no record of how they ended
    interrupted: bool = False
    program: str | None = None
    disclosed_event: int | None = None  # set for a file that proves one event, and nothing more
    format: str = "sakshi"
    hosted_replies: int = 0
    exact_replies: int = 0
    replies_recomputed: int = 0
    replies_unfinished: int = 0

    def __bool__(self) -> bool:
        return self.ok
