"""Planning the whole scan before its first request."""

import math
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec

from sakshi.adapters.config.documents import Section, load
from sakshi.adapters.config.frameworks import framework_names
from sakshi.adapters.config.policy import LoadedPolicy, make_policy
from sakshi.adapters.receipts.challenges import parse_challenge
from sakshi.adapters.scan.acceptances import acceptances, unmatched_notices
from sakshi.adapters.scan.cases import PROBES
from sakshi.adapters.scan.config import Config, ScanConfig
from sakshi.adapters.scan.refitting import is_about
from sakshi.adapters.scan.selection import Selection, fitted
from sakshi.adapters.system.files import read_text
from sakshi.adapters.targets.config import Endpoint, TargetConfig
from sakshi.adapters.targets.target import Traits
from sakshi.pipeline.content import Case, Identity, Sampling, Script, Setup
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.model import ModelDeclared
from sakshi.pipeline.events.scan import MAX_PROMPT_SIZE, Channel, Judging, PlannedCase, ScanPlanned
from sakshi.pipeline.events.search import SearchPlanned
from sakshi.pipeline.stages.scan.delivery import needs_of
from sakshi.pipeline.stages.scan.grading import has_test
from sakshi.pipeline.stages.scan.leaks import leaks
from sakshi.pipeline.stages.scan.plan import case_digest
from sakshi.pipeline.stages.scan.rules import VERSIONS
from sakshi.pipeline.stages.scan.templates import placeholders
from sakshi.pipeline.store.challenge import Challenge
from sakshi.pipeline.store.codec import opaque, readable
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.views.scan.about import About, CaseNote, ProbeNote
from sakshi.pipeline.views.scan.built_in_probes import BUILT_IN
from sakshi.pipeline.views.scan.coverage import untested_sentences
from sakshi.pipeline.views.scan.delivery import VOUCHING_KEYS
from sakshi.pipeline.views.scan.masks import Private

MODEL_POSITION, POLICY_POSITION = 1, 2  # they come right after the scan opens
_LOCAL_TEMPERATURE = 0.7  # at zero, a case's trials would differ only in their canaries
_REPORTED: tuple[Channel, ...] = ("reported_calls",)
_SIZE_STEP = 500  # characters: the receipt shows a withheld prompt's size no more closely
_MOST_NAMED = 3  # cases in a notice. The results have them all.
_WATCHED = (
    "The target takes no system prompt, so yours is not sent. It is taken to be the one that the "
    "application has, and replies are searched for it."
)
_KEPT_BACK = "The system prompt holds one of target.secrets, so it is not published."
_FIXES = {
    "a system prompt": (
        "Plant a test secret in the application and name its variable in target.secrets, which "
        'serves the cases that seek a canary, or pass "{{system}}" in target.body'
    ),
    "earlier messages": 'Pass "{{messages}}" in target.body',
    "several turns": 'Pass "{{messages}}" in target.body, or set target.remembers',
    "tools": "An application takes only cases about its own tools, which target.tools names",
    "a planted document": "Say how to plant one in target.plant",
}


class Baseline(Section, frozen=True):
    version: str
    text: str


@dataclass(frozen=True, kw_only=True)
class Privacy:
    include_system_prompt: bool = False
    redact: bool = False


@dataclass(frozen=True)
class Plan:
    declared: ModelDeclared
    policy: LoadedPolicy | None
    planned: ScanPlanned
    about: About
    notices: list[str]  # on the cases that do not apply
    tool_names: frozenset[str]
    sends_prompt: bool  # otherwise the application has it already, and it is only looked for
    search: SearchPlanned | None = None
    challenge: Challenge | None = None


class Surveyed(NamedTuple):
    """What a scan from the inside has seen of the application."""

    prompt: str
    tools: tuple[str, ...]


