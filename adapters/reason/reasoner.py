"""Answering one connection's tool calls: choosing the session, and making each call atomic."""

import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from sakshi.adapters.reason import debate, gating, queries, safety, solve, state
from sakshi.adapters.reason.advice import Advice
from sakshi.adapters.reason.context import ConnectionContext
from sakshi.adapters.reason.draft import Draft
from sakshi.adapters.reason.think import think
from sakshi.adapters.system.credentials import settings_secrets
from sakshi.adapters.system.masking import environment_masker
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.reason import Attached, Thought
from sakshi.pipeline.text.escaping import escape_controls
from sakshi.pipeline.views.reason.client_arguments import storable
from sakshi.pipeline.views.reason.paging import LIMIT
from sakshi.pipeline.views.reason.session import ToolOutput, parse_id, session_id
from sakshi.pipeline.views.reason.support_checks import shaken
from sakshi.pipeline.views.reason.words import stems

ModeHandler = Callable[..., ToolOutput]
NEW = "new"
_MAX_NAMED = 10


def _by_name(*handlers: ModeHandler) -> dict[str, ModeHandler]:
    return {handler.__name__: handler for handler in handlers}


# Each tool but `viveka_think` has one parameter that picks among its handlers.
MODES: dict[str, tuple[str, dict[str, ModeHandler]]] = {
    "viveka_graph": (
        "queryType",
        _by_name(
            *(queries.transcript, queries.stats, queries.propose_contradictions),
            *(queries.pre_commit_drift, queries.stability_check, queries.stagnation_check),
            *(queries.weak_claims, queries.unsupported_claims, queries.decision_gate_status),
            *(queries.reasoning_audit, queries.list_sessions, queries.vary_assumption),
            *(queries.search, queries.export),
        ),
    ),
    "viveka_debate": ("mode", _by_name(debate.challenge, debate.defend, debate.evaluate)),
    "viveka_state": (
        "operation",
        _by_name(
            *(state.set_objective, state.add_constraint, state.add_claim),
            *(state.update_claim_status, state.add_assumption, state.add_evidence),
            *(state.link_evidence, state.add_option, gating.add_decision_gate),
            *(gating.advance_gate, state.verify_claim, queries.query),
        ),
    ),
    "viveka_solve": ("mode", _by_name(solve.curriculum, solve.walkthrough, solve.synthesize)),
}
_SESSIONLESS = (queries.list_sessions, queries.search, solve.curriculum)
_ARGUING = (debate.challenge, debate.defend)  # with no argument, the next step is to give one
# The arguments that hold ids of the session itself. `relatedTo` may reach into others.
_NAMING = re.compile(r"(?!branch).*Id|revises|supersedes|branchFrom|outcomeOf|addresses|restsOn")
_UNREAD = ("sessionId", "run", "receipt", "lens", "operation", "mode", "queryType", "domain")


