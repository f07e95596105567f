"""Deciding and recording tool calls under one policy. Every gate in sakshi is built on this."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from blake3 import blake3
from msgspec.structs import replace

from sakshi.adapters.agent.earlier_calls import veto_by_earlier
from sakshi.adapters.agent.shared_counts import SharedCounts
from sakshi.adapters.agent.symlinks import Disk
from sakshi.adapters.agent.values import sorted_json
from sakshi.adapters.config.policy import TOOL_NAME, LoadedPolicy
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.register import Register
from sakshi.adapters.system.clock import now
from sakshi.adapters.system.masking import Masker
from sakshi.pipeline.content import Omitted
from sakshi.pipeline.errors import Denied, SakshiError, UsageError
from sakshi.pipeline.events.tool import (
    Answer,
    Decision,
    Ending,
    Rule,
    ToolAnswered,
    ToolFinished,
    ToolRequested,
    Veto,
)
from sakshi.pipeline.patterns import matcher
from sakshi.pipeline.stages.broker.counters import charged, count, covers, follows
from sakshi.pipeline.stages.broker.counting import amounts_in, count_of
from sakshi.pipeline.stages.broker.decisions import (
    VETOES,
    argument_objections,
    objections_to,
    other_objections,
)
from sakshi.pipeline.stages.broker.denylist import PATTERN_FLAGS
from sakshi.pipeline.stages.broker.limits import MASK, Limit
from sakshi.pipeline.stages.broker.objections import Objection, Path, decide
from sakshi.pipeline.stages.broker.state import BrokerState, Call
from sakshi.pipeline.stages.broker.step import MAX_WAITING, after_answer, call_of, weight_at_start
from sakshi.pipeline.store.codec import opaque
from sakshi.pipeline.strict_json import plain_json
from sakshi.pipeline.views.denials import denial

MAX_CONTENT = 16 << 20  # of a call's arguments, and of a result that is kept whole
Counts = tuple[int, ...] | None


class Intent(NamedTuple):
    position: int
    denial: Denied | None  # None if the call is to run, or waits
    waits: bool = False  # for a person. `Intents.answer` then says whether it may run.


class Intents:
    """Appends events, and leaves it to the caller to commit them."""

    def __init__(
        self,
        recorder: Recorder,
        policy: LoadedPolicy,
        known: Container[str] = (),
        position: int | None = None,
        *,
        mask: Masker | None = None,
    ) -> None:
        """With `position`, the policy is already in the run.

        A model can put anything in a name, so only granted and `known` ones are clear fields.
        Calls are decided on their real arguments, and recorded under `mask`.
        """
        self.recorder, self.policy, self._known = recorder, policy, known
        if position is None:  # a run that was taken up again may hold it
            recorded = recorder.run.broker.policies.items()
            position = next((at for at, each in recorded if each.event == policy.event), None)
        self.position = recorder.append(policy.event) if position is None else position
        self._rules = recorder.run.broker.policies[self.position]
        self._scanning = recorder.lifecycle.opened.kind == "scan"
        self._mask = mask or Masker()
        self._masked = self._mask.data
        self._started: dict[int, int] = {}  # when each running call was counted
        self._unattended: set[int] = set()  # waiting calls whose caller has gone
        if not self._scanning:
            waiting = recorder.run.broker.waiting.items()
            self._unattended = {at for at, each in waiting if each.event.policy == self.position}
        self._shared = None
        if policy.shared is not None and policy.event.enforced and not self._scanning:
            register = Register(recorder.store, recorder.key, f"counters/{policy.shared}")
            self._shared = SharedCounts(register, policy.event.counters)

    def is_granted(self, tool: str, arguments: bytes | None = None) -> bool:
        """Whether a call could ever be allowed, for hiding what could not. Nothing is recorded."""
        call = Call(self.position, None, tool)
        found = argument_objections(self.recorder.run.broker, call, arguments) if arguments else ()
        return tool in self._rules.grants and decide(found) != "arguments"

    def would_allow(
        self, name: str, arguments: bytes, conversation: int | None, earlier_tools: frozenset[str]
    ) -> bool:
        """Whether this call would run if it were made now. Nothing is recorded or counted."""
        call, time, run = Call(self.position, conversation, name), now(), self.recorder.run
        if not self._rules.event.enforced:
            return True
        if name not in self._rules.grants:
            return False
        found, veto = self._checked(call, arguments)
        age_s = (time - self.recorder.lifecycle.time) / 1e6
        veto = veto or veto_by_earlier(run.broker, call, arguments, earlier_tools, age_s, _links())
        shared = self._claim(call, time, lambda _: 0) if self._shared else None
        return not _objections(run.broker, call, time, arguments, veto, found, shared)

    def request(
        self,
        name: str,
        arguments: bytes,
        veto: Veto | None = None,
        cause: int | None = None,
        lane: int = 0,
        conversation: int | None = None,
        earlier_tools: frozenset[str] = frozenset(),
    ) -> Intent:
        """Decide a call and append its intent. `arguments` is a JSON object."""
        rules, recorder = self._rules, self.recorder
        clear = name in rules.grants or (name in self._known and TOOL_NAME.fullmatch(name))
        tool, kept = name if clear else "", arguments if len(arguments) <= MAX_CONTENT else None
        if kept is None and (tool in rules.grants or not rules.event.enforced):
            raise UsageError(f"The arguments are over {MAX_CONTENT >> 20} MiB: too much to record.")
        call = Call(self.position, cause if self._scanning else conversation, tool, self._scanning)
        found: list[Objection] = []
        if tool in rules.limited:  # outside the lock, since it may walk the disk
            found, link = self._checked(call, arguments)
            veto = link if link == "link" and veto and VETOES[veto].ask else veto or link
        if earlier_tools and (veto is None or VETOES[veto].ask) and tool in rules.grants:
            age_s, broker = (now() - recorder.lifecycle.time) / 1e6, recorder.run.broker
            veto = veto_by_earlier(broker, call, arguments, earlier_tools, age_s, _links()) or veto
        kept, unfit = (
            kept and self._masked(kept),
            None if tool else self._masked(opaque(name[:10_000])),
        )
        is_masked = kept is not None and kept != arguments
        if is_masked and tool in rules.grants and self._is_garbled(tool, arguments, kept):
            veto = "masked"
        with recorder.lock:
            time, broker, elsewhere = now(), recorder.run.broker, None
            decision: Decision = "allowed"
            if rules.terms and rules.terms.uses_history:
                found = argument_objections(broker, call, arguments)
            if found or veto or rules.event.counters or tool not in rules.grants:
                objections = partial(_objections, broker, call, time, arguments, veto, found)
                elsewhere, found = self._counted(call, arguments, time, objections)
                decision = decide(found)
            # A model could hide any text from the person by giving it the shape of a key.
            if (
                decision == "ask"
                and is_masked
                and kept != self._mask.without_shapes().data(arguments)
            ):
                veto = "masked"
                found = _objections(broker, call, time, arguments, veto, [], elsewhere)
                decision = decide(found)
            waits = decision == "ask" and rules.event.enforced and not self._scanning
            if waits and (earlier := self._room_to_wait(call, arguments)) is not None:
                return Intent(earlier, None, True)
            event = ToolRequested(
                self.position,
                cause,
                lane,
                conversation,
                tool,
                veto,
                elsewhere,
                decision,
                kept,
                unfit,
            )
            position = recorder.append(event, time)
            if decision == "allowed" and rules.event.counters and not self._scanning:
                self._started[position] = time
        if decision == "allowed" or waits or not rules.event.enforced:
            return Intent(position, None, waits)
        return Intent(position, denial(name, found, decision))

    def _is_garbled(self, tool: str, real: bytes, recorded: bytes | None) -> bool:
        """Whether masking has merged two names or changed an amount that the fold must read."""
        rules = self._rules.event.counters
        if amounts_in(rules, tool, real) != amounts_in(rules, tool, recorded):
            return True
        if tool in self._rules.limited or self.recorder.run.broker.tracking.origins:
            try:
                plain_json(recorded or b"")
            except ValueError:
                return True
        return False

    def leave_waiting(self, call: int) -> None:
        """Its caller has gone. The same call, when it is made again, takes up the wait."""
        with self.recorder.lock:
            if call in self.recorder.run.broker.waiting:
                self._unattended.add(call)

    def _room_to_wait(self, call: Call, arguments: bytes | None) -> int | None:
        """The same call, if it is already waiting with nobody to run it. A masked one never is."""
        waiting = self.recorder.run.broker.waiting
        has_mask = MASK.encode() in (arguments or b"")
        for position in sorted(self._unattended.intersection(waiting)):
            event = waiting[position].event
            if now() > waiting[position].deadline:
                self.answer(position, "expired")
            elif call_of(event) == call and not has_mask and _are_equal(event.arguments, arguments):
                self._unattended.remove(position)
                return position
        if len(self.recorder.run.broker.waiting) >= MAX_WAITING:
            why = f"{MAX_WAITING} calls are already waiting for a person"
            raise denial(call.tool, [Objection("unapproved", why)], "unapproved")
        return None

    def answer(
        self,
        call: int,
        answer: Answer,
        approver: bytes | None = None,
        signature: bytes | None = None,
    ) -> Denied | None:
        """End a call's wait. None if it is now to run: sync first, as for any intent."""
        with self.recorder.lock:
            if (waiting := self.recorder.run.broker.waiting.get(call)) is None:
                raise UsageError("The run has closed, so nothing more can be done in it.")
            asked, time, broker = waiting.event, now(), self.recorder.run.broker
            self._unattended.discard(call)
            if time > waiting.deadline:
                answer, approver, signature = "expired", None, None
            # A link may have been made while the call waited.
            link = self._checked(call_of(asked), asked.arguments or b"{}")[1]
            event = ToolAnswered(call, answer, approver, signature, link, None, "allowed")
            elsewhere, found = self._counted(
                call_of(asked),
                asked.arguments,
                time,
                lambda shared: after_answer(broker, time, replace(event, elsewhere=shared)),
            )
            decision = decide(found)
            self.recorder.append(replace(event, elsewhere=elsewhere, decision=decision), time)
            if decision != "allowed":
                return denial(asked.tool, found, decision)
            self._started[call] = time
            return None

    def finish(
        self, call: int, ending: Ending, result: bytes | None, keep: int = MAX_CONTENT
    ) -> int | None:
        """Append how a call ended, unless the run has closed over it. `result` is JSON."""
        result = result and self._masked(result)
        kept: bytes | Omitted | None = result
        if result is not None and len(result) > keep:
            kept = Omitted(len(result), blake3(result).digest())
        with self.recorder.lock:
            broker = self.recorder.run.broker
            self._started.pop(call, None)
            if (running := broker.running.get(call)) is None:
                return None
            if kept is None and broker.tracking.origins and ending in ("returned", "raised"):
                kept = b"null"  # no result would look like one that is withheld
            if self._shared and any(follows(r, running.tool) for r in self._rules.event.counters):
                with suppress(SakshiError):  # the tool has run, so its ending must be recorded
                    self._claim(running, now(), lambda rule: follows(rule, running.tool))
            return self.recorder.append(ToolFinished(call, ending, kept))

    def rules_out(
        self, position: int, tool: str, conversation: int | None = None, *, approved: bool = False
    ) -> bool:
        """Whether other calls now make an order rule deny this one, which may have ended.

        For an `approved` call, the rules that only ask are left out.
        """
        rules = self._rules.event.counters
        if not self._rules.event.enforced or not any(rule.kind == "order" for rule in rules):
            return False
        with self.recorder.lock:
            broker, time = self.recorder.run.broker, now()
            call = Call(self.position, conversation, tool)
            others = {at: each for at, each in broker.running.items() if at != position}
            counts = self._counts(replace(broker, running=others), call, time)
            started = self._started.get(position)

        def its_share(rule: Rule) -> int:
            if started is None or not covers(rule.counts, call.tool):
                return 0
            return count(rule, charged(rule, (), started), time)

        return any(
            rule.kind == "order" and 0 < rule.limit <= n - its_share(rule)
            for rule, n in zip(rules, counts, strict=True)
            if covers(rule.denies, call.tool) and not (approved and rule.ask)
        )

    def overspends_with(self, others: Sequence[ToolRequested], name: str, arguments: bytes) -> bool:
        """Whether a budget has room for this call only so long as these waiting ones do not run."""
        rules, call = self._rules.event.counters, Call(self.position, None, name)

        def share(rule: Rule, tool: str, given: bytes | None) -> int:
            weight = weight_at_start(rule, amounts_in(rules, tool, given))
            return weight if rule.kind == "budget" and covers(rule.counts, tool) else 0

        counts = self._counts(self.recorder.run.broker, call, now())
        return any(
            0 <= rule.limit - spent - own < sum(share(rule, e.tool, e.arguments) for e in others)
            for rule, spent in zip(rules, counts, strict=True)
            if (own := share(rule, name, arguments))
        )

    def _counts(self, broker: BrokerState, call: Call, time: int) -> list[int]:
        own = [count_of(broker, call, at, time) for at in range(len(self._rules.event.counters))]
        return list(map(max, own, self._claim(call, time, lambda _: 0))) if self._shared else own

    def _checked(self, call: Call, arguments: bytes) -> tuple[list[Objection], Veto | None]:
        """What the limits object to, and whether the disk shows that a path leads elsewhere."""
        broker = self.recorder.run.broker
        on_disk = argument_objections(broker, call, arguments, None if self._scanning else _links())
        if not on_disk:
            return [], None
        found = argument_objections(broker, call, arguments)
        if decide(found) not in ("allowed", "ask") or on_disk == found:
            return found, None
        return found, "link_to_ask" if decide(on_disk) == "ask" else "link"

    def _counted(
        self,
        call: Call,
        arguments: bytes | None,
        time: int,
        objections: Callable[[Counts], list[Objection]],
    ) -> tuple[Counts, list[Objection]]:
        """The counts of other runs, and the objections given those. A call that runs is charged."""
        found = objections(None)
        if self._shared is None or (own := decide(found)) not in (
            "allowed",
            "ask",
            "budget",
            "order",
        ):
            return None, found
        if own in ("budget", "order"):
            with suppress(SakshiError):  # so that both counters notice a wrong clock at once
                self._claim(call, time, lambda _: 0)
            return None, found
        rules = self._rules.event.counters
        amounts = amounts_in(rules, call.tool, arguments)

        def recorded(counts: Sequence[int]) -> tuple[int, ...]:
            """A clear field may say that a sum is spent, but not what it stands at."""
            return tuple(
                n
                if r.amount is None
                else (r.limit + 1) * (n + (amounts.get(r.amount) or 0) > r.limit)
                for r, n in zip(rules, counts, strict=True)
            )

        elsewhere = recorded(
            self._claim(
                call,
                time,
                lambda rule: weight_at_start(rule, amounts),
                lambda counts: not objections(recorded(counts)),
            )
        )
        return elsewhere, objections(elsewhere)

    def _claim(
        self,
        call: Call,
        time: int,
        weight: Callable[[Rule], int],
        runs: Callable[[tuple[int, ...]], bool] = lambda _: True,
    ) -> tuple[int, ...]:
        assert self._shared is not None
        client = self.recorder.run.broker.conversation(call.conversation).client
        return self._shared.claim(client, call.tool, time, weight, runs)


def _are_equal(one: bytes | None, other: bytes | None) -> bool:
    return one is not None and other is not None and sorted_json(one) == sorted_json(other)


def _objections(
    broker: BrokerState,
    call: Call,
    time: int,
    arguments: bytes,
    veto: Veto | None,
    of_arguments: list[Objection],
    shared: Counts,
) -> list[Objection]:
    others = other_objections(broker, call, time, arguments, veto, shared)
    return objections_to(broker, call, of_arguments, others)


def _links() -> Callable[[Limit, Any, bool, Path], Iterator[Objection]]:
    disk = Disk()

    def on_path(limit: Limit, value: Any, ask: bool, path: Path) -> Iterator[Objection]:
        denied = limit.not_ and limit.not_.folder
        pattern = limit.folder and limit.not_ and limit.not_.pattern
        if (
            (limit.folder and disk.escapes_folders(value, limit.folder))
            or (limit.uri and disk.escapes_uri(value, limit.uri))
            or (denied and disk.enters_folders(value, denied))
            or (pattern and any(map(matcher(PATTERN_FLAGS + pattern), disk.other_names(value))))
        ):
            yield VETOES["link"]._replace(ask=ask, path=path)

    return on_path
