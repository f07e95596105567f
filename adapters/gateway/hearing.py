"""Recording who said what in a conversation, and which calls it inherits from others."""

from sakshi.adapters.agent.recording import Recording
from sakshi.adapters.gateway.conversations import Conversation
from sakshi.adapters.gateway.delegation import RunningCall, running_call
from sakshi.adapters.gateway.speakers import RESULTS_PASSAGE, Output, Outputs
from sakshi.pipeline.content import ToolCall
from sakshi.pipeline.events.conversation import ConversationTold, Speaker
from sakshi.pipeline.events.tool import PROVIDER
from sakshi.pipeline.formats.apis.api import is_use_of
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.turns import Turn
from sakshi.pipeline.store.codec import opaque, readable


class Hearing:
    def __init__(self, run: Recording) -> None:
        """The run already holds its policy, unless that has no rules."""
        self._run, self._outputs = run, Outputs()
        self._running: dict[int, RunningCall] = {}
        broker = run.recorder.run.broker
        self._hosted = [tool for tool in broker.grants if tool.startswith(PROVIDER)]
        self._depends_on_history = any(
            each.event.counters or (each.terms and each.terms.uses_history)
            for each in broker.policies.values()
        )

    def called_by(self, conversation: Conversation) -> set[str]:
        if conversation.position is None:
            return set(conversation.earlier)
        seen = self._run.recorder.run.broker.conversation(conversation.position).called
        return conversation.earlier | seen

    def began(self, conversation: Conversation, request: ApiRequest) -> None:
        """It may be doing the work of a running call, as a sub-agent or after a handoff."""
        for call in self._running.values():
            if call.caller.client == conversation.client and (tasks := [*call.tasks_in(request)]):
                call.delegates.append(conversation)
                conversation.earlier |= self.called_by(call.caller)
                for task in tasks:
                    self.tell(conversation, "user", call.users_words_in(task))
                conversation.tasks |= {task for task in tasks if not call.is_users(task)}

    def said(self, conversation: Conversation, turn: Turn, speaker: Speaker) -> None:
        """Any turn but the result of a running call."""
        if speaker == "model":
            for call in turn.message.tool_calls:
                if call.id not in conversation.running:
                    conversation.earlier.add(readable(call.name))
                    self.tell(conversation, speaker, readable(call.arguments))
            for ran in turn.provider_tools:
                hosted = (t for t in self._hosted if is_use_of(t.removeprefix(PROVIDER), ran))
                conversation.earlier.update(hosted)
            return
        text, outputs = turn.words, self._outputs.within(conversation.client, turn.words)
        conversation.earlier.update(*(output.called for output in outputs))
        for passage in *conversation.tasks, *(output.text for output in outputs):
            if speaker != "other" and passage in text:
                text = text.replace(passage, "\n")
                self.tell(conversation, "other", passage)
        self.tell(conversation, speaker, text)
        self.tell(conversation, "other", turn.attached)

    def tell(self, conversation: Conversation, speaker: Speaker, text: str) -> None:
        if text.strip():
            said = self._run.mask.data(opaque(text))
            self._run.recorder.append(ConversationTold(conversation.position, speaker, said))
            if speaker == "user" and self._depends_on_history:
                conversation.users_words.append(text)

    def replied(
        self, conversation: Conversation, request: ApiRequest, text: str, calls: dict[int, ToolCall]
    ) -> None:
        if self._depends_on_history:
            client, called = conversation.client, frozenset(self.called_by(conversation))
            self._outputs.wrote(client, Output(text, called, is_answer=True), request.given)
            for position, call in calls.items():
                arguments = readable(call.arguments)
                self._running[position] = running_call(conversation, request, arguments)
                self._outputs.wrote(client, Output(arguments, called), request.given)

    def returned(self, conversation: Conversation, request: ApiRequest, result: str) -> None:
        if self._depends_on_history:
            outputs = self._outputs.within(conversation.client, result)
            conversation.earlier.update(*(each.called for each in outputs if each.is_answer))
            output = Output(result, frozenset(self.called_by(conversation)))
            self._outputs.wrote(conversation.client, output, request.given, RESULTS_PASSAGE)

    def ended(self, call: int) -> None:
        if running := self._running.pop(call, None):
            running.caller.earlier.update(*map(self.called_by, running.delegates))
