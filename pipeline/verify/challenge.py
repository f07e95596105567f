"""Whether a scan answers the verifier's challenge, and whether a store holds just one that does."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from sakshi.pipeline.replay import Problem
from sakshi.pipeline.stages.ledger.index import LedgerIndex
from sakshi.pipeline.stages.scan.challenge import differences, digests_of, secrets_sought
from sakshi.pipeline.stages.scan.state import Scan
from sakshi.pipeline.store.challenge import Challenge
from sakshi.pipeline.store.checks import Check
from sakshi.pipeline.verify.facts import Standing
from sakshi.pipeline.verify.verdict import CheckAnswer, Verdict

NOT_A_RUN: CheckAnswer = None, "This file cannot show that a scan answers the challenge."
_WITHHELD = (
    "The scan names the challenge, but withholds content that must match it. Ask for the receipt "
    "that the scan wrote, or for one with `--disclose all`."
)


def answer_of(scan: Scan | None, challenge: Challenge) -> CheckAnswer:
    """The fold has checked the seed against the id, and each disclosed request against the seed."""
    if scan is None or scan.challenge is None:
        return _failure("it is not a scan that answers a challenge")
    if scan.challenge != challenge.id:
        return _failure(f"it answers another challenge, {scan.challenge.hex()[:12]}")
    terms = challenge.terms
    found = digests_of(scan) if terms else {}
    for part in differences(terms, found, secrets_sought(scan)) if terms else ():
        return _failure(f"{part} is not the one that the challenge fixes")
    if scan.plan.seed is None or scan.plan.script is None or None in found.values():
        return None, _WITHHELD
    return True, ""


def only_answer(
    runs: Sequence[tuple[Standing, Verdict | None]], index: LedgerIndex, challenge: Challenge
) -> CheckAnswer:
    """A second try is a second chance, also if the first was cut short."""
    answers = [(run, verdict) for run, verdict in runs if run.challenge == challenge.id.hex()]
    if len(answers) > 1:
        return _failure(f"{len(answers):,} scans answer it, so the signer tried more than once")
    if not answers:
        return None, "No scan here answers the challenge."
    [(run, verdict)] = answers
    if verdict is None or verdict.challenge_ok is None:
        return None, "The one scan that names the challenge is not shown to answer it."
    if not verdict.challenge_ok:
        return _failure("the one scan that names it has another plan")
    if not verdict.complete:
        return None, "The scan that answers the challenge did not finish."
    if not index.was_opened(bytes.fromhex(run.run)):
        return None, "The challenge was answered in another store, which may hold other answers."
    if any(each.kind in ("scan", None) and not (read and read.integrity_ok) for each, read in runs):
        return None, "A scan that was left out, or cannot be read, may answer the challenge too."
    return True, ""


def repeated_answers(challenges: Iterable[str | None]) -> Iterator[str]:
    """For people, whichever challenge they hold."""
    for challenge, answers in Counter(filter(None, challenges)).items():
        if answers > 1:
            yield f"{answers:,} scans answer the challenge {challenge[:12]}, which allows only one."


def _failure(detail: str) -> CheckAnswer:
    return False, str(Problem(Check.CHALLENGE, None, detail, False))
