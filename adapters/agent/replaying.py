"""Running an agent again against a recorded run. Nothing executes, and nothing is recorded."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from pathlib import Path
from types import TracebackType
from typing import Any, Protocol, TypeVar

from sakshi.adapters.agent.questions import Approve
from sakshi.adapters.agent.recorded_calls import (
    Action,
    RecordedCall,
    RecordedCalls,
    draw_action,
    model_action,
    step_action,
    tool_action,
    untaken,
)
from sakshi.adapters.agent.replay_order import ReplayOrder
from sakshi.adapters.agent.run import Arguments, ModelRecorder, Run, ToolGate
from sakshi.adapters.agent.signatures import bindings
from sakshi.adapters.agent.values import (
    arguments_to_json,
    class_name,
    error_from_json,
    from_json,
    to_json,
)
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.log.sources import locate, read_intact
from sakshi.adapters.receipts.verification_policy import verification_policy_of
from sakshi.adapters.system.masking import environment_masker
from sakshi.adapters.system.program_hash import Name
from sakshi.adapters.targets.target import Answered
from sakshi.pipeline.content import Identity, Omitted, Request
from sakshi.pipeline.errors import Diverged, EvidenceError, RecordedError, UsageError
from sakshi.pipeline.events.agent import AgentDrew
from sakshi.pipeline.events.conversation import Speaker
from sakshi.pipeline.events.model import ModelDeclared, ModelFailed, ModelReplied
from sakshi.pipeline.events.tool import PolicySet, ToolFinished, ToolRequested, Veto
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.stages.broker.limits import POSITIONAL
from sakshi.pipeline.verify.run import verdict_on
from sakshi.pipeline.views.approvals import Approval
from sakshi.pipeline.views.denials import denial

T = TypeVar("T")
CANCELLATION_WAIT_S = 60


def replay(
    run_or_file: Name, *, trust: Name | Iterable[Name] | None = None, types: Iterable[type] = ()
) -> "Replaying":
    """Open a recorded run, or a receipt that discloses it, in place of `sakshi.record`.

    Tool results, entropy and model replies come from the log. The first thing that the agent does
    differently raises `Diverged`, and so does leaving the `with` block with events left over.
    `types` are your own classes among the results and exceptions.
    """
    script = RecordedCalls(environment_masker())
    return Replaying(read_for_replay(run_or_file, trust, script), script, types)


class Script(Protocol):
    withheld: int | None  # the first event whose content a replay would need

    def watch(self, run: RunState) -> None: ...


def read_for_replay(run_or_file: Name, trust: Name | Iterable[Name] | None, script: Script) -> str:
    """Verify an agent's run, show it to `script`, and give its id."""
    verify_policy = verification_policy_of(trust)
    with locate(run_or_file) as source:
        intact = read_intact(source, str(run_or_file), script.watch)
    verdict = verdict_on(intact, verify_policy)
    if not verdict.authority_ok:
        fix = "Pass trust=[...], or --trust on the command line."
        raise EvidenceError(f"{run_or_file} cannot be replayed. {verdict.reasons[0]} {fix}")
    if verdict.kind != "agent":
        raise UsageError(f"{run_or_file} is a {verdict.kind} run, not an agent's.")
    if script.withheld is not None:
        raise _withheld(script.withheld)
    return intact.lifecycle.id.hex()


def _withheld(position: int) -> UsageError:
    return UsageError(
        f"The content of event {position} is withheld, so it cannot be replayed. "
        "Export the run with `--disclose all`."
    )


class Replaying(Run):
    replaying = True

    def __init__(self, id_: str, script: RecordedCalls, types: Iterable[type]) -> None:
        super().__init__()
        self.id, self.script = id_, script
        self.types.update({class_name(kind): kind for kind in types})
        self.turns = ReplayOrder(script)

    def gate(
        self,
        policy: LoadedPolicy,
        *,
        cleartext: bool = False,
        conversation: str | None = None,
        approve: Approve | None = None,
        earlier: frozenset[str] = frozenset(),
    ) -> ToolGate:
        return _Gate(self, policy.event)

    @property
    def approvals(self) -> tuple[Approval, ...]:
        return tuple(self.script.approvals.found)

    def model_recorder(self, declared: ModelDeclared) -> ModelRecorder:
        assert declared.identity is not None, "a running agent knows its model"
        return _ModelReplay(self, declared.identity)

    def entropy(self, source: str, draw: Callable[[], T]) -> T:
        recorded = self.in_turn(self.script.take(draw_action(str(source))))
        assert isinstance(recorded.event, AgentDrew)
        value: T = from_json(self.content(recorded.event.value, recorded.position), self.types)
        return value

    def step(self, name: str, state: Any = None) -> None:
        self.in_turn(self.script.take(step_action(str(name), to_json(state))))

    def close(self) -> None:
        if recorded := self.script.first_untaken():
            self.script.diverge(untaken(recorded), recorded.position)
        if self.script.divergence:  # also one that the agent caught and carried on from
            raise self.script.divergence

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """The agent's own error is left to speak for itself, unless a divergence came first."""
        self._leave()
        ended = error is None or (isinstance(error, SystemExit) and not error.code)
        if ended or (self.script.divergence and not isinstance(error, Diverged)):
            self.close()

    def content(self, data: bytes | Omitted | None, position: int) -> bytes:
        if isinstance(data, Omitted):
            raise UsageError(
                f"Event {position} had {data.size:,} bytes, which was too large to record."
            )
        if data is None:
            raise _withheld(position)
        return data

    def ending_of(self, recorded: RecordedCall) -> ToolFinished | ModelReplied | ModelFailed:
        if recorded.ending is None or getattr(recorded.ending, "ending", None) == "unknown":
            message = f"The recorded run ends without the outcome of event {recorded.position}."
            raise self.script.diverge(message, recorded.position)
        return recorded.ending

    def error_of(self, data: bytes | Omitted | None, position: int) -> BaseException:
        try:
            return error_from_json(self.content(data, position), self.types)
        except (ValueError, KeyError, TypeError):  # an integration may record an error its own way
            return RecordedError(f"Event {position} records an error.")

    def in_turn(self, recorded: RecordedCall) -> RecordedCall:
        self.turns.wait(recorded)
        return recorded

    async def in_turn_on_loop(self, recorded: RecordedCall) -> RecordedCall:
        if recorded.cancelled:
            await asyncio.sleep(CANCELLATION_WAIT_S)  # the agent's own timeout should come first
            position = recorded.position
            message = f"Event {position} was cancelled when recorded, but not in the replay."
            raise self.script.diverge(message, recorded.position)
        await self.turns.wait_on_loop(recorded)
        return recorded


