"""A scan's answer to a challenge: the event that claims it, and the plan that it must repeat."""

from blake3 import blake3
from msgspec.structs import replace

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import ModelDeclared
from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.events.scan import ScanChallenged, ScanPlanned
from sakshi.pipeline.events.search import SearchPlanned
from sakshi.pipeline.events.tool import PolicySet
from sakshi.pipeline.stages.scan.state import Scan
from sakshi.pipeline.store.challenge import Terms, challenge_id
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import encode

# Each is None if the run withholds content that it covers.
Digests = dict[str, bytes | None]

PARTS = {
    "target": "the target or its system prompt",
    "plan": "the list of cases, or a setting such as trials or fail_on,",
    "setup": "the text or file of a case, or a setting such as the sampling or the scan's name,",
    "policy": "the policy",
    "search": "the search",
}


def challenged(scan: Scan, event: ScanChallenged) -> Scan:
    if scan.challenge or scan.decisions or scan.attempts or not scan.rules.checks_delivery:
        raise Violation(Check.PLAN, "a scan may name one challenge, before its first attempt")
    if scan.plan.seed is not None and event.challenge != challenge_id(scan.plan.seed):
        raise Violation(Check.PLAN, "the plan's seed is not that of the challenge")
    if scan.plan.secrets is not None and event.secrets != len(scan.plan.secrets):
        raise Violation(Check.PLAN, "it is wrong about how many test secrets the plan has")
    return replace(scan, challenge=event.challenge, stated_secrets=event.secrets)


def secrets_sought(scan: Scan) -> int | None:
    """Where they are withheld, only an answer to a challenge says how many."""
    return scan.stated_secrets if scan.plan.secrets is None else len(scan.plan.secrets)


def digests_of(scan: Scan) -> Digests:
    assert scan.model is not None, "a plan names a model"
    search = replace(scan.search.plan, playbook=scan.search.playbook) if scan.search else None
    return digests(scan.model, scan.plan, scan.policy, search)


def digests(
    model: ModelDeclared, plan: ScanPlanned, policy: PolicySet | None, search: SearchPlanned | None
) -> Digests:
    return {
        "target": _of_event(model, "identity"),
        "plan": _of_event(plan),
        "setup": _digest(plan.setup) if plan.setup else None,
        "policy": _of_event(policy, "limits", "sources"),
        "search": _of_event(search and replace(search, seed=bytes(32)), "playbook"),
    }


def differences(terms: Terms, found: Digests, secrets: int | None) -> list[str]:
    parts = [PARTS[part] for part in PARTS if found[part] not in (None, getattr(terms, part))]
    return ["the number of test secrets"] * (secrets != terms.secrets) + parts


def _of_event(event: Event | None, *content: str) -> bytes | None:
    if event is None:
        return _digest(None)
    if any(getattr(event, name) is None for name in content):
        return None
    fields = (*LAYOUTS[event.KIND].clear, *content)
    return _digest([event.KIND, *(getattr(event, name) for name in fields)])


def _digest(value: object) -> bytes:
    return blake3(b"sakshi/terms/1\x00" + encode(value)).digest()
