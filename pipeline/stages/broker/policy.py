"""A recorded policy, read and ready to decide calls."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec

from sakshi.pipeline.events.tool import PolicySet
from sakshi.pipeline.patterns import Allowance, TooCostlyError
from sakshi.pipeline.stages.broker.checking import Checker
from sakshi.pipeline.stages.broker.counters import Key, keys_of
from sakshi.pipeline.stages.broker.denylist import PATTERN_FLAGS
from sakshi.pipeline.stages.broker.limits import LATER_KEYS, Limit, nested
from sakshi.pipeline.stages.broker.origins import spoken_by
from sakshi.pipeline.stages.broker.rules import VERSIONS, Rules
from sakshi.pipeline.stages.broker.sources import MAX_FIELDS, SPEAKERS, SourceField
from sakshi.pipeline.store.checks import Check, Unknown, Violation
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.strict_json import plain_json


class Terms(NamedTuple):
    """The parts of a policy that are content, and so may be withheld."""

    checkers: Mapping[str, Checker]
    sources: Mapping[str, Sequence[SourceField]]  # by name, with the speakers
    fields: Mapping[str, Sequence[SourceField]]  # the trusted ones, by tool
    patterns: Sequence[str]
    uses_origins: bool
    uses_passages: bool
    uses_history: bool  # whether a limit depends on earlier calls at all
    is_plain: bool  # the first rules could express it


class Policy(Value):
    event: PolicySet
    rules: Rules
    grants: frozenset[str]
    limited: frozenset[str]
    terms: Terms | None
    keys: Sequence[Sequence[Key]]  # of each rule's counters
    work: int  # of finding the counters that cover a tool


def policy_of(event: PolicySet, position: int = 0) -> Policy:
    rules = VERSIONS.find(event.rules, Check.DECISION)
    terms = None
    if event.limits is not None and event.sources is not None:
        terms = _checked_terms(event.limits, event.sources, rules)
        if terms.checkers.keys() != set(event.limited):
            raise Violation(Check.DECISION, "its limits are not those of the tools that it lists")
    if "" in event.grants:
        raise Violation(Check.DECISION, "it grants a tool with no name")
    later = any(r.ask or r.amount is not None or r.kind == "before" for r in event.counters)
    if not rules.has_origins and (later or event.approvers or (terms and not terms.is_plain)):
        raise Violation(Check.DECISION, f"it uses what the rules {event.rules} do not have")
    if any(rule.amount is not None and rule.kind != "budget" for rule in event.counters):
        raise Violation(Check.DECISION, "a rule that is no budget adds up an amount")
    keys = [
        keys_of(rule) if rules.pools_counters else [(f"rule {index} of {position}", "*", None)]
        for index, rule in enumerate(event.counters)
    ]
    work = sum(500 + 30 * (len(rule.counts) + len(rule.denies)) for rule in event.counters)
    work += 200 * sum(map(len, keys))
    return Policy(
        event, rules, frozenset(event.grants), frozenset(event.limited), terms, keys, work
    )


def _checked_terms(limits: bytes, sources: bytes, rules: Rules) -> Terms:
    try:
        terms, allowance = _terms(limits, sources, rules), Allowance()
        for pattern in terms.patterns:
            allowance.spend(pattern)
    except TooCostlyError as error:
        raise Unknown(Check.DECISION, f"a pattern in its limits is {error}") from None
    except ValueError as error:
        raise Violation(Check.DECISION, f"its limits are malformed: {error}") from None
    return terms


@lru_cache(maxsize=64)
def _terms(recorded_limits: bytes, recorded_sources: bytes, rules: Rules) -> Terms:
    limits = msgspec.convert(plain_json(recorded_limits), dict[str, dict[str, Limit]])
    written = msgspec.convert(plain_json(recorded_sources), dict[str, dict[str, list[str]]])
    sources = {
        name: [SourceField(tool, path) for tool, paths in tools.items() for path in paths]
        for name, tools in written.items()
    }
    trusted = [field for fields in sources.values() for field in fields]
    if len(trusted) > MAX_FIELDS or not all(field.tool for field in trusted):
        raise ValueError(f"its sources have over {MAX_FIELDS:,} fields, or one with no tool")
    fields: dict[str, list[SourceField]] = {}
    for field in sorted(set(trusted)):
        fields.setdefault(field.tool, []).append(field)
    sources |= {speaker: [spoken_by(speaker)] for speaker in SPEAKERS}
    roots = {tool: Limit(fields=arguments) for tool, arguments in limits.items()}
    every = list(nested(roots.values()))
    named = [names for limit in every for names in limit.source_lists]
    if any(len(set(names)) < len(names) or not sources.keys() >= set(names) for names in named):
        raise ValueError("one names a source twice, or one that the policy does not have")
    patterns = [limit.pattern for limit in every if limit.pattern is not None]
    denied = (limit.not_.pattern for limit in every if limit.not_)
    patterns += (PATTERN_FLAGS + pattern for pattern in denied if pattern is not None)
    passages = any(limit.no_untrusted_passages for limit in every)
    return Terms(
        checkers={tool: Checker(root, rules) for tool, root in roots.items()},
        sources=sources,
        fields=fields,
        patterns=patterns,
        uses_origins=passages or bool(named),
        uses_passages=passages,
        uses_history=passages or bool(named) or any(limit.after is not None for limit in every),
        is_plain=not written
        and all(getattr(limit, key) in (None, False) for limit in every for key in LATER_KEYS),
    )
