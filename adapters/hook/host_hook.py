"""Deciding and reporting one event of a coding agent's, which runs its tools in its own process."""

import dataclasses
import os
import time
from contextlib import suppress
from pathlib import Path
from threading import Condition

from msgspec.structs import replace

from sakshi.adapters.agent.approvals import POLL_S, answer_to, settle
from sakshi.adapters.agent.hook import report_to
from sakshi.adapters.agent.live_gate import LiveGate
from sakshi.adapters.agent.parameters import lookalike_argument
from sakshi.adapters.agent.questions import Question
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.agent.run import Arguments
from sakshi.adapters.agent.values import arguments_to_json
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.hook.channel import PASS, HookReply, Request
from sakshi.adapters.hook.history import History
from sakshi.adapters.hook.tool_names import BUILT_IN
from sakshi.adapters.hook.working_folder import go_to, veto_of
from sakshi.pipeline.errors import Denied
from sakshi.pipeline.events.conversation import Speaker
from sakshi.pipeline.events.tool import PolicySet, Veto
from sakshi.pipeline.formats.hooks import HOSTS, patched_paths
from sakshi.pipeline.stages.broker.limits import ANY_OTHER, Limit
from sakshi.pipeline.stages.broker.step import MAX_RUNNING, MAX_WAITING
from sakshi.pipeline.views.denials import DENIAL

# A host says nothing of a call that its user refuses, so the oldest open calls are given up.
MOST_RUNNING, MOST_WAITING = MAX_RUNNING // 4, MAX_WAITING // 2


def with_session_counts(policy: LoadedPolicy, session: str) -> LoadedPolicy:
    """So that a resumed session keeps its counts."""
    if policy.event.counters and policy.shared is None:
        return dataclasses.replace(policy, shared=f"hook/{session}")
    return policy


class StillWaitsError(Exception):
    """The host gets its answer now, and the call goes on waiting in the run."""

    def __init__(self, reply: HookReply) -> None:
        super().__init__(reply.reason)
        self.reply = reply