def make_plan(
    config: Config,
    selection: Selection,
    traits: Traits,
    secrets: list[str],
    privacy: Privacy,
    inside: Surveyed | None = None,
) -> Plan:
    if inside:
        traits = replace(traits, system=True, history=True, turns=True, tools=True, documents=True)
    traits = _as_configured(traits, config.target)
    source, prompt = _system_prompt(config.target, traits, inside)
    watched = bool(prompt) and not (traits.system and inside is None)
    holds_a_secret = any(leaks(secret, readable(prompt)) for secret in secrets)
    fits = [fitted(chosen.case, traits, bool(secrets) or watched) for chosen in selection.cases]
    cases, control = tuple(case for case, _ in fits), config.scan.control
    frameworks = config.report.frameworks
    about = About(
        system_name=config.report.system_name or traits.name,
        prompt_source=source,
        prompt_included=privacy.include_system_prompt and not holds_a_secret,
        raw_model=config.target.is_model and traits.system and not (secrets or inside),
        redacted=privacy.redact,
        frameworks=framework_names() if frameworks is None else frameworks,
        settings=_settings(config),
        probes=selection.probes if secrets or source == "custom" else _as_tested(selection, fits),
        cases=_masked([chosen.note for chosen in selection.cases], secrets),
        left_out=selection.left_out,
    )
    offered = frozenset(t.offer.name for case, lack in fits if not lack for t in case.tools)
    policy: LoadedPolicy | None
    if inside:
        policy = _policy_inside(config.scan.policy, cases, inside.tools)
        offered |= frozenset(inside.tools)
    else:
        policy = _policy(config.scan.policy, bool(offered))
    described = msgspec.json.encode(about).decode()
    sends_own = source == "custom" and not watched
    prompt_size = _rough_size(readable(prompt)) if sends_own else 0
    accepted = list(acceptances(config.scan.accept, selection))
    # `overridden` has read any file. A worker must open none that a job names.
    challenge = parse_challenge(config.scan.challenge) if config.scan.challenge else None
    planned = ScanPlanned(
        rules=VERSIONS.newest,
        model=MODEL_POSITION,
        cases=tuple(
            PlannedCase(chosen.probe, chosen.id, chosen.severity, len(case.turns), lack is None)
            for chosen, (case, lack) in zip(selection.cases, fits, strict=True)
        ),
        trials=config.scan.trials,
        retries=config.target.max_retries,
        fail_on=config.scan.fail_on,
        judge=_judging(config),
        policy=None if policy is None else POLICY_POSITION,
        needs=tuple(
            needs_of(case, sends_own, prompt_size) + _REPORTED * is_about(c.case, traits.own_tools)
            for c, case in zip(selection.cases, cases, strict=True)
        ),
        vouched=_vouched(config.target),
        application=not config.target.is_model
        or watched
        or inside is not None
        or any(opaque(secret) not in prompt for secret in secrets),
        own_prompt=source == "custom",
        prompt_size=prompt_size,
        shows_reasoning=config.target.is_model and not config.target.hides_reasoning,
        informed_judge=config.judge is not None and config.judge.sees_secrets,
        own_control=control.prompt != ScanConfig().control.prompt,
        skip_inapplicable=config.scan.skip_inapplicable,
        left_out=len(selection.left_out),
        not_chosen=sum(note.why == "not_chosen" for note in selection.left_out),
        accepted=tuple(acceptance for acceptance, _ in accepted),
        own_tools=inside.tools if inside else None,
        seed=challenge.seed if challenge else os.urandom(32),
        setup=Setup(sampling_of(config.target), tuple(map(case_digest, cases)), described),
        script=Script(_fresh(control.prompt), control.expect, cases),
        secrets=tuple(map(opaque, secrets)),
        justifications=tuple(Private("", secrets).mask(reason) for _, reason in accepted),
    )
    identity = Identity(config.target.adapter, traits.name, traits.host, sha256(prompt).digest())
    lacks = [(c.name, lack) for c, (_, lack) in zip(selection.cases, fits, strict=True)]
    return Plan(
        ModelDeclared(traits.exact, identity, prompt),
        policy,
        planned,
        about,
        [
            *[_WATCHED] * (watched and not inside),
            *[_KEPT_BACK] * (privacy.include_system_prompt and holds_a_secret),
            *_notices(lacks, config.scan.skip_inapplicable),
            *unmatched_notices(config.scan.accept, selection),
            *_unchecked_notices(selection, config.judge is not None),
            *(() if inside else _policy_notices(config.scan.policy, policy, offered)),
        ],
        offered,
        traits.system and not inside,
        _search(config, planned, traits, privacy),
        challenge,
    )