class _Gate:
    def __init__(self, run: Replaying, policy: PolicySet) -> None:
        self._run, self._policy = run, policy

    def tell(self, speaker: Speaker, text: str) -> None:
        """Decisions come from the log, so a replay has no use for it."""

    def call(
        self,
        tool: str,
        arguments: Arguments,
        execute: Callable[[Arguments], T],
        veto: Veto | None = None,
    ) -> T:
        result: T = self._result(tool, self._run.in_turn(self._take(tool, arguments)))
        return result

    async def acall(
        self,
        tool: str,
        arguments: Arguments,
        execute: Callable[[Arguments], Awaitable[T]],
        veto: Veto | None = None,
    ) -> T:
        result: T = self._result(tool, await self._run.in_turn_on_loop(self._take(tool, arguments)))
        return result

    def _take(self, tool: str, arguments: Arguments) -> RecordedCall:
        script = self._run.script
        recorded = script.take(self._act(tool, arguments))
        event = recorded.event
        assert isinstance(event, ToolRequested)
        if _portable(script.policies[event.policy]) != _portable(self._policy):
            message = f"The policy is not the one that event {event.policy} recorded."
            raise script.diverge(message, event.policy)
        return recorded

    def _act(self, tool: str, arguments: Arguments) -> Action:
        """A limited tool's positional arguments were recorded by name, where they had one."""
        script, forms = self._run.script, [arguments]
        if isinstance(arguments.get(POSITIONAL), list):
            recorded = script.argument_names.get(tool, ())
            forms += (form for names in recorded for form in bindings(arguments, names))
        written = [arguments_to_json(form, decimals=True) for form in forms]
        tagged = map(arguments_to_json, forms)  # as 0.1.0 recorded a Decimal
        acts = {each: tool_action(tool, each) for each in dict.fromkeys([*written, *tagged])}
        likeliest = acts[written[:2][-1]]
        return (
            next(filter(script.expects, acts.values()), likeliest) if len(acts) > 1 else likeliest
        )

    def _result(self, tool: str, recorded: RecordedCall) -> Any:
        if recorded.denial:
            raise denial(tool, *recorded.denial)
        ending = self._run.ending_of(recorded)
        assert isinstance(ending, ToolFinished)
        if ending.ending != "returned":
            raise self._run.error_of(ending.result, recorded.ended_at)
        return from_json(self._run.content(ending.result, recorded.ended_at), self._run.types)


@lru_cache(maxsize=64)
def _portable(policy: PolicySet) -> object:
    """The policy without the full paths of its folders, which differ from machine to machine.

    Decisions come from the log, so neither the rules' version nor the approvers matter.
    """

    def relative(members: dict[str, Any]) -> dict[str, Any]:
        if isinstance(folders := members.get("folder"), list):
            members["folder"] = [name for name in folders if not Path(name).is_absolute()]
        return members

    limits = json.loads(policy.limits or b"{}", object_hook=relative)
    return policy.enforced, policy.grants, policy.counters, limits, policy.sources or b"{}"


class _ModelReplay:
    def __init__(self, run: Replaying, model: Identity) -> None:
        self._run, self._model = run, model

    def call(
        self, request: Request, execute: Callable[[], Answered], settings: object = None
    ) -> Answered:
        return self._answer(
            self._run.in_turn(self._run.script.take(model_action(self._model, request)))
        )

    async def acall(
        self, request: Request, execute: Callable[[], Awaitable[Answered]], settings: object = None
    ) -> Answered:
        recorded = self._run.script.take(model_action(self._model, request))
        return self._answer(await self._run.in_turn_on_loop(recorded))

    def _answer(self, recorded: RecordedCall) -> Answered:
        ending = self._run.ending_of(recorded)
        if isinstance(ending, ModelFailed):
            raise self._run.error_of(ending.detail, recorded.ended_at)
        assert isinstance(ending, ModelReplied)
        if ending.reply is None:
            raise _withheld(recorded.ended_at)
        return Answered(ending.finish, ending.reply, ending.computation, ending.usage)
