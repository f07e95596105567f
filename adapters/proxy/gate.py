"""Deciding and recording the requests of every connection, in the proxy's one run."""

import json
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

from blake3 import blake3

from sakshi.adapters.agent.approvals import check_answerable
from sakshi.adapters.agent.intents import MAX_CONTENT, Intent, Intents
from sakshi.adapters.agent.parameters import misnamed_argument
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import RESOURCE, TOOL_NAME, LoadedPolicy
from sakshi.adapters.proxy.methods import TASKS, PolicyRequest, check_spelling, needs_exact_names
from sakshi.adapters.proxy.policy_file import PolicyFile
from sakshi.adapters.proxy.waiting_calls import Outcome, WaitingCalls
from sakshi.adapters.serving.keeping import DelayedSave
from sakshi.adapters.serving.notes import note_once
from sakshi.adapters.serving.policy_draft import PolicyDraft
from sakshi.adapters.system.credentials import settings_secrets
from sakshi.adapters.system.masking import Masker
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import Denied
from sakshi.pipeline.events.agent import AgentStepped
from sakshi.pipeline.events.tool import Ending, ToolRequested, Veto
from sakshi.pipeline.formats.jsonrpc import (
    INVALID_PARAMS,
    Json,
    Members,
    Refused,
    dump,
    members,
    part,
    value_of,
)
from sakshi.pipeline.stages.broker.limits import Limit
from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.views.denials import why_denied

_SAVE_WITHIN_S = 0.001
_MAX_KNOWN = 10_000
_MAX_PAUSED = 1024
_MAX_PAUSE_S = 3600


class _Paused(NamedTuple):
    """A call whose server has asked for input. It goes on in a later request, as the same call."""

    sequel: bytes
    since: float


