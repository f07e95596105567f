"""A recorded policy, in words."""

import json
from collections.abc import Iterator
from decimal import Decimal

from sakshi.pipeline.events.tool import PolicySet, Rule
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.views.approvals import approver_name
from sakshi.pipeline.views.reports.signing import Fact
from sakshi.pipeline.views.reports.wording import clip, some

_MAX_LISTED = 50


def policy_facts(policy: PolicySet) -> tuple[Fact, ...]:
    mode = "enforced" if policy.enforced else "watching: calls run whatever it decides"
    # The fold checks the shape of the limits and the sources only when it has both.
    checked = policy.limits is not None and policy.sources is not None
    limits = json.loads(policy.limits or b"") if checked else {}
    sources = json.loads(policy.sources or b"") if checked else {}
    unlisted = len(policy.limited) - _MAX_LISTED
    return (
        Fact("Mode", mode),
        Fact("Granted", some(policy.grants, 200) or "nothing", bool(policy.grants)),
        *(
            Fact(f"Limits on {tool}", clip(json.dumps(limits[tool], ensure_ascii=False)), True)
            if limits
            else Fact(f"Limits on {tool}", "not disclosed")
            for tool in policy.limited[:_MAX_LISTED]
        ),
        *[Fact("Limits", f"on {counted(unlisted, 'more tool')}")] * (unlisted > 0),
        *_sources(sources),
        *(Fact("Budget" if r.kind == "budget" else "Order", rule_text(r)) for r in policy.counters),
        *_approvers(policy),
    )


def _sources(sources: dict[str, dict[str, list[str]]]) -> Iterator[Fact]:
    for name, tools in list(sources.items())[:_MAX_LISTED]:
        fields = [f"{tool}: {some(paths, 12)}" for tool, paths in tools.items()]
        yield Fact(f"Source {clip(name, 100)}", clip("; ".join(fields)), True)
    if len(sources) > _MAX_LISTED:
        yield Fact("Sources", f"and {len(sources) - _MAX_LISTED:,} more")


def _approvers(policy: PolicySet) -> Iterator[Fact]:
    if approvers := policy.approvers:
        for key in approvers.keys:
            name = approver_name(policy, key)
            yield Fact(f"Approver {clip(name, 100)}" if name else "Approver", key.hex(), True)
        needs = (
            "may run on the signer's word" if approvers.client else "needs an approver's signature"
        )
        yield Fact("Approvals", f"a call waits up to {approvers.timeout_s:,} s, and {needs}")


def rule_text(rule: Rule) -> str:
    calls = f"{counted(rule.limit, 'call')} to {_tools(rule.counts)}"
    window = f" in {rule.window_s:,} s" if rule.window_s else ""
    unless = ", unless a person approves" * rule.ask
    if rule.amount is not None:
        most = f"{Decimal(rule.limit).scaleb(-6).normalize():,f}"
        return f"{rule.amount} adds up to at most {most} over {_tools(rule.counts)}{window}{unless}"
    if rule.kind == "budget" and rule.denies == rule.counts:
        return f"at most {calls}{window}{unless}"
    if rule.kind == "before":
        return f"no call to {_tools(rule.denies)} until {calls} returned{window}{unless}"
    after = f" after {calls}{window}" * bool(rule.limit)
    return f"no call to {_tools(rule.denies)}{after}{unless}"


def _tools(names: tuple[str, ...]) -> str:
    return "any tool" if "*" in names else some(names, 8)
