"""The verdict: separate answers to separate questions, each true, false or None for unknown."""

from collections.abc import Collection
from typing import Literal

import msgspec
from returns.result import Failure, Result

from sakshi.pipeline.examine import Intact, Rejected
from sakshi.pipeline.replay import Problem
from sakshi.pipeline.store.checks import Check
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.seal import Seal

Requirement = Literal["derived", "contained", "passed"]
_DECISION_CHECKS = (Check.PLAN, Check.REQUEST, Check.OUTCOME, Check.COVERAGE, Check.SIGNED_VERDICT)


class Demands(Value):
    """What the verifier asks. With `pinned`, a signer outside `trusted` is wrong, not unknown."""

    trusted: Collection[bytes] = ()
    pinned: bool = False
    integrity_only: bool = False
    require: tuple[Requirement, ...] = ()


class Recomputed(Value):
    """How recomputation went: `problem` is a mismatch, and `obstacle` is why it could not run."""

    replies: int = 0
    problem: Problem | None = None
    obstacle: str | None = None


class Verdict(msgspec.Struct, frozen=True, kw_only=True):
    """What verification established. It is true only if `ok`, which says nothing of `outcome`."""

    ok: bool
    integrity_ok: bool | None
    authority_ok: bool | None = None
    decisions_ok: bool | None = None
    containment_enforced: bool | None = None
    complete: bool | None = None
    recompute_ok: bool | None = None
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
    earlier_signers: tuple[str, ...] = ()
    sealed_at: int | None = None  # microseconds since 1970, by the signer's clock
    decisions: int = 0
    decisions_derived: int = 0
    hosted_replies: int = 0
    exact_replies: int = 0
    replies_recomputed: int = 0

    def __bool__(self) -> bool:
        return self.ok


def judge(
    examined: Result[Intact, Rejected], demands: Demands, recomputed: Recomputed | None = None
) -> Verdict:
    if isinstance(examined, Failure):
        return _rejected(examined.failure(), demands)
    return _intact(examined.unwrap(), demands, recomputed)


def signers_of(intact: Intact) -> list[bytes]:
    """Every key whose word the run rests on, the last one first."""
    return list(dict.fromkeys([intact.signed.signer, *(key for _, key in intact.life.adopted)]))


def _authority(signers: list[bytes], demands: Demands) -> bool | None:
    if all(signer in demands.trusted for signer in signers):
        return True
    return False if demands.pinned else None


def _rejected(rejected: Rejected, demands: Demands) -> Verdict:
    problem, signer, life = rejected.problem, rejected.signer, rejected.run.life
    authority = None if signer is None else _authority([signer], demands)
    reasons = [str(problem)]
    if signer and problem.unknown:
        reasons.append("It may come from a newer sakshi, or be made up. Nothing in it is proved.")
    elif signer:
        reasons.append("Nothing was altered after signing: the signer signed it as it is.")
    forged = not problem.unknown
    return Verdict(
        ok=False,
        integrity_ok=False if forged else None,
        authority_ok=authority,
        decisions_ok=False if forged and problem.check in _DECISION_CHECKS else None,
        exit_code=1 if forged or authority is False else 3,
        reasons=tuple(reasons),
        check=problem.check.number,
        event=problem.event,
        run=life.id.hex() if life else None,
        kind=life.opened.kind if life else None,
        signer=signer.hex() if signer else None,
    )


def _intact(intact: Intact, demands: Demands, recomputed: Recomputed | None) -> Verdict:
    run, life, signers = intact.run, intact.life, signers_of(intact)
    decisions, derived = (run.scan.decisions, run.scan.derived) if run.scan else (0, 0)
    authority = _authority(signers, demands)
    decisions_ok = True if decisions == derived > 0 else None
    mismatch = recomputed.problem if recomputed else None
    recompute_ok = None if not recomputed or recomputed.obstacle else True
    recompute_ok = False if mismatch else recompute_ok

    # Each thing that was asked: whether it held, and what to say if it did not.
    asked: list[tuple[bool | None, str]] = []
    if demands.pinned or not demands.integrity_only:
        strangers = " and ".join(key.hex() for key in signers if key not in demands.trusted)
        fix = "which is not a --trust key" if demands.pinned else "which you have not trusted"
        asked.append((authority, f"It rests on the word of {strangers}, {fix}."))
    asked.append((life.closed or None, f"The {life.opened.kind} run is unfinished."))
    if recomputed:
        asked.append((recompute_ok, str(mismatch or f"Not recomputed: {recomputed.obstacle}")))
    if "derived" in demands.require:
        asked.append((decisions_ok, f"Only {derived} of {decisions} decisions were re-derived."))
    if "contained" in demands.require:
        asked.append((None, "The run gates no tools, so it shows no containment."))
    if "passed" in demands.require:
        passed = {"pass": True, "fail": False}.get(run.outcome)
        asked.append((passed, f"The run's own verdict is '{run.outcome}', not 'pass'."))

    held = {holds for holds, _ in asked}
    exit_code = 1 if False in held else 3 if None in held else 0
    return Verdict(
        ok=exit_code == 0,
        integrity_ok=True,
        authority_ok=authority,
        decisions_ok=decisions_ok,
        complete=life.closed,
        recompute_ok=recompute_ok,
        exit_code=exit_code,
        reasons=tuple(reason for holds, reason in asked if not holds),
        check=mismatch.check.number if mismatch else None,
        event=mismatch.event if mismatch else None,
        run=life.id.hex(),
        kind=life.opened.kind,
        outcome=run.outcome,
        events=run.chain.size,
        root=run.chain.root.hex(),
        signer=signers[0].hex(),
        earlier_signers=tuple(key.hex() for key in signers[1:]),
        sealed_at=intact.statement.time if isinstance(intact.statement, Seal) else None,
        decisions=decisions,
        decisions_derived=derived,
        hosted_replies=run.calls.hosted,
        exact_replies=run.calls.exact,
        replies_recomputed=recomputed.replies if recomputed else 0,
    )
