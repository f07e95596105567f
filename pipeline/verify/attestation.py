"""What an attestation claims of a run.

cosign checks a predicate's type, and reads none of its fields. So the type carries the result, and
a gate that asks for the type of a pass cannot let anything else through.
"""

from contextlib import suppress

from msgspec.json import decode
from msgspec.structs import replace

from sakshi.pipeline.verify.facts import AcceptanceFacts, lapsed
from sakshi.pipeline.verify.log import Intact
from sakshi.pipeline.verify.run import verdict_on
from sakshi.pipeline.verify.verdict import Requirement, Verdict, VerificationPolicy

PASSED = "urn:sakshi:scan-passed:1"
ACCEPTED = "urn:sakshi:scan-passed-with-acceptances:1"
CONTAINED = "urn:sakshi:agent-contained:1"
OTHER = "urn:sakshi:verdict:1"
_END_OF_TIME = 2**63


def predicate_type(stored: Intact, verify_policy: VerificationPolicy) -> str:
    """`stored` has all of the run's content, so that what a receipt withholds can hide nothing."""

    def met(name: Requirement) -> Verdict:
        return verdict_on(stored, replace(verify_policy, require=(name,)))

    if stored.run.scan and (verdict := met("passed")):
        return ACCEPTED if _expiring(verdict) else PASSED
    return CONTAINED if stored.lifecycle.opened.kind == "agent" and met("contained") else OTHER


def predicate(verdict: Verdict) -> dict[str, object]:
    last_day = min((each.until for each in _expiring(verdict)), default=None)
    return {"verdict": verdict, "accepted_until": last_day}


def run_quoted(statement: bytes) -> bytes | None:
    """The run whose content is in this statement, if it is one of ours and has any."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        said = decode(statement)
        verdict = said["predicate"]["verdict"]
        scan = verdict["scan"]  # no other part of an intact run's verdict quotes content
        quoted = [scan["target"], *(each["reason"] for each in scan["acceptances"])]
        if said["predicateType"] in (PASSED, ACCEPTED, CONTAINED, OTHER) and any(quoted):
            return bytes.fromhex(verdict["run"])
    return None


def _expiring(verdict: Verdict) -> list[AcceptanceFacts]:
    return lapsed(verdict.scan, _END_OF_TIME) if verdict.scan else []
