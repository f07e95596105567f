"""Fold a signed run from start to end, and check that the signature covers what came out."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator

from returns.result import Failure, Result, Success

from sakshi.pipeline.replay import Lifecycle, Problem, RunState, lifecycle_of, run_stages
from sakshi.pipeline.store.batches import Linker, batches, link_batch
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.endorsement import Endorsement, Endorsements
from sakshi.pipeline.store.receipt import noting_endorsements
from sakshi.pipeline.store.record import Entry
from sakshi.pipeline.store.seal import (
    ALGORITHMS,
    Head,
    Seal,
    Signed,
    check_covers,
    open_signed,
    tree_of,
)

# A receipt file or a stored run. Reading either may raise a Violation.
Source = Callable[[], tuple[Signed, Iterator[Entry]]]
# Sees the state after each accepted event. What it gathers means nothing unless the run is intact.
Watcher = Callable[[RunState], None]
Attachments = Iterable[tuple[str, bytes]]


class Intact(Value):
    """A run that passed every check that its disclosed content allows."""

    run: RunState
    lifecycle: Lifecycle
    signed: Signed
    statement: Head | Seal
    endorsements: Endorsements = ()  # not yet checked


class Rejected(Value):
    problem: Problem
    signer: bytes | None  # set only if this key signed the run just as it is, problem and all
    run: RunState


def verify_log(
    source: Source,
    watch: Watcher | None = None,
    after: RunState | None = None,
    linker: Linker = link_batch,
) -> Result[Intact, Rejected]:
    """Given the state `after` an intact prefix, `source` yields only the entries that follow it."""
    run, position = after or RunState(), None
    endorsements: list[Endorsement] = []
    run_id = run.lifecycle.id if run.lifecycle else b""
    try:
        signed, entries = source()
        statement = open_signed(signed)
        size, _ = tree_of(statement)
        position = run.chain.size
        for batch in batches(noting_endorsements(entries, endorsements)):
            links, failure = linker(run.chain, batch, size)
            for together in zip(links) if watch else filter(None, [links]):
                run_id = run_id or together[0][0].last
                run = run_stages(run, together)
                position = run.chain.size
                if watch and not run.halted:
                    watch(run)
            if failure:
                raise failure
        position = None
        check_covers(statement, run_id, run.chain)
    except Violation as violation:
        return Failure(Rejected(Problem.of(violation, position), None, run))
    if problem := run.halted or _misstatement(statement, run):
        return Failure(Rejected(problem, signed.signer, run))
    return Success(Intact(run, lifecycle_of(run), signed, statement, tuple(endorsements)))


def endorsements_in(entries: Iterator[Entry]) -> Endorsements:
    """Those that follow the entries, which are skipped unchecked."""
    found: list[Endorsement] = []
    deque(noting_endorsements(entries, found), maxlen=0)
    return tuple(found)


def head_of(run: RunState) -> Head:
    return Head(lifecycle_of(run).id, run.chain, run.outcome if run.closed else None)


def seal_of(run: RunState, attachments: Attachments, time: int, nonce: bytes) -> Seal:
    lifecycle = lifecycle_of(run)
    return Seal(
        algorithms=ALGORITHMS,
        run=lifecycle.id,
        size=run.chain.size,
        root=run.chain.root,
        program=lifecycle.opened.program,
        grants=run.broker.grants,
        closed=lifecycle.closed,
        outcome=run.outcome,
        attachments=tuple(attachments),
        time=time,
        nonce=nonce,
    )


def _misstatement(statement: Head | Seal, run: RunState) -> Problem | None:
    if isinstance(statement, Head):
        claims = [("verdict", statement.outcome, head_of(run).outcome)]
    else:
        claims = [
            ("verdict", statement.outcome, run.outcome),
            ("state", _state(statement.closed), _state(run.closed)),
            ("program", _hex(statement.program), _hex(lifecycle_of(run).opened.program)),
            ("grants", _listed(statement.grants), _listed(run.broker.grants)),
        ]
    for name, claimed, derived in claims:
        if claimed != derived:
            detail = f"its {name} was signed as {claimed or 'none'}, but is {derived or 'none'}"
            return Problem(Check.SIGNED_VERDICT, None, detail, False)
    return None


def _state(closed: bool) -> str:
    return "closed" if closed else "open"


def _listed(names: tuple[str, ...]) -> str | None:
    return ", ".join(map(repr, names)) or None


def _hex(digest: bytes | None) -> str | None:
    return None if digest is None else digest.hex()
