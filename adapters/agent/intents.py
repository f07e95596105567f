"""Deciding and recording tool calls under one policy. Every gate in sakshi is built on this."""

import json
from collections.abc import Container
from contextlib import suppress
from typing import NamedTuple

from blake3 import blake3

from sakshi.adapters.agent.links import escapes
from sakshi.adapters.agent.policy import TOOL_NAME, Policy
from sakshi.adapters.agent.shared_counts import claim
from sakshi.adapters.clock import now
from sakshi.adapters.recorder import Recorder
from sakshi.adapters.register import Register
from sakshi.pipeline.content import Omitted
from sakshi.pipeline.errors import Denied, SakshiError, UsageError
from sakshi.pipeline.events.tool import Decision, Ending, ToolFinished, ToolRequested, Veto
from sakshi.pipeline.stages.broker.counters import follows
from sakshi.pipeline.stages.broker.policy import argument_breach, decide
from sakshi.pipeline.stages.broker.step import counts_in
from sakshi.pipeline.store.codec import opaque

MAX_CONTENT = 16 << 20  # of a call's arguments, and of a result that is kept whole
_WHY = {
    "ungranted": "it is not granted",
    "arguments": "its arguments are outside their limits",
    "budget": "its budget of calls is spent",
    "order": "an earlier call rules it out",
    "changed": "its definition has changed. Review it with `sakshi accept`",
    "link": "a symbolic link leads out of the allowed folder",
    "unknown": "there is no such tool",
}


class Intent(NamedTuple):
    position: int
    denial: Denied | None  # None if the call is to run


def why_denied(event: ToolRequested) -> str:
    return _WHY[event.veto if event.decision == "vetoed" and event.veto else event.decision]


def denial(event: ToolRequested, name: str, detail: str | None = None) -> Denied:
    why = detail or why_denied(event)
    return Denied(f"The policy denies the call to {name[:80]!r}: {why}.", name, event.decision)


class Intents:
    """Appends events, and leaves it to the caller to commit them."""

    def __init__(
        self,
        recorder: Recorder,
        policy: Policy,
        known: Container[str] = (),
        position: int | None = None,
    ) -> None:
        """With `position`, the policy is already in the run.

        A model can put anything in a name, so only granted and `known` ones are clear fields.
        """
        self._recorder, self.policy, self._known = recorder, policy, known
        self.position = recorder.append(policy.event) if position is None else position
        self._rules = recorder.run.gates.policies[self.position]
        self._scanning = recorder.life.opened.kind == "scan"
        self._shared = None
        if policy.shared is not None and policy.event.enforced and not self._scanning:
            self._shared = Register(recorder.store, recorder.key, f"counters/{policy.shared}")

    def permits(self, tool: str, arguments: bytes | None = None) -> bool:
        """Whether a call could ever be allowed, for hiding what could not. Nothing is recorded."""
        return tool in self._rules.grants and not argument_breach(self._rules, tool, arguments)

    def request(
        self,
        name: str,
        arguments: bytes,
        veto: Veto | None = None,
        cause: int | None = None,
        lane: int = 0,
    ) -> Intent:
        """Decide a call and append its intent. `arguments` is a JSON object."""
        rules, recorder, breach = self._rules, self._recorder, None
        clear = name in rules.grants or (name in self._known and TOOL_NAME.fullmatch(name))
        tool, kept = name if clear else "", arguments if len(arguments) <= MAX_CONTENT else None
        if kept is None and (tool in rules.grants or not rules.event.enforced):
            raise UsageError(f"The arguments are over {MAX_CONTENT >> 20} MiB: too much to record.")
        if tool in rules.limited:
            breach = argument_breach(rules, tool, arguments)
            if not (breach or veto or self._scanning):
                veto = "link" if escapes(self.policy.limits[tool], json.loads(arguments)) else None
        with recorder.lock:
            time, elsewhere = now(), None
            if rules.event.counters:
                elsewhere, decision = self._counted(tool, veto, bool(breach), cause, time)
            else:
                decision = decide(rules, tool, veto, bool(breach), ())
            unfit = None if tool else opaque(name[:10_000])
            event = ToolRequested(
                self.position, cause, lane, tool, veto, elsewhere, decision, kept, unfit
            )
            position = recorder.append(event, time)
        runs = decision == "allowed" or not rules.event.enforced
        return Intent(position, None if runs else denial(event, name, breach))

    def finish(
        self, call: int, ending: Ending, result: bytes | None, keep: int = MAX_CONTENT
    ) -> int | None:
        """Append how a call ended, unless the run has closed over it. `result` is JSON."""
        kept: bytes | Omitted | None = result
        if result is not None and len(result) > keep:
            kept = Omitted(len(result), blake3(result).digest())
        with self._recorder.lock:
            gates = self._recorder.run.gates
            if call not in gates.running:
                return None
            if self._shared and call in gates.followed:
                tool = gates.followed[call][1]
                rules = [rule for rule in self._rules.event.counters if follows(rule, tool)]
                with suppress(SakshiError):  # the tool has run, so its ending must be recorded
                    claim(self._shared, rules, tool, now(), lambda _: True)
            return self._recorder.append(ToolFinished(call, ending, kept))

    def _counted(
        self, tool: str, veto: Veto | None, breached: bool, cause: int | None, time: int
    ) -> tuple[tuple[int, ...] | None, Decision]:
        scope = self._recorder.run.gates.pools[self.position], cause if self._scanning else None

        def given(elsewhere: tuple[int, ...] | None) -> Decision:
            counts = counts_in(self._recorder.run.gates, scope, time, elsewhere)
            return decide(self._rules, tool, veto, breached, counts)

        if self._shared is None or given(None) != "allowed":
            return None, given(None)
        rules = self._rules.event.counters
        elsewhere = claim(self._shared, rules, tool, time, lambda seen: given(seen) == "allowed")
        return elsewhere, given(elsewhere)
