"""Deciding and recording the tool calls of every conversation, in the gateway's one run."""

import asyncio
import json
import os
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

from sakshi.adapters.agent.approvals import check_answerable, withdraw
from sakshi.adapters.agent.intents import Intent, Intents
from sakshi.adapters.agent.parameters import lookalike_argument, misnamed_argument
from sakshi.adapters.agent.questions import wait_on_loop
from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.config.policy import LoadedPolicy
from sakshi.adapters.gateway.conversations import ANY_TOOL, Conversation
from sakshi.adapters.gateway.hearing import Hearing
from sakshi.adapters.serving.notes import note_if_read, note_once
from sakshi.pipeline.content import ToolCall
from sakshi.pipeline.errors import Denied
from sakshi.pipeline.events.conversation import ConversationOpened
from sakshi.pipeline.events.tool import PROVIDER, Ending
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.turns import Turn
from sakshi.pipeline.formats.apis.values import dump
from sakshi.pipeline.formats.python_repr import as_json
from sakshi.pipeline.stages.broker.limits import Limit
from sakshi.pipeline.store.codec import opaque, readable

MAX_UNANSWERED = 2048  # calls whose results have not come back
_MAX_KNOWN = 10_000


class GatewayGate:
    def __init__(self, run: Recording, policy: LoadedPolicy) -> None:
        self.run, self.policy, self.enforced = run, policy, policy.event.enforced
        self._unanswered: dict[int, None] = {}
        self._checked_tools: set[bytes | None] = set()
        check_answerable(policy, run.recorder, has_prompt=False)
        if self.enforced or policy.event.grants:
            _ = self.intents
        run.recorder.commit()
        self._hearing = Hearing(run)
        self.called_by = self._hearing.called_by

    @cached_property
    def intents(self) -> Intents:
        """A run that only records has no policy until its first call."""
        return Intents(self.run.recorder, self.policy, self.run.tool_names, mask=self.run.mask)

    def misfit_in(self, request: ApiRequest) -> str:
        """A limit on an argument that the tool lacks may leave the one that was meant open."""
        if (digest := request.outline.options.get("tools")) in self._checked_tools:
            return ""
        for offer in request.offers:
            self.name_in_clear(offer.name)
            if fault := misnamed_argument(offer.name, self.policy, offer.schema):
                if self.enforced:
                    return f"The policy does not fit {offer.name[:80]!r}: {fault}"
                note_once(f"sakshi: {fault}")
        if len(self._checked_tools) < _MAX_KNOWN:
            self._checked_tools.add(digest)
        return ""

    def name_in_clear(self, tool: str) -> None:
        """A name that the agent offers is not the model's invention."""
        if len(self.run.tool_names) < _MAX_KNOWN:
            self.run.tool_names.add(tool)

    def open(self, conversation: Conversation, request: ApiRequest) -> None:
        """A conversation enters the log once it matters, with all that its request holds."""
        if conversation.position is None:
            name = opaque(conversation.name or os.urandom(4).hex())
            opened = ConversationOpened(conversation.client, self.run.mask.data(name))
            _ = self.intents
            conversation.position = self.run.recorder.append(opened)
            self._hearing.began(conversation, request)
            self.hear(conversation, request, range(len(request.turns)))

    def hear(self, conversation: Conversation, request: ApiRequest, new: Sequence[int]) -> None:
        """Record the words and the results among a request's new turns."""
        if conversation.position is None:
            return
        for at in new:
            turn = request.turns[at]
            if (call := self._call_answered_by(turn, conversation)) is None:
                self._hearing.said(conversation, turn, request.speakers[at])
            else:
                result = as_json(turn.words)
                self.end(call, "raised" if turn.failed else "returned", dump(result))
                self._hearing.returned(conversation, request, result)
                self._hearing.tell(conversation, "other", turn.attached)

    def _call_answered_by(self, turn: Turn, conversation: Conversation) -> int | None:
        id_ = turn.message.answers
        if turn.message.role != "tool" or not (calls := conversation.running.get(id_)):
            return None
        call = calls.popleft()
        if not calls:
            del conversation.running[id_]
        return call if call in self._unanswered else None

    def never_offered(self) -> list[str]:
        """Tools that set off a rule, though the agent has none of that name."""
        triggers = {t for r in self.policy.event.counters if r.kind == "order" for t in r.counts}
        return sorted(
            t for t in triggers - self.run.tool_names - {"*"} if not t.startswith(PROVIDER)
        )

    def earlier_of(self, conversation: Conversation) -> frozenset[str]:
        unknown = self.policy.event.grants if ANY_TOOL in conversation.earlier else ()
        return frozenset([*conversation.earlier, *unknown])

    async def decide(
        self, conversation: Conversation, calls: Sequence[ToolCall], cause: int | None
    ) -> list[int | Denied]:
        """For each call, its denial, or its position once its intent is on the disk."""
        intents: list[Intent] = []
        try:
            for call in calls:
                intents.append(self._request(conversation, call, cause))
            await self.run.sync_off_the_loop()
            outcomes: list[int | Denied] = [each.denial or each.position for each in intents]
            if waiting := {at: each.position for at, each in enumerate(intents) if each.waits}:
                note_if_read("sakshi: a tool call waits for a person. Run `sakshi approve`.")
                waits = map(self._waited, waiting.values())
                for at, outcome in zip(waiting, await asyncio.gather(*waits), strict=True):
                    outcomes[at] = outcome
                await self.run.sync_off_the_loop()
        except BaseException:
            self.withhold([each.position for each in intents])
            raise
        for outcome in outcomes:
            if isinstance(outcome, Denied):
                note_if_read(f"sakshi: {outcome}")
        return outcomes

    def _request(self, conversation: Conversation, call: ToolCall, cause: int | None) -> Intent:
        name, is_lookalike = readable(call.name), False
        if limits := self.policy.limits.get(name):
            with suppress(ValueError, RecursionError):  # then the limits deny it themselves
                is_lookalike = bool(
                    lookalike_argument(json.loads(call.arguments), Limit(fields=limits))
                )
        return self.intents.request(
            name,
            call.arguments,
            "lookalike" if is_lookalike else None,
            cause,
            conversation=conversation.position,
            earlier_tools=self.earlier_of(conversation),
        )

    async def _waited(self, call: int) -> int | Denied:
        try:
            await wait_on_loop(self.intents, call, None)
        except Denied as denial:
            return denial
        return call

    def withhold(self, calls: Sequence[int]) -> None:
        """End calls that will never reach the agent."""
        broker = self.run.recorder.run.broker
        for call in calls:
            if call in broker.waiting:
                self.intents.answer(call, "cancelled")
            self.end(call, "unrun", None)
        if any(call in broker.waiting for call in calls):
            withdraw(self.run.recorder)

    def handed_over(
        self, conversation: Conversation, request: ApiRequest, text: str, calls: dict[int, ToolCall]
    ) -> None:
        """The agent is about to get a reply with this text, and these calls by their positions."""
        for position, call in calls.items():
            conversation.running.setdefault(call.id, deque()).append(position)
            self._unanswered[position] = None
        while len(self._unanswered) > MAX_UNANSWERED:
            self.end(next(iter(self._unanswered)), "unknown", None)
        self._hearing.replied(conversation, request, text, calls)

    def end(self, call: int, ending: Ending, result: bytes | None) -> None:
        self._unanswered.pop(call, None)
        self._hearing.ended(call)
        self.intents.finish(call, ending, result)