class HostHook:
    def __init__(
        self,
        run: Recording,
        policy: LoadedPolicy,
        request: Request,
        history: History,
        earlier: frozenset[str],
        turn: Condition,
    ) -> None:
        self._run, self._policy, self._history, self._turn = run, policy, history, turn
        self._event, self._project = request.event, request.project
        self._host, self._until = HOSTS[request.host], time.monotonic() + request.wait_s
        self._session, self._earlier = request.session_name, earlier
        run.tool_names.update(BUILT_IN)
        self._gate = run.gate(policy, approve=self._ask, earlier=earlier)

    def tell(self, speaker: Speaker, text: str) -> None:
        if text:
            self._gate.tell(speaker, text)

    def on_prompt(self) -> None:
        said = self._event.user_text
        self.tell("other" if self._history.is_models(self._run.mask(said)) else "user", said)
        self.tell("other", self._event.other_text)

    def before_call(self) -> HookReply:
        if (reply := self._decide()).decision == "deny" and self._event.call_id:
            self._history.denied_ids.add(self._event.call_id)
        return reply

    def after_call(self) -> None:
        event, arguments, gate = self._event, self._arguments(), self._gate
        given = arguments_to_json(arguments, decimals=True)
        call, may_be_rewritten = self._history.find(
            event.tool, self._run.mask.data(given), event.call_id, self._is_free
        )
        go_to(self._project, event.folder)
        if call is not None and (waiting := self._run.recorder.run.broker.waiting.get(call)):
            gate = self._gate_under(
                self._run.recorder.run.broker.policies[waiting.event.policy].event
            )
            call = self._answered_at_prompt(gate, call)
        elif (
            may_be_rewritten
            and not self._veto()
            and gate.intents.would_allow(event.tool, given, None, self._earlier)
        ):
            with suppress(Denied):
                call = gate.decide(event.tool, arguments)
        if call is None:
            # The host ran what nobody allowed. It counts as a call, and the run is not contained.
            watching, gate = (
                self._gate_under(replace(self._policy.event, enforced=False)),
                self._gate,
            )
            call = watching.decide(event.tool, arguments)
        report_to(gate, call, event.result, event.error)

    def _decide(self) -> HookReply:
        self._make_room()
        go_to(self._project, self._event.folder)
        arguments = self._arguments()
        veto = "earlier" if self._is_crowded_out(arguments) else self._veto()
        try:
            call = self._gate.decide(self._event.tool, arguments, veto)
        except Denied as denial:
            return HookReply("deny", str(denial))
        except StillWaitsError as waits:
            return waits.reply
        self._history.open_calls[call].call_id = self._event.call_id
        return PASS

    def _gate_under(self, rules: PolicySet) -> LiveGate:
        policy = with_session_counts(dataclasses.replace(self._policy, event=rules), self._session)
        return self._run.gate(policy, approve=self._ask)

    def _host_asks(self, rules: PolicySet) -> bool:
        return bool(self._host.can_ask and rules.approvers and rules.approvers.client)

    def _is_free(self, argument: str) -> bool:
        limits, anything = self._policy.limits.get(self._event.tool), Limit(optional=True)
        return limits is None or limits.get(argument, limits.get(ANY_OTHER)) == anything

    def _ask(self, question: Question) -> None:
        """Return once an approver has answered, or else raise what the host is to be told."""
        waiting = self._history.open_calls[question.event]
        waiting.call_id, waiting.folder = self._event.call_id, str(Path.cwd())
        why, intents = f"It waits because {'; '.join(question.reasons)}.", self._gate.intents
        if self._host_asks(self._policy.event):
            raise StillWaitsError(HookReply("ask", f"sakshi's policy asks about this call. {why}"))
        denied = f"{DENIAL} {question.tool!r} until a person approves it. {why}"
        if not (self._policy.event.approvers and self._policy.event.approvers.keys):
            intents.answer(question.event, "cancelled")
            nobody = f"{self._host.title} cannot ask, and the policy has no approvals.keys."
            raise Denied(f"{denied} {nobody}", question.tool, "unapproved")
        while answer_to(intents, question.event) is None:
            if time.monotonic() >= self._until:
                command = f"sakshi approve {question.run[:12]}:{question.event}"
                then = f"If you need it, ask the user to run `{command}`, and then repeat the call."
                raise StillWaitsError(HookReply("deny", f"{denied} {then}"))
            self._turn.wait(POLL_S)
        go_to(self._project, self._event.folder)  # other calls have come meanwhile

    def _answered_at_prompt(self, gate: LiveGate, call: int) -> int | None:
        """A result is the only sign that the user said yes. None if that does not count.

        `gate` has the policy that asked, which may have been edited since.
        """
        intents = gate.intents
        go_to(self._project, self._history.open_calls[call].folder or self._event.folder)
        with suppress(Denied):
            if self._host_asks(intents.policy.event):
                settle(intents, call, answer_to(intents, call) or "approved")
                return call
            settle(intents, call, "cancelled")
        return None

    def _make_room(self) -> None:
        broker, intents = self._run.recorder.run.broker, self._gate.intents
        if len(broker.running) >= MOST_RUNNING:
            intents.finish(min(broker.running), "unknown", None)
        if len(broker.waiting) >= MOST_WAITING:
            with suppress(Denied):
                settle(intents, min(broker.waiting), "cancelled")

    def _arguments(self) -> Arguments:
        """A patch names its files inside its text, where no limit on a folder could see them."""
        tool, arguments, folder = self._event.tool, self._event.arguments, self._event.folder
        if tool != "apply_patch" or "paths" not in self._policy.limits.get(tool, ["paths"]):
            return arguments
        start = "" if os.path.realpath(folder) == self._project else folder
        patched = patched_paths(str(arguments.get("command")))
        # Path would tidy each one up, and a limit must see it as the host will.
        return arguments | {"paths": [os.path.join(start, path) for path in patched]}  # noqa: PTH118

    def _veto(self) -> Veto | None:
        limits = self._policy.limits.get(self._event.tool, {})
        if lookalike_argument(self._event.arguments, Limit(fields=limits)):
            return "lookalike"
        return veto_of(self._event, self._project, limits)

    def _is_crowded_out(self, arguments: Arguments) -> bool:
        """A call at the host's prompt is counted only at its result, so its share is kept free.

        One that the user refused stays open, and keeps its share until the next prompt.
        """
        waiting = self._run.recorder.run.broker.waiting.items()
        asked = [each.event for at, each in waiting if at > self._history.last_prompt]
        if not (asked and self._host_asks(self._policy.event)):
            return False
        given = arguments_to_json(arguments, decimals=True)
        return self._gate.intents.overspends_with(asked, self._event.tool, given)
