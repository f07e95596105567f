"""Printing a run's events as they are folded, so that a long run needs no more memory."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from sakshi.adapters.cli.verdict_text import verdict_lines
from sakshi.adapters.system.terminal import say, write
from sakshi.pipeline.events.base import Event
from sakshi.pipeline.events.model import ModelReplied, ModelRequested
from sakshi.pipeline.events.registry import LAYOUTS
from sakshi.pipeline.events.tool import ToolRequested
from sakshi.pipeline.formats.local.unparsed import UNPARSED_NOTE, has_unparsed_call
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.text.escaping import one_line
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.approvals import tool_call_tally
from sakshi.pipeline.views.denials import ruling_on
from sakshi.pipeline.views.event_json import plain
from sakshi.pipeline.views.reports.gateway_requests import FAILED, options_of

_WIDTH = 100
_EVENTS_A_WRITE = 200
_as_text = json.JSONEncoder(ensure_ascii=False).encode


class EventPrinter:
    def __init__(self, as_json: bool, only: int | None) -> None:
        self._as_json, self._only = as_json, only
        self._separator = "\n"
        self._unwritten: list[str] = []

    def open(self, verdict: Verdict) -> None:
        if self._as_json:
            members = {
                "id": verdict.run,
                "kind": verdict.kind,
                "verdict": msgspec.to_builtins(verdict),
            }
            write(json.dumps(members).removesuffix("}") + ', "events": [')
        else:
            head = islice(verdict_lines(verdict), 2 + len(verdict.reasons))
            tally = [tool_call_tally(verdict)] if verdict.tool_calls_approved else []
            say(*head, *tally, f"Run {verdict.run}", "")

    def watch(self, run: RunState) -> None:
        if run.event and self._only in (None, run.chain.size - 1):
            self.print(run.chain.size - 1, run.time, run.event, self._notes(run))

    def _notes(self, run: RunState) -> Iterator[str]:
        """What the event means, where that takes the run's state to tell."""
        match event := run.event:
            case ModelRequested() if run.calls.models[event.model].exact:
                yield from (f"put back: {self._brief(each)}" for each in _put_back(event))
            case ToolRequested() if ruling := ruling_on(event, run.broker):
                yield f"{ruling.effect}: {ruling.why[:300]}"

    def print(self, position: int, time: int, event: Event, notes: Iterable[str] = ()) -> None:
        fields = plain(event)
        if self._as_json:
            frame = {"position": position, "time": iso(time), "event": event.KIND}
            text, self._separator = self._separator + json.dumps(frame | fields), ",\n"
        else:
            if isinstance(event, ModelRequested) and event.request:
                # With no limit of its own, a request has its settings among its options.
                fields["request"]["sampling"]["max_tokens"] = (
                    event.request.sampling.max_tokens or None
                )
            lines = [f"{position:>5}  {iso(time)}  {event.KIND}{self._clear(event, fields)}"]
            shown = (name for name in LAYOUTS[event.KIND].content if fields[name] is not None)
            lines += [f"{'':7}{name}: {self._brief(fields[name])}" for name in shown]
            lines += [f"{'':7}{note}" for note in notes]
            if isinstance(event, ModelReplied) and has_unparsed_call(event.reply):
                lines.append(f"{'':7}{UNPARSED_NOTE}")
            text = "\n".join(map(one_line, lines)) + "\n"
        self._unwritten.append(text)
        if len(self._unwritten) == _EVENTS_A_WRITE or len(text) > 100 * _WIDTH:
            self._flush()

    def _flush(self) -> None:
        write("".join(self._unwritten))
        self._unwritten.clear()

    def close(self) -> None:
        self._flush()
        if self._as_json:
            write("\n]}\n")

    def _clear(self, event: Event, fields: dict[str, Any]) -> str:
        names = [name for name in LAYOUTS[event.KIND].clear if fields[name] is not None]
        return "".join(f"  {name}={self._brief(fields[name])}" for name in names)

    def _brief(self, value: Any) -> str:
        if type(value) is int:
            return str(value)
        text = _as_text(_without_blanks(value))
        return text if self._only is not None or len(text) <= _WIDTH else f"{text[:_WIDTH]}..."


def _put_back(event: ModelRequested) -> Iterator[str]:
    """The denied calls and their denials, which a local model read and the agent did not send."""
    for said in (said for edit in options_of(event, is_local=True).edits for said in edit.messages):
        yield from (f"{name}({arguments})" for _, name, arguments in said.calls)
        if said.role == "tool":
            yield said.text.removeprefix(FAILED.decode())


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        parts = ((name, _without_blanks(part)) for name, part in value.items())
        return {name: part for name, part in parts if part not in ("", [], {}, None)}
    return [_without_blanks(part) for part in value] if isinstance(value, list) else value
