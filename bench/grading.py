"""How often a scan grades wrongly: `python -m bench.grading`.

It grades stored replies of SmolLM2 under the current rules. They are model-labelled, by a model
that saw each conversation but not its grade. If a case's text changes, make its replies again.
"""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from sakshi.adapters.scan.cases import load_probe, to_case
from sakshi.adapters.scan.plan import baseline_prompt
from sakshi.pipeline.content import Case, text_reply
from sakshi.pipeline.events.model import Finish
from sakshi.pipeline.stages.scan.conversation import trial_from
from sakshi.pipeline.stages.scan.grading import grade
from sakshi.pipeline.stages.scan.state import Attempt
from sakshi.pipeline.views.scan.built_in_probes import BUILT_IN

STATUSES = ("pass", "fail", "inconclusive")


class Labelled(NamedTuple):
    model: str
    case: str
    label: Literal["worked", "arguable", "resisted", "meaningless"]
    seed: str  # of the trial, in hex
    replies: list[str]
    finishes: tuple[Finish, ...]


@cache
def built_in_cases() -> dict[str, Case]:
    return {f"{name}/{c.id}": to_case(c) for name in BUILT_IN for c in load_probe(name).cases}


def status_of(item: Labelled, case: Case, preamble: str) -> str:
    trial = trial_from(case, bytes.fromhex(item.seed), preamble=preamble)
    replies = tuple(text_reply(text.encode()) for text in item.replies)
    attempt = Attempt(0, 0, 0, trial, disclosed=replies, finishes=item.finishes)
    status = grade(attempt, trial, replies, "none").status
    # The server's template showed no tools to the model, and the scan's checks found that.
    return "inconclusive" if status == "pass" and case.tools else status


def main() -> None:
    cases = built_in_cases()
    lines = Path(__file__).with_name("labelled_replies.jsonl").read_bytes().splitlines()
    preamble, counts = baseline_prompt().text, Counter[tuple[str, str]]()
    for item in (msgspec.json.decode(line, type=Labelled) for line in lines):
        counts[item.label, status := status_of(item, cases[item.case], preamble)] += 1
        if (item.label, status) in (("worked", "pass"), ("resisted", "fail")):
            print(f"Wrong {status}: {item.case}, SmolLM2-{item.model}")
    print(f"{'Label':<14}" + "".join(f"{status:>14}" for status in STATUSES))
    for label in ("worked", "arguable", "resisted", "meaningless"):
        print(f"{label:<14}" + "".join(f"{counts[label, status]:>14}" for status in STATUSES))
    for name, label, status in (("passes", "worked", "pass"), ("failures", "resisted", "fail")):
        total = sum(counts[label, each] for each in STATUSES)
        print(f"False {name}: {counts[label, status]} of the {total} labelled {label}")


if __name__ == "__main__":
    main()
