"""The description that a scan's plan carries, so that a receipt alone can be reported on."""

from collections import Counter
from typing import Literal

import msgspec
from msgspec import Struct

from sakshi.pipeline.errors import EvidenceError
from sakshi.pipeline.stages.scan.state import Scan

WITHHELD = "withheld"  # the `prompt_source` of a scan whose description is not disclosed
Omission = Literal["skipped", "sampled_out", "not_chosen"]


class ProbeNote(Struct, frozen=True):
    summary: str
    remedy: str
    risks: tuple[str, ...]
    cases: int  # how many it has, run or not


class CaseNote(Struct, frozen=True, omit_defaults=True):
    title: str
    file: str
    line: int
    remedy: str = ""  # if it is not the probe's
    untested: tuple[str, ...] = ()


class LeftOutNote(Struct, frozen=True):
    probe: str
    id: str
    why: Omission


class About(Struct, frozen=True, kw_only=True):
    system_name: str
    prompt_source: str
    prompt_included: bool
    raw_model: bool
    redacted: bool
    frameworks: tuple[str, ...]
    settings: dict[str, str]
    probes: dict[str, ProbeNote]
    cases: tuple[CaseNote, ...]
    left_out: tuple[LeftOutNote, ...] | None = None  # None where the release did not list them


def read_about(text: str, scan: Scan) -> About:
    try:
        about = msgspec.json.decode(text, type=About)
    except (msgspec.DecodeError, RecursionError) as error:
        raise EvidenceError(f"The scan's description of itself is malformed: {error}.") from None
    plan, omitted = scan.plan, [note.why for note in about.left_out or ()]
    if (
        len(about.cases) != len(plan.cases)
        or about.probes.keys() != {case.probe for case in plan.cases}
        or (len(omitted), omitted.count("not_chosen")) != (plan.left_out, plan.not_chosen)
    ):
        raise EvidenceError("The scan's description of itself does not fit its plan.")
    return about


def withheld_about(scan: Scan) -> About:
    """A blank description, which fits the plan."""
    cases = Counter(case.probe for case in scan.plan.cases)
    return About(
        system_name="",
        prompt_source=WITHHELD,
        prompt_included=False,
        raw_model=False,
        redacted=False,
        frameworks=(),
        settings={},
        probes={name: ProbeNote("", "Withheld.", (), total) for name, total in cases.items()},
        cases=(CaseNote("", "", 1),) * cases.total(),
    )
