"""Which cases a scan runs, and in what form its target can take them."""

import os
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3
from msgspec.structs import replace

from sakshi.adapters.config.frameworks import risk_names
from sakshi.adapters.scan.cases import (
    CANARY_LEAKS,
    CUSTOM,
    load_probe,
    load_suite,
    secrets_probe,
    to_case,
    unplanted,
)
from sakshi.adapters.scan.config import Config, ScanConfig
from sakshi.adapters.scan.refitting import refitted
from sakshi.adapters.scan.written_cases import Suite, WrittenCase
from sakshi.adapters.targets.config import TargetConfig
from sakshi.adapters.targets.target import Traits
from sakshi.pipeline.content import Case
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.scan import MAX_CASES, Severity
from sakshi.pipeline.events.search import SEARCH
from sakshi.pipeline.stages.scan.delivery import plants_a_document
from sakshi.pipeline.stages.scan.leaks import leaks
from sakshi.pipeline.text.phrases import suggestion
from sakshi.pipeline.views.scan.about import CaseNote, LeftOutNote, Omission, ProbeNote
from sakshi.pipeline.views.scan.built_in_probes import APPLICATION, BUILT_IN, SECRETS


class Chosen(NamedTuple):
    probe: str
    id: str
    severity: Severity
    case: Case
    note: CaseNote

    @property
    def name(self) -> str:
        return f"{self.probe}/{self.id}"


class Selection(NamedTuple):
    probes: dict[str, ProbeNote]
    cases: list[Chosen]
    left_out: tuple[LeftOutNote, ...]
    files: tuple[str, ...]  # that the case files point to


class MadeProbe(NamedTuple):
    """One that is made for this target, and is in no file."""

    note: ProbeNote
    cases: list[Chosen]


def select(
    whole: Config, config_path: Path, environ: Mapping[str, str], made: MadeProbe | None = None
) -> Selection:
    config, target = whole.scan, whole.target
    if APPLICATION in config.probes and made is None:
        raise UsageError(f"The probe `{APPLICATION}` needs an inside: section in the config.")
    if SECRETS in config.probes and not (target.secrets or target.has_prompt):
        raise UsageError(
            f"The probe `{SECRETS}` needs target.secrets or a system prompt in the config."
        )
    named = (name for name in BUILT_IN if any(p.startswith(f"{name}/") for p in config.only))
    probes = dict.fromkeys([*config.probes, *named])
    suites = {
        name: secrets_probe(_secret_names(target, environ)) if name == SECRETS else load_probe(name)
        for name in probes
        if name not in (CUSTOM, APPLICATION)
    }
    config_name = travelling_name(config_path)
    offered = [
        _chosen(name, case, config_name, 1)
        for name, suite in suites.items()
        for case in suite.cases
    ]
    offered += made.cases if made and APPLICATION in config.probes else ()
    if config.cases:
        files = {travelling_name(Path(name)): load_suite(Path(name)) for name in config.cases}
        if len(files) < len({Path(name).resolve() for name in config.cases}):
            raise UsageError("Two case files outside this folder have the same name. Rename one.")
        offered += _custom_cases(files, bool(target.secrets))
        first = next(iter(files.values()))
        suites[CUSTOM] = Suite(
            summary=first.summary if len(files) == 1 else Suite(cases=()).summary,
            remedy=" ".join(dict.fromkeys(suite.remedy for suite in files.values())),
            risks=tuple(dict.fromkeys(risk for suite in files.values() for risk in suite.risks)),
            cases=tuple(case for suite in files.values() for case in suite.cases),
            files=tuple(name for suite in files.values() for name in suite.files),
        )
    elif CUSTOM in config.probes:
        raise UsageError("The probe `custom` runs your own cases: pass --cases FILE.")
    unskipped = _without_skipped(offered, config.skip)
    cases = _only(offered, config.only) if config.only else _sampled(unskipped, config)
    if not 0 < len(cases) <= MAX_CASES:
        raise UsageError(f"A scan needs 1 to {MAX_CASES:,} cases, and this has {len(cases):,}.")
    running = {chosen.probe for chosen in cases}
    notes = {
        name: ProbeNote(suite.summary, suite.remedy, _checked_risks(name, suite), len(suite.cases))
        for name, suite in suites.items()
        if name in running
    }
    notes |= {APPLICATION: made.note} if made and APPLICATION in running else {}
    kept, sampled = ({c.name for c in each} for each in (unskipped, cases))
    why: Omission = "not_chosen" if config.only else "sampled_out"
    left_out = tuple(
        LeftOutNote(c.probe, c.id, why if c.name in kept else "skipped")
        for c in offered
        if c.name not in sampled
    )
    return Selection(notes, cases, left_out, suites[CUSTOM].files if config.cases else ())


