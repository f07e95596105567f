"""Our events as vitnify's four kinds. A request and its ending become one event, at the end."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from sakshi.pipeline.events.agent import AgentDrew
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.registry import LAYOUTS, from_record
from sakshi.pipeline.events.tool import ToolAnswered, ToolFinished, ToolRequested
from sakshi.pipeline.formats.vitnify import EventKind, Payload
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.store.receipt import ContentFilter
from sakshi.pipeline.store.record import EMPTY_CHAIN, Entry, link
from sakshi.pipeline.strict_json import plain_json
from sakshi.pipeline.views.event_json import plain

# In this format a log with no `observed` call claims containment, even if nothing was gated.
UNGATED: Payload = {
    "tool": "sakshi:ungated",
    "decision": "observed",
    "note": "Not a call: no enforced policy covered the whole of this run.",
}
_HOLDS_JSON = ("arguments", "result", "value", "state")


def payloads(
    run: RunState, entries: Iterable[Entry], disclose: ContentFilter
) -> Iterator[tuple[EventKind, Payload]]:
    """`run` is the verified state that the entries must add up to."""
    pending: dict[int, Payload] = {}
    flagged = run.broker.enforced is True
    for position, event, payload in _described(run, entries, disclose):
        match event:
            case ToolRequested():
                payload["policy_decision"] = event.decision
                if not run.broker.policies[event.policy].event.enforced:
                    pending[position], flagged = payload | {"decision": "observed"}, True
                elif event.decision == "allowed":
                    pending[position] = payload | {"decision": "allow"}
                elif event.decision == "ask" and run.scan is None:
                    pending[position] = payload
                else:
                    yield "tool_call", payload | {"decision": "deny"}
            case ToolAnswered() if event.decision == "allowed":
                pending[event.call] |= {"decision": "allow", "approval": payload}
            case ToolAnswered():
                yield (
                    "tool_call",
                    pending.pop(event.call) | {"decision": "deny", "approval": payload},
                )
            case ModelRequested():
                pending[position] = payload
            case ToolFinished() | ModelReplied() | ModelFailed():
                kind: EventKind = "tool_call" if isinstance(event, ToolFinished) else "llm_call"
                yield kind, pending.pop(event.call) | payload
            case _:
                yield "entropy" if isinstance(event, AgentDrew) else "agent_step", payload
    if not flagged:
        yield "tool_call", UNGATED


def _described(
    run: RunState, entries: Iterable[Entry], disclose: ContentFilter
) -> Iterator[tuple[int, Event, Payload]]:
    chain = EMPTY_CHAIN
    for entry in entries:
        chain, record = link(chain, entry)
        event = from_record(record, disclose(record.position, entry))
        layout = LAYOUTS[event.KIND]
        payload = {name: plain(getattr(event, name), name) for name in layout.clear}
        for name, commitment in zip(layout.content, record.commitments, strict=True):
            written = "args" if name == "arguments" else name
            if commitment is not None:
                payload[f"{written}_commit"] = commitment.hex()
            if (content := getattr(event, name)) is not None:
                payload[written] = _disclosed(content, name)
        source = {"sakshi_event": record.position, "sakshi_kind": event.KIND}
        yield record.position, event, payload | source
    if chain != run.chain:
        raise Violation(Check.SIGNED_PREFIX, "the events are not the ones that were verified")


def _disclosed(content: Any, name: str) -> Any:
    """JSON stays text unless it is still plain at the depth where the file will have it."""
    if name in _HOLDS_JSON and isinstance(content, bytes):
        with suppress(ValueError):
            plain_json(content)
            return plain_json(b"[[[[%s]]]]" % content)[0][0][0][0]
    return plain(content, name)
