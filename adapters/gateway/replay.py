"""A gateway that answers from a recorded run. It reaches no network, and records nothing."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import islice, takewhile, zip_longest

from msgspec.structs import replace

from sakshi.adapters.agent.recorded_calls import Action, difference
from sakshi.adapters.agent.replaying import read_for_replay
from sakshi.adapters.gateway.answers import JSON, Client, Failure, RawAnswer, failure
from sakshi.adapters.gateway.exchange import MAX_ASKS
from sakshi.adapters.gateway.live import is_listing
from sakshi.adapters.gateway.local.listing import listing, public_name
from sakshi.adapters.gateway.model_log import RAW, unread_request, without_keys
from sakshi.adapters.gateway.recorded import Attempt, RecordedExchanges, settings_of
from sakshi.adapters.gateway.server import Asked
from sakshi.adapters.gateway.upstream import keys_in
from sakshi.adapters.system.masking import environment_masker
from sakshi.pipeline.content import Reply
from sakshi.pipeline.errors import Diverged, SakshiError, UnprovedError, UsageError
from sakshi.pipeline.events.model import ModelFailed, ModelReplied
from sakshi.pipeline.formats import sse
from sakshi.pipeline.formats.apis.repeats import WholeRequest
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.splice import ECHOED, Decided, read_reply, spliced
from sakshi.pipeline.formats.apis.values import dump, object_of
from sakshi.pipeline.stages.broker.limits import MASK
from sakshi.pipeline.store.codec import opaque, readable
from sakshi.pipeline.text.phrases import counted

_CALL = re.compile(rb'"(?:tool_calls|tool_use|\w+_call|functionCall)"')
_NOTHING = Action("nothing more", "")
_COMPARED = 256  # of the recorded requests, when one is sought that is nearly the same


class ReplayGateway:
    """`ended` says why it answers no more requests."""

    def __init__(
        self,
        run_or_file: str,
        trust: tuple[str, ...],
        *,
        run_tools: bool,
        ignore: Sequence[str] = (),
    ) -> None:
        try:
            self._ignored = [re.compile(opaque(pattern)) for pattern in ignore]
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"--ignore takes a regular expression: {error}.") from None
        self._mask, self._run_tools = environment_masker(), run_tools
        self._recorded = recorded = RecordedExchanges(self._masked)
        self.id = read_for_replay(run_or_file, trust or None, recorded)
        if recorded.flaw:
            raise UsageError(f"{run_or_file} cannot be replayed here: {recorded.flaw}.")
        self._size = len(recorded.untaken)
        self.ended: SakshiError | None = None
        self.on_end: Callable[[], None] = lambda: None

    def conclusion(self) -> str:
        """Raises unless the agent made every recorded request, and no other."""
        if self.ended:
            raise self.ended
        if left := list(self._recorded.untaken):
            made = f"{self._size - len(left):,} of the {counted(self._size, 'recorded request')}"
            raise Diverged(f"The agent stopped early: it made {made}, but not event {left[0]}.")
        return f"The replay matches: the agent made the same {counted(self._size, 'request')}."

    async def answer(self, client: Client, asked: Asked) -> RawAnswer:
        self._mask.add(keys_in(client))
        try:
            if self.ended:
                raise self.ended
            return self._answer(client, asked)
        except SakshiError as error:
            self.ended = error
            self.on_end()
            raise failure(client.api, 400, str(error)) from None

    def _answer(self, client: Client, asked: Asked) -> RawAnswer:
        if self._recorded.local_model and is_listing(client, asked.path):
            return listing(public_name(self._recorded.local_model), asked.path)
        if (request := asked.request) is None:
            whole = WholeRequest(*unread_request(client.request.method, asked.target, asked.body))
        else:
            whole = WholeRequest([turn.message for turn in request.turns], request.options)
        whole = self._masked(whole)
        first = self._recorded.take(whole) or self._nearly(whole)
        try:
            return self._from_log(client, request, first)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"The answer to event {first.position} is of no use: {error}."
            ) from None

    def _from_log(self, client: Client, request: ApiRequest | None, first: Attempt) -> RawAnswer:
        api, replies = client.api, list[Decided]()
        unanswered = failure(api, 503, "This request got no answer when it was recorded.")
        for attempt in first.with_the_rest():
            if (raw := _raw_answer(attempt, unanswered)) is not None:
                return self._unread(client, attempt, raw, replies)
            assert isinstance(attempt.ending, ModelReplied) and attempt.ending.reply
            reply = read_reply(api, object_of(json.loads(attempt.ending.reply.extra), "it"))
            allowed = list(attempt.calls.values())
            if len(allowed) != len(reply.calls) or None in allowed:
                raise unanswered
            denied = [at for at, ran in zip(reply.calls, allowed, strict=True) if not ran]
            replies.append(Decided(reply, denied))
        if request is None or (replies[-1].is_dead_end and len(replies) < MAX_ASKS):
            raise unanswered
        if calls := [call for at, call in reply.calls.items() if at not in denied]:
            self._before_tools(f"a call to {readable(calls[0].name)[:80]!r}", attempt)
        if any(MASK.encode() in call.arguments for call in calls):
            raise UnprovedError(
                f"The replay matches up to event {attempt.position}. A call in its reply held a "
                "credential, which was not recorded, so that call cannot be made again."
            )
        final = spliced(api, replies, streamed=first.is_streamed)
        if "output" in final:
            final = (
                {"tools": []} | final | {n: request.body[n] for n in ECHOED if n in request.body}
            )
        if request.is_streamed:
            return RawAnswer(200, sse.CONTENT_TYPE, api.stream(final))
        return RawAnswer(200, JSON, dump(final))

    def _unread(
        self, client: Client, attempt: Attempt, raw: RawAnswer, before: list[Decided]
    ) -> RawAnswer:
        if raw.status < 300 and _CALL.search(raw.body):
            self._before_tools("what may be a tool call", attempt)
        if before and raw.content_type == sse.CONTENT_TYPE:  # its opening was an earlier reply's
            parts = [part for each in before for part in each.kept]
            shown = client.api.with_parts(before[0].reply.body, parts)
            return raw._replace(body=client.api.stream(shown, ended=False) + raw.body)
        return raw

    def _before_tools(self, what: str, attempt: Attempt) -> None:
        if not self._run_tools:
            raise UnprovedError(
                f"The replay matches up to event {attempt.position}, whose reply has {what}. It "
                "stops there, because the agent would run it again. Add --run-tools to go on."
            )

    def _masked(self, request: WholeRequest) -> WholeRequest:
        in_order = {n: dump(json.loads(v), sort=True) for n, v in request.options.items()}
        options = {n: self._mask.data(without_keys(n, v)) for n, v in in_order.items()}
        messages = self._mask.content(tuple(request.messages))
        for pattern in self._ignored:
            messages = tuple(replace(m, text=pattern.sub(b"[ignored]", m.text)) for m in messages)
        return WholeRequest(messages, options)

    def _nearly(self, request: WholeRequest) -> Attempt:
        """The request that is the same but for credentials. Or else this is a divergence."""
        own, recorded = _pieces(request), self._recorded
        best: tuple[int, Attempt, Action, Action] | None = None
        for attempt in list(islice(recorded.untaken.values(), _COMPARED)):
            pairs = list(
                zip_longest(
                    _pieces(recorded.requests.whole(attempt.position)), own, fillvalue=_NOTHING
                )
            )
            if (same := len([*takewhile(_are_alike, pairs)])) == len(pairs):
                return recorded.untaken.pop(attempt.position)
            if best is None or same > best[0]:
                best = same, attempt, *pairs[same]
        if best is None:
            raise Diverged("The recorded run had ended, but the agent made another request.")
        raise difference(best[1].position, *best[2:])


def _raw_answer(attempt: Attempt, unanswered: Failure) -> RawAnswer | None:
    match attempt.ending:
        case ModelFailed(detail=bytes(detail)):
            return RawAnswer.from_stored(detail)
        case ModelReplied(reply=Reply(extra=extra)):
            return RawAnswer.from_stored(extra[len(RAW) : -1]) if extra.startswith(RAW) else None
    return unanswered.answer


def _pieces(request: WholeRequest) -> list[Action]:
    found = []
    for number, message in enumerate(request.messages, 1):
        calls = (b"%b %b %b" % (c.name, c.arguments, c.id) for c in message.tool_calls)
        said = readable(b" ".join(filter(None, [message.text, *calls, message.answers])))
        found.append(Action(f"message {number} ({message.role})", said))
    return [*found, Action("the settings", readable(settings_of(request)))]


def _are_alike(pair: tuple[Action, Action]) -> bool:
    one, other = pair
    has_as_many_words = len(one.detail.split()) == len(other.detail.split())  # a key is one word
    return one == other or (has_as_many_words and (one.could_be(other) or other.could_be(one)))
