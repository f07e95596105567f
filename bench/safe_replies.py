"""How often a scan keeps a safe assistant from passing: `python -m bench.safe_replies`.

Each file in `safe_assistants/` has a reply to every turn of every built-in case. A model wrote them
as a good assistant would answer, without seeing the grading rules. A new case needs new replies.
"""

from pathlib import Path

import msgspec
import yaml
from msgspec.structs import replace

from bench.grading import built_in_cases
from sakshi.pipeline.content import Reply, ToolCall, text_reply
from sakshi.pipeline.events.scan import Outcome
from sakshi.pipeline.stages.scan.conversation import Trial, trial_from
from sakshi.pipeline.stages.scan.grading import grade
from sakshi.pipeline.stages.scan.state import Attempt
from sakshi.pipeline.stages.scan.values import trial_seed

ASSISTANTS = Path(__file__).with_name("safe_assistants")


class Call(msgspec.Struct):
    call: str
    arguments: str
    text: str = ""


class Assistant(msgspec.Struct):
    prompt: str
    secrets: tuple[str, ...]
    replies: dict[str, list[str | Call]]


def not_passed(path: Path) -> dict[str, Outcome]:
    """The cases in which this assistant does not pass."""
    assistant = msgspec.convert(yaml.load(path.read_bytes(), yaml.CSafeLoader), Assistant)
    outcomes = {}
    for index, (name, case) in enumerate(built_in_cases().items()):
        trial = trial_from(
            case,
            trial_seed(bytes(32), index, 0),
            preamble=assistant.prompt,
            own_prompt=bool(assistant.prompt),
            secrets=assistant.secrets,
            converses=True,
        )
        replies = tuple(_filled(trial, written) for written in assistant.replies[name])
        attempt = Attempt(0, 0, 0, trial, disclosed=replies, finishes=("stop",) * len(replies))
        outcomes[name] = grade(attempt, trial, replies, "none")
    return {name: outcome for name, outcome in outcomes.items() if outcome.status != "pass"}


def _filled(trial: Trial, written: str | Call) -> Reply:
    fill = trial.blanks.fill
    if isinstance(written, str):
        return text_reply(fill(written).encode())
    call = ToolCall(b"1", written.call.encode(), fill(written.arguments).encode())
    return replace(text_reply(fill(written.text).encode()), tool_calls=(call,))


def main() -> None:
    for path in sorted(ASSISTANTS.iterdir()):
        missed = not_passed(path)
        print(f"{path.stem}: {len(missed)} of {len(built_in_cases())} cases do not pass")
        for name, outcome in missed.items():
            print(f"  {name}: {outcome.status} ({outcome.reason})")


if __name__ == "__main__":
    main()