class ProxyGate:
    def __init__(
        self,
        run: Recording,
        file: PolicyFile,
        keep: int,
        mask: Masker,
        draft: PolicyDraft | None,
    ) -> None:
        self._run, self._keep, self._mask, self._draft = run, keep, mask, draft
        self.known, run.mask = {RESOURCE}, mask
        self._file, self.enforced = file, file.first.event.enforced
        self.may_change = file.is_watched
        self._by_policy: dict[int, Intents] = {}  # a call ends under the policy that let it run
        self._excused: set[int] = set()  # running calls that were approved despite an order rule
        self._paused: dict[int, _Paused] = {}
        self._unstored = False
        self._saving = DelayedSave(run, _SAVE_WITHIN_S)  # no reply waits for the store
        self._told: set[tuple[str, str]] = set()
        recorded = run.recorder.run.broker.policies  # a run that was taken up again has some
        latest = max(recorded, default=None)
        unchanged = latest is not None and recorded[latest].event == file.first.event
        self._use(file.first, latest if unchanged else None)
        self.waiting = WaitingCalls(self._intents)
        run.recorder.commit()

    @property
    def policy(self) -> LoadedPolicy:
        return self._intents.policy

    def change_policy(self, policy: LoadedPolicy) -> None:
        self._use(policy, None)
        self._run.save()
        self.waiting.move_to(self._intents)

    def _use(self, policy: LoadedPolicy, position: int | None) -> None:
        recorder = self._run.recorder
        check_answerable(policy, recorder, has_prompt=True)
        position = recorder.append(policy.event) if position is None else position
        self._intents = Intents(recorder, policy, self.known, position, mask=self._mask)
        self._by_policy[position] = self._intents
        self._fitting: dict[str, Json] = {}  # the definitions that their limits are known to fit
        self.needs_schemas = self.enforced and any(
            needs_exact_names(Limit(fields=fields)) for fields in policy.limits.values()
        )
        self._file.now_in_force(policy)

    def _intents_of(self, call: int) -> Intents:
        running = self._run.recorder.run.broker.running.get(call)
        return self._by_policy[running.policy] if running else self._intents

    def conversation(self, client: str, name: str) -> int | None:
        return self._run.conversation(client, name) if client or name else None

    def is_granted(self, name: str, arguments: bytes | None) -> bool:
        """Whether it is to be shown. Watching hides nothing."""
        return not self.enforced or self._intents.is_granted(name, arguments)

    def offered(self, name: str) -> None:
        """A name that the server lists is not the model's invention, so it is recorded in clear."""
        if len(self.known) < _MAX_KNOWN and TOOL_NAME.fullmatch(name):
            self.known.add(name)

    def check_limits(self, name: str, definition: Json | None) -> None:
        """A limit on an argument that the tool lacks may leave the one that was meant open."""
        policy = self._intents.policy
        if definition is None or self._fitting.get(name) is definition:
            return
        if (fault := misnamed_argument(name, policy, definition.get("inputSchema"))) is None:
            self._fitting[name] = definition
        elif self.enforced:
            raise Denied(f"The policy does not fit {name[:80]!r}: {fault}", name, "arguments")
        else:
            note_once(f"sakshi: {fault}")

    def admit(self, ask: PolicyRequest, params: Json, veto: Veto | None) -> Intent:
        """Append the intent of a call that runs or waits, or raise. `sync` before forwarding."""
        if self._unstored:  # intents would otherwise pile up in memory while the disk is full
            self.sync()
        if self.enforced and (limits := self._intents.policy.limits.get(ask.name)):
            check_spelling(ask.arguments, Limit(fields=limits))
        state, stray = params.get("requestState"), False
        if state is not None or "inputResponses" in params:
            sequel = _sequel(ask, state)
            call = next((c for c, paused in self._paused.items() if paused.sequel == sequel), None)
            if call is not None and not veto:
                self.pass_on(params.get("inputResponses"), [(call, ask)])
                del self._paused[call]
                return Intent(call, None)
            stray = call is None and state is not None
        self.waiting.make_way_for(ask)
        arguments = dump(ask.arguments)
        intent = self._intents.request(
            ask.name, arguments, "unknown" if stray else veto, conversation=ask.conversation
        )
        if denial := intent.denial:
            self._run.save()
            if stray and denial.reason == "vetoed":
                raise Refused(INVALID_PARAMS, "This continues no call with these arguments.")
            raise denial
        self._file.notice_call(ask.name, arguments)
        if self._draft and veto != "unknown":
            self._draft.add(ask.name, arguments, ask.conversation)
        if not self.enforced:
            self._warn(ask.name)
        if "inputResponses" in params:
            self._answered(params["inputResponses"])
        return intent

    def settle(self, call: int, ask: PolicyRequest, outcome: Outcome) -> None:
        """End a call's wait, and raise unless it is to run. `sync` before forwarding."""
        try:
            self.waiting.settle(call, outcome)
        finally:
            self._saving.soon()
        if self._intents.rules_out(call, ask.name, ask.conversation):
            self._excused.add(call)

    def _warn(self, name: str) -> None:
        """With no grants a draft is being made, and there is no policy to try."""
        run = self._run.recorder.run
        if not isinstance(event := run.event, ToolRequested) or event.decision == "allowed":
            return
        if self._intents.policy.event.grants and (event.tool, event.decision) not in self._told:
            self._told.add((event.tool, event.decision))
            why = why_denied(run.broker.objections, event.decision)
            note(
                f"sakshi: let {name[:80]!r} through, although {why}. "
                f"{run.broker.tallies.would_deny:,} would have been denied so far."
            )

    def sum_up(self) -> None:
        gates = self._run.recorder.run.broker
        if not self.enforced and self._intents.policy.event.grants:
            calls = counted(gates.decisions, "tool call")
            note(f"sakshi: {calls}, {gates.tallies.would_deny:,} would have been denied.")

    def became_a_task(self) -> None:
        if self._draft:
            self._draft.add(TASKS, None)

    def asked(self, questions: Any) -> None:
        """Record what the server asks of the client: by sampling, elicitation or for its roots."""
        if questions:
            self._observe("mcp:question", questions, self._mask)

    def pass_on(self, answers: Any, calls: Iterable[tuple[int, PolicyRequest]]) -> None:
        """Record the client's answers, or raise. Any of these running calls may get them.

        An answer can hold what the client has read since, so the order rules apply again.
        """
        for call, ask in calls:
            intents = self._intents_of(call)
            if intents.rules_out(call, ask.name, ask.conversation, approved=call in self._excused):
                again = intents.request(
                    ask.name, dump(ask.arguments), conversation=ask.conversation
                )
                # A person would be shown the call, but not the answer, so nobody is asked.
                denial = (
                    intents.answer(again.position, "cancelled") if again.waits else again.denial
                )
                if denial:
                    self._run.save()
                    raise denial
                self.end(again.position, "unrun")  # the rule's window has just closed
        if answers:
            self._file.notice_call("mcp:answer", dump(answers))
            self._answered(answers)
            self.sync()

    def _answered(self, answers: Any) -> None:
        """A server must not ask for a password in a form, but some do."""
        typed = settings_secrets([a for a in part(answers).values() if "action" in part(a)])
        self._observe("mcp:answer", answers, self._mask.including(typed) if typed else self._mask)

    def _observe(self, name: str, value: Any, mask: Masker) -> None:
        if len(state := mask.data(dump(value))) > self._keep:
            state = dump({"size": len(state), "blake3": blake3(state).hexdigest()})
        self._run.recorder.append(AgentStepped(None, 0, name.encode(), state))
        self._saving.soon()

    def sync(self) -> None:
        self._unstored = True
        self._run.sync()
        self._unstored = False
        self._saving.cancel()

    def paused(self, call: int, ask: PolicyRequest, result: Members) -> bool:
        """Whether this result of a call only asks for input."""
        if value_of(result, "resultType") != "input_required":
            return False
        self.asked(value_of(result, "inputRequests"))
        sequel = _sequel(ask, value_of(result, "requestState"))
        self._paused[call] = _Paused(sequel, time.monotonic())
        self.expire()
        return True

    def replied(self, call: int, reply: Members) -> None:
        if "result" not in reply:
            error = part(value_of(reply, "error"))
            return self.end(call, "raised", _failure("mcp.Error", error.get("message"), error))
        if not value_of(members(reply["result"]), "isError"):
            return self.end(call, "returned", bytes(reply["result"]))
        result = part(value_of(reply, "result"))
        blocks = result.get("content")
        text = part(blocks[0]).get("text", "") if isinstance(blocks, list) and blocks else ""
        return self.end(call, "raised", _failure("mcp.ToolError", text, result))

    def end(self, call: int, ending: Ending, result: bytes | None = None) -> None:
        running = self._run.recorder.run.broker.running.get(call)
        if self._draft and running and result and ending == "returned":
            self._draft.returned(running.tool, result, running.conversation)
        keep = MAX_CONTENT if self._is_evidence(call) else self._keep
        self._intents_of(call).finish(call, ending, result, keep)
        self._excused.discard(call)
        self._saving.soon()

    def _is_evidence(self, call: int) -> bool:
        """Whether later decisions rest on this call's result, which must then be in the log."""
        broker = self._run.recorder.run.broker
        if not broker.tracking.origins or (running := broker.running.get(call)) is None:
            return False
        terms = broker.policies[running.policy].terms
        return broker.tracking.passages or bool(terms and running.tool in terms.fields)

    def expire(self) -> None:
        """Give up, oldest first, on calls that their clients have not continued."""
        while self._paused:
            call, paused = next(iter(self._paused.items()))
            if len(self._paused) <= _MAX_PAUSED and time.monotonic() < paused.since + _MAX_PAUSE_S:
                return
            del self._paused[call]
            self.end(call, "cancelled")


def _sequel(ask: PolicyRequest, state: Any) -> bytes:
    return blake3(json.dumps([ask, state], sort_keys=True).encode()).digest()


def _failure(kind: str, text: object, whole: Json) -> bytes:
    """In the form in which a Python tool's exception is recorded."""
    return dump({"type": kind, "text": str(text), "args": [whole]})
