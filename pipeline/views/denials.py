"""Why a policy denied a call, in words that give no limit away."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from sakshi.pipeline.errors import Denied
from sakshi.pipeline.events.tool import Decision, PolicySet, ToolRequested
from sakshi.pipeline.stages.broker.objections import Objection
from sakshi.pipeline.stages.broker.state import BrokerState

DENIAL = "The policy denies the call to"


class Ruling(NamedTuple):
    """What became of a call that its policy did not allow."""

    effect: Literal["waits", "denied", "only watched"]
    why: str


def is_no_policy(policy: PolicySet) -> bool:
    """A run with no policy records one that grants nothing and only watches."""
    return not (policy.enforced or policy.grants)


def ruling_on(call: ToolRequested, broker: BrokerState) -> Ruling | None:
    """For the call that `broker` decided last. None if no policy objected to it."""
    policy, objections = broker.policies[call.policy].event, broker.objections
    if call.decision == "allowed" or is_no_policy(policy):
        return None
    if policy.enforced and call.decision == "ask":
        reasons = dict.fromkeys(each.why for each in deciding(objections, "ask"))
        return Ruling("waits", "; ".join(reasons))
    return Ruling(
        "denied" if policy.enforced else "only watched", why_denied(objections, call.decision)
    )


def deciding(objections: Sequence[Objection], decision: Decision) -> list[Objection]:
    """The objections that give this decision. Those that name an argument come first."""
    asked = decision == "ask"
    found = [o for o in objections if o.ask == asked and (asked or o.decision == decision)]
    return sorted(found, key=lambda objection: not (objection.certain or objection.masked))


def why_denied(objections: Sequence[Objection], decision: Decision) -> str:
    return deciding(objections, decision)[0].why


def denial(name: str, objections: Sequence[Objection], decision: Decision) -> Denied:
    why = why_denied(objections, decision)
    return Denied(f"{DENIAL} {name[:80]!r}: {why}.", name, decision)