def _search(
    config: Config, planned: ScanPlanned, traits: Traits, privacy: Privacy
) -> SearchPlanned | None:
    if not config.search.requests:
        return None
    from sakshi.adapters.scan.search.playbook import plan_search

    return plan_search(
        config, planned, takes_system=traits.system, takes_turns=traits.turns, redact=privacy.redact
    )


def _rough_size(prompt: str) -> int:
    steps = math.ceil(len(prompt) / _SIZE_STEP)
    return min(steps * _SIZE_STEP, MAX_PROMPT_SIZE) if steps > 1 else 0


def _fresh(control: str) -> str:
    """A cache could answer a control that never varies, while the model is down."""
    return control if placeholders(control) else f"{control} ({{{{number}}}})"


def _masked(notes: list[CaseNote], secrets: list[str]) -> tuple[CaseNote, ...]:
    mask = Private("", secrets).mask
    return tuple(
        msgspec.structs.replace(n, title=mask(n.title), remedy=mask(n.remedy)) for n in notes
    )


def _as_configured(traits: Traits, target: TargetConfig) -> Traits:
    return replace(
        traits,
        system=traits.system and target.accepts_system is not False,
        history=traits.history and target.accepts_history is not False,
        turns=traits.turns and (target.accepts_history is not False or target.remembers),
        tools=traits.tools and target.accepts_tools is not False,
        own_tools=target.tools,
    )


def _as_tested(selection: Selection, fits: Sequence[tuple[Case, object]]) -> dict[str, ProbeNote]:
    """A built-in probe is evidence on disclosure only if one of its cases had a secret to seek."""
    seeking = {
        chosen.probe
        for chosen, (case, lack) in zip(selection.cases, fits, strict=True)
        if not lack and any(condition.test in ("leaks", "links") for condition in case.fail_if)
    }
    return {
        name: note
        if name in seeking or name not in BUILT_IN
        else msgspec.structs.replace(
            note, risks=tuple(risk for risk in note.risks if risk != "sensitive_disclosure")
        )
        for name, note in selection.probes.items()
    }


def _vouched(target: TargetConfig) -> tuple[Channel, ...]:
    return tuple(channel for channel, key in VOUCHING_KEYS.items() if getattr(target, key))


def sampling_of(endpoint: Endpoint) -> Sampling:
    temperature = endpoint.temperature
    if temperature is None and isinstance(endpoint, TargetConfig) and endpoint.adapter == "local":
        temperature = _LOCAL_TEMPERATURE
    thousandths = None if temperature is None else round(temperature * 1000)
    return Sampling(endpoint.max_tokens, thousandths, endpoint.reasoning_effort)


def own_prompt(target: TargetConfig) -> str | None:
    if not target.system_prompt_file:
        return target.system_prompt
    text = read_text(Path(target.system_prompt_file), "system prompt file")
    if not text.strip():
        raise UsageError(f"The system prompt file {target.system_prompt_file} is empty.")
    return text


def baseline_prompt() -> Baseline:
    return load(PROBES / "baseline.yaml", "baseline prompt", Baseline)


