"""A run's outline: the content that says what ran, and under which rules, but not what was said.

Each content field of each kind is in one of two tables. A field that is in neither stays private,
and fails a test until someone decides.
"""

from collections.abc import Iterator

from sakshi.pipeline.events.registry import LAYOUTS, from_record
from sakshi.pipeline.events.run import RunOpened
from sakshi.pipeline.store.record import Entry, Openings, open_entry

# Both go by a kind's name without its version.
SHOWN = {
    "run.opened": ("name",),
    "model.declared": ("identity",),
    "policy.set": ("limits", "sources", "approver_names"),
    "scan.planned": ("setup", "justifications"),
    "reason.joined": ("client",),
}
PRIVATE = {
    "register.set": ("value",),
    "model.declared": ("preamble",),
    "model.requested": ("request",),
    "model.continued": ("request", "repeats"),
    "model.replied": ("reply", "computation", "usage", "envelope"),
    "model.failed": ("detail", "envelope"),
    "tool.requested": ("arguments", "name"),  # a name that the model made up
    "tool.finished": ("result",),
    "conversation.opened": ("name",),  # often a user's id
    "conversation.told": ("text",),
    "agent.drew": ("source", "value"),
    "agent.stepped": ("name", "state"),
    "scan.planned": ("seed", "script", "secrets"),  # the seed gives each canary
    "scan.observed": ("note",),
    "scan.graded": ("lengths",),
    "scan.resumed": ("script", "secrets"),
    "scan.search_planned": ("playbook",),
    "scan.search_proposed": ("text",),
    "reason.attached": ("arguments",),
    "reason.thought": (
        *("text", "lens", "detected", "conclusion", "failure_modes", "branch", "reason"),
    ),
    "reason.expected": ("text", "falsifier"),
    "reason.observed": ("text",),
    "reason.framed": ("text",),
    "reason.claimed": ("text", "type"),
    "reason.assumed": ("text", "test"),
    "reason.evidenced": ("text", "type", "source", "names"),
    "reason.offered": ("text", "pros", "cons"),
    "reason.argued": ("text",),
    "reason.explained": ("explanations",),
    "reason.recalled": ("text",),
    "reason.marked": ("reason",),
    "reason.gated": ("text",),
    "reason.required": ("text",),
}


def outline_of(entry: Entry) -> Openings:
    """The openings of an intact run's entry that its outline discloses."""
    if not any(entry.openings):
        return ()
    record = open_entry(entry)
    if record.kind.partition("/")[0] not in SHOWN:
        return ()
    event = from_record(record, ())
    if isinstance(event, RunOpened) and event.kind == "reasoning":
        return ()  # a session is named by the start of its first thought
    return tuple(_shown(record.kind, entry.openings))


def _shown(kind: str, openings: Openings) -> Iterator[bytes | None]:
    shown = SHOWN[kind.partition("/")[0]]
    for name, opening in zip(LAYOUTS[kind].content, openings, strict=True):
        yield opening if name in shown else None
