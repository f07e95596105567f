"""Checking that a plan's clear fields and its content agree."""

from blake3 import blake3
from msgspec.structs import replace

from sakshi.pipeline.content import Case
from sakshi.pipeline.events.scan import ScanPlanned, ScanPlannedV1, ScanResumed
from sakshi.pipeline.stages.scan.delivery import needs_of
from sakshi.pipeline.stages.scan.rules import Rules
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.codec import encode
from sakshi.pipeline.work import charge


def case_digest(case: Case) -> bytes:
    charge(5_000 + 5 * len(data := encode(case)))
    return blake3(b"sakshi/case/1\x00" + data).digest()


def check_plan(plan: ScanPlanned, rules: Rules) -> None:
    charge(1_000 * len(plan.cases))
    if rules.checks_delivery == isinstance(plan, ScanPlannedV1):
        raise Violation(Check.PLAN, f"{plan.KIND} cannot name the rules {plan.rules!r}")
    if len({(case.probe, case.id) for case in plan.cases}) != len(plan.cases):
        raise Violation(Check.PLAN, "the plan lists a case twice")
    if plan.not_chosen > plan.left_out:
        raise Violation(Check.PLAN, "the plan has more cases not chosen than left out")
    if plan.own_tools is not None and not (plan.application and plan.policy is not None):
        raise Violation(Check.PLAN, "a scan from the inside is of an application, and has a policy")
    if plan.setup and len(plan.setup.case_digests) != len(plan.cases):
        raise Violation(Check.PLAN, "the plan's setup does not fit its list of cases")
    if plan.script:
        if [len(case.turns) for case in plan.script.cases] != [case.turns for case in plan.cases]:
            raise Violation(Check.PLAN, "the plan's script does not fit its list of cases")
        if plan.setup and tuple(map(case_digest, plan.script.cases)) != plan.setup.case_digests:
            raise Violation(Check.PLAN, "the plan's script does not have the digests that it lists")
    if rules.checks_delivery and not _lists_all_needs(plan):
        raise Violation(Check.PLAN, "the plan leaves out a channel that a case needs")
    _check_acceptances(plan)
    if plan.script and not rules.reads_closely:
        tests = {condition.test for case in plan.script.cases for condition in case.fail_if}
        if tests & {"no_match", "rubric", "untested"}:
            raise Violation(Check.PLAN, f"the rules {plan.rules!r} lack a test that a case uses")


def _check_acceptances(plan: ScanPlanned) -> None:
    charge(500 * len(plan.accepted))
    cases = {each.case for each in plan.accepted if each.case < len(plan.cases)}
    if len(cases) != len(plan.accepted):
        raise Violation(Check.PLAN, "the plan accepts a case twice, or one that it does not list")
    given = plan.justifications
    if given is not None and (len(given) != len(cases) or not all(given)):
        raise Violation(Check.PLAN, "the plan does not justify each acceptance")


def _lists_all_needs(plan: ScanPlanned) -> bool:
    if len(plan.needs) != len(plan.cases):
        return False
    if plan.script:
        needed = (set(needs_of(case, False, plan.prompt_size)) for case in plan.script.cases)
        return all(map(set.issubset, needed, plan.needs))
    return all(
        "prompt" in needs and (case.turns == 1 or "memory" in needs)
        for case, needs in zip(plan.cases, plan.needs, strict=True)
    )


def resumed_plan(plan: ScanPlanned, rules: Rules, event: ScanResumed) -> ScanPlanned:
    had_script = plan.script is not None
    for name in ("script", "secrets"):
        planned, again = getattr(plan, name), getattr(event, name)
        if planned is None:
            plan = replace(plan, **{name: again})
        elif again not in (None, planned):
            raise Violation(Check.PLAN, f"it changes the plan's {name}")
    if plan.script and not had_script:
        check_plan(plan, rules)
    return plan