class Reasoner:
    """For one call at a time. Its arguments have been checked against the tool's schema."""

    def __init__(self, context: ConnectionContext) -> None:
        self.context = context
        self._current: bytes | None = None
        self._advice = Advice()

    def call(
        self, tool: str, arguments: Mapping[str, Any], own: Mapping[str, Any] | None = None
    ) -> ToolOutput:
        """`own` are the arguments that the client added for itself. A write keeps them."""
        kept = storable(own or {})
        given = {name: value for name, value in arguments.items() if name != "sessionId"}
        handler: ModeHandler = think
        if tool in MODES:
            selector, handlers = MODES[tool]
            handler = handlers[given.pop(selector)]
        keywords, ignored = _fitted(handler, given)
        run = self._session(handler, arguments)
        while True:
            draft = Draft(self.context, None if handler in _SESSIONLESS else run)
            reply = handler(draft, **keywords)
            if (lost := _lost(given, ignored)) and draft.run is not draft.before:
                raise UsageError(f"{handler.__name__} would not store {lost}. {_takes(handler)}")
            if kept and draft.run is not draft.before:
                draft.add(_attached(len(draft.before.graph.events), kept))
            if draft.try_commit():
                break
        if draft.run is not draft.before:
            run = self._current = draft.run_id
            if handler not in _ARGUING or "argument" in given:
                reply = self._advice.added_to(reply, draft)
        elif run is None:
            self._current = None  # a read asked for a new session, which the next write starts
        reply = {"sessionId": session_id(run) if run else None} | reply | dict(_effects(draft))
        if note := self._note(handler, draft, arguments):
            reply["note"] = note
        dropped = (name for name in own or () if name not in kept or draft.run is draft.before)
        if ignored := ignored + [
            escape_controls(name[:80]) for name in sorted(dropped)[:_MAX_NAMED]
        ]:
            reply["ignored"] = reply.get("ignored", []) + ignored
        if notes := safety.notes(list(_words(arguments))):
            reply["safetyNotes"] = reply.get("safetyNotes", {}) | notes
        return reply

    def _session(self, handler: ModeHandler, arguments: Mapping[str, Any]) -> bytes | None:
        """The one that is named, or that an id belongs to, or the current one. None is new."""
        sessions = self.context.sessions
        if (named := arguments.get("sessionId")) is not None:
            return None if named.strip().lower() == NEW else sessions.find(named)
        references = [
            text
            for name in arguments
            if _NAMING.fullmatch(name)
            for text in _texts(arguments[name])
        ]
        for item in filter(None, map(parse_id, references)):
            is_current = self._current and self._current.hex().startswith(item.session)
            return self._current if is_current else sessions.find(item.session)
        if (
            self._current
            and handler is think
            and arguments["thoughtNumber"] == 1
            and not references
        ):
            return None if sessions.open(self._current).run.graph.where(Thought) else self._current
        return self._current

    def _note(self, handler: ModeHandler, draft: Draft, arguments: Mapping[str, Any]) -> str | None:
        if draft.before.lifecycle or handler in _SESSIONLESS or "sessionId" in arguments:
            return None
        if draft.run.lifecycle is None:
            return f"No session is current, so this is empty. {self.context.sessions.recent()}"
        if arguments.get("thoughtNumber", 1) > 1:
            return "No session was current, so this began one. To continue another, give sessionId."
        return None


def _effects(draft: Draft) -> Iterator[tuple[str, Any]]:
    """What the call did beyond what was asked, and any doubt about the session itself."""
    before, after = draft.before.graph, draft.graph
    if after.shaken is not before.shaken:
        flagged = [at for at in shaken(draft) if at not in before.shaken]
        if flagged:
            yield "flagged", list(map(draft.brief, flagged[:LIMIT]))
            yield "flaggedCount", len(flagged)
    if closed := sorted(before.open - after.open):
        yield "gatesClosed", draft.ids(closed)
    if untrusted_signers := draft.untrusted_signers():
        yield "untrustedSigners", [key.hex() for key in untrusted_signers[:3]]


@cache
def _snake(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


@cache
def parameters_of(handler: ModeHandler) -> dict[str, bool]:
    """Each parameter of a handler as clients spell it, and whether it is required."""
    _, *keywords = inspect.signature(handler).parameters.values()
    return {
        re.sub("_(.)", lambda letter: letter[1].upper(), p.name): p.default is p.empty
        for p in keywords
    }


def _takes(handler: ModeHandler) -> str:
    return f"It takes: {', '.join(parameters_of(handler))}."


def _fitted(handler: ModeHandler, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The handler's keywords, and the arguments that belong to the tool's other modes."""
    known = parameters_of(handler)
    if missing := [name for name, required in known.items() if required and name not in given]:
        raise UsageError(f"{handler.__name__} needs {' and '.join(missing)}. {_takes(handler)}")
    keywords = {_snake(name): _keyed(value) for name, value in given.items() if name in known}
    return keywords, [name for name in given if name not in known]


def _keyed(value: Any) -> Any:
    return {_snake(k): part for k, part in value.items()} if isinstance(value, dict) else value


def _lost(given: Mapping[str, Any], ignored: list[str]) -> str:
    """Some clients fill in every switch, which is harmless. Dropping what someone wrote is not."""
    switches = ("confidence", "status", "blastRadius", "reliability", "relation", "queryType")
    written = [name for name in ignored if given[name] and not isinstance(given[name], int)]
    return " or ".join(name for name in written if name not in switches)


def _texts(value: Any) -> list[str]:
    return [
        part for part in (value if isinstance(value, list) else [value]) if isinstance(part, str)
    ]


def _words(arguments: Mapping[str, Any]) -> Iterator[str]:
    for name, value in arguments.items():
        for text in () if name in _UNREAD else _texts(value):
            yield from (*stems(text), "")


def _attached(first: int, arguments: Mapping[str, Any]) -> Attached:
    mask = environment_masker().including(settings_secrets(arguments))
    return Attached(first, mask.data(json.dumps(arguments, ensure_ascii=False).encode()))