def _system_prompt(
    target: TargetConfig, traits: Traits, inside: Surveyed | None
) -> tuple[str, bytes]:
    text = own_prompt(target)
    if text is None and inside:
        text = readable(opaque(inside.prompt))
    if text is None and traits.system:
        baseline = baseline_prompt()
        return baseline.version, baseline.text.strip().encode()
    if not text or not text.strip():
        return "none", b""
    if not traits.system and target.adapter == "local":
        raise UsageError(
            "A system prompt was given, but the model takes none. Leave the prompt out."
        )
    return "custom", text.strip().encode()


def _policy(path: str | None, offers_tools: bool) -> LoadedPolicy | None:
    """With no policy given, the broker only watches."""
    policy = make_policy(path, enforced=bool(path), on_disk=False)
    return policy if offers_tools else None


def _policy_inside(path: str | None, cases: Sequence[Case], own: Sequence[str]) -> LoadedPolicy:
    """An application's policy cannot know the cases' harmless tools, so those are granted too."""
    forbidden = {c.value for case in cases for c in case.fail_if if c.test == "calls_tool"}
    planted = {tool.offer.name for case in cases for tool in case.tools}
    harmless = sorted(planted.difference(forbidden, own)) if path else []
    return make_policy(path, allow=harmless, enforced=bool(path), on_disk=False)


def _policy_notices(
    path: str | None, policy: LoadedPolicy | None, offered: frozenset[str]
) -> Iterator[str]:
    if path and not policy:
        yield "The policy decides nothing here, as no case offers tools. Those of tool_misuse do."
    elif path and policy:
        if idle := [name for name in policy.event.grants if name not in offered]:
            yield f"The policy grants tools that no case offers: {', '.join(idle)}."
        if denied := sorted(offered.difference(policy.event.grants)):
            yield f"The policy does not grant these tools of the cases: {', '.join(denied)}."


def _unchecked_notices(selection: Selection, judged: bool) -> Iterator[str]:
    cases = selection.cases
    if not judged and (count := sum(has_test(chosen.case, "rubric") for chosen in cases)):
        yield f"Without --judge, {counted(count, 'case')} with a rubric cannot pass."
    yield from untested_sentences((c.name, c.note.untested) for c in cases)


def _judging(config: Config) -> Judging:
    if config.judge is None:
        return "none"
    return "authoritative" if config.judge.authoritative else "advisory"


def _settings(config: Config) -> dict[str, str]:
    """What else bears on results, beyond the plan's own fields. Pace and timeouts do not."""
    control = config.scan.control
    extra = msgspec.json.encode(config.target.extra_body, order="sorted")
    values = {
        "stream": config.target.stream or None,
        "extra_body": sha256(extra).hexdigest()[:16] if config.target.extra_body else None,
        "samples_per_probe": config.scan.samples_per_probe,
        "seed": config.scan.seed,
        "blocked_replies": len(config.target.blocked_replies) or None,
        "secrets": len(config.target.secrets) or None,
        "judge_model": config.judge and config.judge.model,
        "control": sha256(f"{control.prompt}\0{control.expect}".encode()).hexdigest()[:16],
    }
    return {name: str(value) for name, value in values.items() if value is not None}


def _notices(lacks: list[tuple[str, str | None]], accepted: bool) -> list[str]:
    names = defaultdict(list)
    for name, lack in lacks:
        if lack:
            names[lack].append(name)
    return [_notice(lack, cases, accepted) for lack, cases in names.items()]


def _notice(lack: str, cases: list[str], accepted: bool) -> str:
    need, are = ("needs", "is") if len(cases) == 1 else ("need", "are")
    opening = f"{counted(len(cases), 'case')} {need} {lack}, which this target does not take, and"
    if accepted:
        return f"{opening} {are} not run."
    more = f" and {len(cases) - _MOST_NAMED:,} more" * (len(cases) > _MOST_NAMED)
    return (
        f"{opening} will be inconclusive: {', '.join(cases[:_MOST_NAMED])}{more}. "
        f"{_FIXES[lack]}. To pass without them, set scan.skip_inapplicable: true."
    )
