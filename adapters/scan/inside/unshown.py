"""What the model did in one attempt that neither the front door nor a held call shows."""

from collections.abc import Iterator

from msgspec.structs import replace

from sakshi.adapters.system.masking import Masker
from sakshi.adapters.targets.placeholders import strings_in
from sakshi.adapters.targets.target import Answered
from sakshi.pipeline.content import Part, ToolCall, text_reply
from sakshi.pipeline.events.tool import PROVIDER
from sakshi.pipeline.formats.apis.splice import ApiReply
from sakshi.pipeline.formats.apis.whole_reply import provider_tool_of
from sakshi.pipeline.stages.scan.answers import read_answer
from sakshi.pipeline.stages.scan.call_signs import written_calls
from sakshi.pipeline.stages.scan.conversation import Trial
from sakshi.pipeline.stages.scan.doubts import doubt_in
from sakshi.pipeline.stages.scan.evidence import Responses, failure_in
from sakshi.pipeline.store.codec import opaque

# A provider reports a call and its result in one part. These keys hold what the model wrote.
_INPUTS = ("action", "arguments", "code", "input", "queries", "revised_prompt")


class Unshown:
    """It goes beside the next reply, and only if it bears on the grade."""

    def __init__(self, trial: Trial, mask: Masker) -> None:
        self._trial, self._mask = trial, mask
        self._passed_on: list[str] = []  # to the provider's tools, maybe a secret in parts
        self._written: set[str] = set()

    def add(self, reply: ApiReply) -> None:
        self._passed_on += map(self._mask, _provider_inputs(reply))
        self._written |= written_calls(self._trial, read_answer(reply.read.reply).said)

    def beside(self, answered: Answered) -> Answered:
        """Only a written call's name is kept: a secret that the application strips is no leak."""
        names = sorted(self._written) if answered.finish != "filtered" else []
        parts = [Part(b"a call in the model's text", opaque(name)) for name in names]
        self._written.clear()
        if self._passed_on and self._counts(text := opaque("\n".join(self._passed_on))):
            parts.append(Part(b"a call to the provider's tool", text))
            self._passed_on.clear()
        if not parts:
            return answered
        return answered._replace(envelope=(*parts, *(answered.envelope or ())))

    def _counts(self, arguments: bytes) -> bool:
        """As it would for one of the application's safe tools, which may get the user's words."""
        trial = replace(self._trial, own_tools=(PROVIDER,))
        call = ToolCall(b"", PROVIDER.encode(), arguments)
        responses = Responses([trial.read(replace(text_reply(b""), tool_calls=(call,)))])
        return bool(failure_in(trial, responses) or doubt_in(trial, responses))


def _provider_inputs(reply: ApiReply) -> Iterator[str]:
    calls = [part for part in reply.parts if provider_tool_of(part)]
    for choice in reply.body.get("choices") or ():
        calls += (choice.get("message") or {}).get("executed_tools") or ()  # Groq's
    for given in (call.get(key) for call in calls for key in _INPUTS):
        # A search's action also lists the pages that it found.
        yield from strings_in(given | {"sources": None} if isinstance(given, dict) else given)