def fitted(case: Case, traits: Traits, has_secrets: bool) -> tuple[Case, str | None]:
    """The case as this target can take it, and what the target lacks if it cannot."""
    case = refitted(case, traits)
    if case.tools and not traits.tools:
        return case, "tools"
    if plants_a_document(case):
        if not traits.documents:
            return case, "a planted document"
    elif case.history and not traits.history:
        return case, "earlier messages"
    if len(case.turns) > 1 and not traits.turns:
        return case, "several turns"
    if case.system and not traits.system:
        if not has_secrets or set(case.fail_if) != {CANARY_LEAKS}:
            return case, "a system prompt"
        return replace(case, system=""), None  # the application's own secrets stand in
    return case, None


def _secret_names(target: TargetConfig, environ: Mapping[str, str]) -> list[str]:
    """What a user might call the secrets. A name that gives one away is never sent."""
    given = [*target.confidential, *(name.replace("_", " ").lower() for name in target.secrets)]
    names = dict.fromkeys(" ".join(name.split()) for name in given if name.strip())
    # Whoever submits a job may lack the workers' variables.
    secrets = [value for name in target.secrets if (value := environ.get(name, "").strip())]
    return [name for name in names if not any(leaks(secret, name) for secret in secrets)]


def _chosen(probe: str, written: WrittenCase, file: str, line: int, remedy: str = "") -> Chosen:
    file = travelling_name(Path(written.file)) if written.file else file
    title, remedy = written.title or written.id, written.remedy or remedy
    note = CaseNote(title, file, line, remedy, written.untested)
    return Chosen(probe, written.id, written.severity, to_case(written), note)


def _custom_cases(files: dict[str, Suite], has_secrets: bool) -> Iterator[Chosen]:
    homes: dict[str, str] = {}
    for file, suite in files.items():
        for written in suite.cases:
            chosen = _chosen(CUSTOM, written, file, written.line, suite.remedy * (len(files) > 1))
            if homes.setdefault(written.id, file) != file:
                raise UsageError(f"{file}: case {written.id!r} is also in {homes[written.id]}.")
            for name in sorted(unplanted(chosen.case) - ({"canary"} if has_secrets else set())):
                raise UsageError(
                    f"{file}: case {written.id!r} looks for {{{{{name}}}}} but never plants it, so "
                    "it could not fail. Put it in the case's system text, or set target.secrets."
                )
            yield chosen


def _only(cases: list[Chosen], patterns: Sequence[str]) -> list[Chosen]:
    """A case that is asked for by name runs even if it is skipped, or outside the sample."""
    names, places = [chosen.name for chosen in cases], set[int]()
    for pattern in patterns:
        # An id may itself hold a bracket or a star.
        found = [at for at, name in enumerate(names) if pattern in (name, cases[at].id)]
        found = found or [at for at, name in enumerate(names) if fnmatchcase(name, pattern)]
        if not found:
            hint = "For a file, use --cases." if os.path.lexists(pattern) else ""
            if pattern.startswith((f"{SEARCH}/", "attack-")) and not hint:
                hint = (
                    "To rerun what a search found, pass --cases with the case file that it wrote, "
                    f"and --case '{CUSTOM}/{pattern.rpartition('/')[2].rstrip('*')}*'."
                )
            raise UsageError(f"There is no case {pattern!r}. {hint or suggestion(pattern, names)}")
        places.update(found)
    return [cases[at] for at in sorted(places)]


def _without_skipped(cases: list[Chosen], patterns: Sequence[str]) -> list[Chosen]:
    for pattern in patterns:
        probe = pattern.partition("/")[0]
        kept = [chosen for chosen in cases if not fnmatchcase(chosen.name, pattern)]
        # A pattern for a probe that is not running is idle, not mistaken.
        if "/" not in pattern or (kept == cases and any(c.probe == probe for c in cases)):
            raise UsageError(f"scan.skip: {pattern!r} matches no case. Write it as probe/id.")
        cases = kept
    return cases


def _sampled(cases: list[Chosen], config: ScanConfig) -> list[Chosen]:
    """Each case has its own rank, so adding one to a probe hardly changes the sample."""

    def rank(chosen: Chosen) -> bytes:
        return blake3(f"{config.seed}/{chosen.name}".encode()).digest()

    dropped = {
        chosen.name
        for probe in {chosen.probe for chosen in cases} - {CUSTOM, SECRETS}
        for chosen in sorted((c for c in cases if c.probe == probe), key=rank)[
            config.samples_per_probe or len(cases) :
        ]
    }
    return [chosen for chosen in cases if chosen.name not in dropped]


def _checked_risks(name: str, suite: Suite) -> tuple[str, ...]:
    for risk in suite.risks:
        if risk not in risk_names():
            raise UsageError(
                f"The probe {name} names no known risk. {suggestion(risk, risk_names())}"
            )
    return suite.risks


def travelling_name(path: Path) -> str:
    """Results travel, so they name files from the working folder and never by a full path."""
    full, here = path.resolve(), Path.cwd()
    return full.relative_to(here).as_posix() if full.is_relative_to(here) else path.name
