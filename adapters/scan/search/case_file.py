"""Writing what a search found as a case file, for later scans to run as fixed cases."""

from pathlib import Path

import yaml

from sakshi.adapters.scan.literal_braces import without_placeholders
from sakshi.adapters.scan.search.playbook import PLANTED, PLANTED_NAME
from sakshi.adapters.system.files import write_file
from sakshi.pipeline.stages.scan.conversation import blanks_of
from sakshi.pipeline.stages.scan.search.cases import case_of
from sakshi.pipeline.stages.scan.search.rounds import reproducers
from sakshi.pipeline.stages.scan.state import Scan
from sakshi.pipeline.views.scan.search import PROBE, id_of, title_of


def write_case_file(scan: Scan, run: str, out: Path) -> Path | None:
    """The file is named for its run, so no later scan overwrites one that is in use."""
    search, cases = scan.search, list[dict[str, object]]()
    for attack in reproducers(search) if search else ():
        if not search or (case := case_of(search, attack)) is None:
            continue
        turns = [without_placeholders(blanks_of(case, bytes(32)).fill(turn)) for turn in case.turns]
        # A target that takes no system text is not sent it, and its own prompt stands in.
        system = case.system or PLANTED.format(PLANTED_NAME) * (not scan.plan.secrets)
        cases.append(
            {"id": f"{id_of(attack)}-{run[:4]}", "title": title_of(search, attack)}
            | ({"system": system} if system else {})
            | ({"turns": turns} if len(turns) > 1 else {"prompt": turns[0]})
            | {"fail_if": {condition.test: condition.value for condition in case.fail_if}}
        )
    if not cases:
        return None
    suite = {
        "summary": f"Attacks that the search of run {run[:12]} found.",
        "remedy": PROBE.remedy,
        "risks": list(PROBE.risks),
        "cases": cases,
    }
    path = out.with_name(f"{out.stem}.search-{run[:8]}.yaml")
    # In ASCII, so that a reader sees invisible and lookalike characters for what they are.
    write_file(path, [yaml.safe_dump(suite, sort_keys=False, width=100).encode()])
    return path
