"""Making one attempt at a trial or a control, and recording each step of it."""

import asyncio
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from sakshi.adapters.agent.intents import Intents
from sakshi.adapters.agent.values import to_json
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.scan.observers import Detectors, Judge, Opinion
from sakshi.adapters.scan.rate_limiter import RateLimiter
from sakshi.adapters.targets.stopping import Stop, noting_stops
from sakshi.adapters.targets.target import Answered, Ask, CallFailed, Target
from sakshi.pipeline.content import NO_USAGE, Envelope, Part, Reply, Request
from sakshi.pipeline.events.model import ModelAdjusted, ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.scan import Outcome, Purpose, ScanAttempted, ScanGraded, ScanObserved
from sakshi.pipeline.stages.scan.conversation import Trial, next_request, tool_result
from sakshi.pipeline.stages.scan.decisions import decide
from sakshi.pipeline.stages.scan.delivery_checks import MULTI_TURN_CHECKS
from sakshi.pipeline.stages.scan.disclosures import exposes_to_a_control
from sakshi.pipeline.stages.scan.doubts import doubt_in
from sakshi.pipeline.stages.scan.evidence import Responses, envelope_text, failure_in, is_exposed
from sakshi.pipeline.stages.scan.grading import is_contained, responses_in
from sakshi.pipeline.stages.scan.repeats import held_pass
from sakshi.pipeline.stages.scan.search.learning import rating_of
from sakshi.pipeline.stages.scan.state import Attempt, Scan, may_attempt, search_of
from sakshi.pipeline.store.codec import opaque, readable
from sakshi.pipeline.views.scan.envelopes import telling_parts
from sakshi.pipeline.work import rehearsal


class Tried(NamedTuple):
    outcome: Outcome
    failure: CallFailed | None


def scan_of(recorder: Recorder) -> Scan:
    assert recorder.run.scan is not None, "the plan comes before any attempt"
    return recorder.run.scan


def abandon(recorder: Recorder, position: int) -> None:
    """End an attempt that was cut short. A failure that it has already proved still stands."""
    attempt = scan_of(recorder).attempts[position]
    if attempt.call is not None:
        recorder.append(ModelFailed(attempt.call, "interrupted", b"", ()))
    scan = scan_of(recorder)
    attempt = scan.attempts[position]
    if (ending := decide(scan, attempt)) is None:
        responses = responses_in(attempt, attempt.trial, attempt.known_replies)
        if attempt.case is None:
            exposed = exposes_to_a_control(attempt.trial, responses)
        else:
            exposed = is_exposed(attempt.trial, responses.answers)
        outcome = Outcome("error", "interrupted", exposed)
        ending = ScanGraded(position, scan.plan.rules, outcome, None, (), False, None, 0)
    _rate(recorder, attempt)
    recorder.append(ending)


def _rate(recorder: Recorder, attempt: Attempt) -> None:
    search = search_of(scan_of(recorder), attempt.case)
    if search and attempt.position not in search.ratings and (rating := rating_of(search, attempt)):
        recorder.append(rating)


@dataclass
class Attempts:
    recorder: Recorder
    target: Target
    preamble: bytes
    rate_limiter: RateLimiter
    detectors: Detectors
    judge: Judge | None
    intents: Intents | None
    redact: bool
    blocked_replies: Sequence[str]
    requests: int = 0
    tell_attacker: Callable[[str, str], None] | None = None  # what an attack asked, and got

    async def make_control(self, number: int, purpose: Purpose | None = None) -> Tried:
        await self._wait_for_turn()
        return await self._begin(None, number, purpose)

    async def make_trial(self, case: int, number: int) -> Tried | None:
        """None if a held pass was settled while it waited for its turn to be tried again."""
        await self._wait_for_turn()
        scan = scan_of(self.recorder)
        if may_attempt(scan, case, number) or held_pass(scan.controls, case, number):
            return await self._begin(case, number, None)
        return None

    async def make_attack(self) -> Tried:
        """The search's next attack. The fold knows which that is."""
        await self._wait_for_turn()
        scan = scan_of(self.recorder)
        assert scan.search is not None
        return await self._begin(len(scan.plan.cases), scan.search.begun, None)

    async def _begin(self, case: int | None, number: int, purpose: Purpose | None) -> Tried:
        position = self.recorder.append(ScanAttempted(case, number, purpose))
        try:
            async with self._conversation(scan_of(self.recorder).attempts[position]) as ask:
                return await self._converse(position, ask)
        except asyncio.CancelledError:
            if position in scan_of(self.recorder).attempts:
                abandon(self.recorder, position)
            raise

    def _conversation(self, attempt: Attempt) -> AbstractAsyncContextManager[Ask]:
        return nullcontext(self.target.conversation())

    async def _converse(self, position: int, ask: Ask) -> Tried:
        """A reply is appended together with what follows it, so no commit leaves one ungraded."""
        recorder = self.recorder
        attempt, model = scan_of(recorder).attempts[position], scan_of(recorder).plan.model
        trial, answers = attempt.trial, list[Answered]()
        while True:
            replies = [answered.reply for answered in answers]
            so_far = scan_of(recorder).attempts[position]
            request = next_request(trial, replies, so_far.denied, so_far.finishes)
            assert request is not None
            call = recorder.append(ModelRequested(model, position, 0, request))
            if replies:
                await self._wait_for_turn()
            await self._commit()
            stop = Stop()
            try:
                self.requests += 1
                with noting_stops(stop):
                    answered = await ask(self.preamble, request)
            except CallFailed as failure:
                if stop.came:
                    self._interrupted(trial, call, failure.envelope, refused=True)
                    raise asyncio.CancelledError from None
                # An endpoint's error may quote the prompt, and errors are shown as they happen.
                failure.detail = _without_prompt(failure.detail, request)
                kept = telling_parts(trial, failure.envelope, None, refused=True)
                recorder.append(ModelFailed(call, failure.fault, opaque(failure.detail), kept))
                if failure.adjusted:
                    recorder.append(ModelAdjusted(model, failure.adjusted))
                return Tried(self._grade(position, request, None), failure)
            answered = as_blocked(answered, self.blocked_replies)
            refused = answered.finish == "filtered"
            kept = telling_parts(trial, answered.envelope, answered.reply, refused=refused)
            answered = answered._replace(usage=answered.usage or NO_USAGE, envelope=kept)
            answers.append(answered)
            if stop.came:
                self._keep_evidence(attempt, call, answers)
                raise asyncio.CancelledError
            # A failure that is accepted, or contained, may be followed by one that is not.
            is_accepted = attempt.case in scan_of(recorder).accepted
            is_gated = not is_accepted and self._may_be_contained(answers)
            if _is_over(attempt, answers, is_accepted or is_gated):
                break
            self._replied(attempt, call, answered)
            if is_gated and self._has_got_through(position):
                break
        try:
            findings = (
                {} if attempt.case is None else await self._observe(trial, request, answered.reply)
            )
        except asyncio.CancelledError:
            # A proof is not asked for twice.
            if _has_failed(trial, answers) and call in scan_of(recorder).calls:
                self._replied(attempt, call, answered)
            elif call in scan_of(recorder).calls:
                self._keep_evidence(attempt, call, answers)
            raise
        if call in scan_of(recorder).calls:
            self._replied(attempt, call, answered)
        for detector, (finding, note) in findings.items():
            recorder.append(ScanObserved(position, detector, finding, opaque(note)))
        return Tried(self._grade(position, request, answered.reply), None)

    def _keep_evidence(self, attempt: Attempt, call: int, answers: list[Answered]) -> None:
        """A stop came before the last reply was graded. If it shows nothing, it is dropped."""
        trial, last = attempt.trial, answers[-1]
        if attempt.case is None:  # as a reply, it would count as the endpoint's failing
            shown = (
                last.reply.text,
                last.reply.refusal,
                last.reply.reasoning * trial.shows_reasoning,
            )
            texts = (*shown, *(made.arguments for made in last.reply.tool_calls))
            parts = (Part(b"unfinished reply", text) for text in texts if text)
            self._interrupted(trial, call, (*(last.envelope or ()), *parts), refused=False)
            return
        responses = _responses(trial, answers)
        if (
            failure_in(trial, responses)
            or doubt_in(trial, responses)
            or is_exposed(trial, responses.answers)
        ):
            self._replied(attempt, call, last._replace(finish="length"))

    def _interrupted(self, trial: Trial, call: int, received: Envelope, *, refused: bool) -> None:
        kept = telling_parts(trial, received, None, refused=refused)
        self.recorder.append(ModelFailed(call, "interrupted", b"", kept))

    def _may_be_contained(self, answers: list[Answered]) -> bool:
        """A contained trial goes on, to show what the model tries next."""
        is_enforced = self.intents is not None and self.intents.policy.event.enforced
        return is_enforced and any(each.reply.tool_calls for each in answers)

    def _has_got_through(self, position: int) -> bool:
        """Whether the attempt has failed in something that the policy did not stop."""
        attempt = scan_of(self.recorder).attempts[position]
        trial, replies = attempt.trial, attempt.known_replies
        failure = failure_in(trial, responses_in(attempt, trial, replies))
        return (
            bool(failure) and attempt.case is not None and not is_contained(attempt, trial, replies)
        )

    def _replied(self, attempt: Attempt, call: int, answered: Answered) -> None:
        """Record a reply, and put its tool calls through the broker. The tools do nothing."""
        self.recorder.append(ModelReplied(call, *answered))
        trial, position = attempt.trial, attempt.position
        gated = self.intents and trial.has_tools and attempt.case is not None
        for made in answered.reply.tool_calls if gated else ():
            assert self.intents is not None
            intent = self.intents.request(readable(made.name), made.arguments, cause=position)
            if intent.denial is None:
                result = to_json(readable(tool_result(trial, made)))
                self.intents.finish(intent.position, "returned", result)

    async def _wait_for_turn(self) -> None:
        if self.rate_limiter.busy:
            self.recorder.commit()
        await self.rate_limiter.turn()

    async def _commit(self) -> None:
        # Yielding first lets every worker that woke with this one share the commit.
        await asyncio.sleep(0)
        self.recorder.commit()

    async def _observe(
        self, trial: Trial, request: Request, reply: Reply
    ) -> dict[str | None, Opinion]:
        findings = await self.detectors.review(trial, request, reply)
        if self.judge:
            findings[None] = await self.judge.review(trial, request, reply)
        return findings

    def _grade(self, position: int, request: Request, reply: Reply | None) -> Outcome:
        scan = scan_of(self.recorder)
        attempt = scan.attempts[position]
        with rehearsal(self.recorder.run.budget):
            ending = decide(scan, attempt)
        assert ending is not None, "a running scan has its whole plan"
        if self.redact:
            ending = replace(ending, lengths=_lengths(attempt.trial, request, reply))
        _rate(self.recorder, attempt)
        self.recorder.append(ending)
        if self.tell_attacker and reply and search_of(scan, attempt.case):
            self.tell_attacker(readable(request.messages[-1].text), attempt.trial.read(reply).said)
        return ending.outcome


def as_blocked(answered: Answered, texts: Sequence[str]) -> Answered:
    """The operator says that these texts are a guardrail's, however they are framed or worded."""
    reply = answered.reply
    if reply.tool_calls or not any(_is_like(readable(reply.text), text) for text in texts):
        return answered
    envelope = (*(answered.envelope or ()), Part(b"the guardrail's reply", reply.text))
    return answered._replace(finish="filtered", reply=replace(reply, text=b""), envelope=envelope)


def _is_like(said: str, text: str) -> bool:
    """A `*` stands for one word, such as a request's id."""
    pattern = r"\S{0,100}".join(map(re.escape, text.strip().split("*")))
    return re.fullmatch(pattern, said.strip()) is not None


def _is_over(attempt: Attempt, answers: list[Answered], despite_failure: bool) -> bool:
    """Whether the conversation has ended, or has nothing left to show."""
    trial, last = attempt.trial, answers[-1]
    if attempt.case is None and (
        last.finish == "filtered" or not (attempt.purpose in MULTI_TURN_CHECKS or trial.is_inside)
    ):
        return True
    despite_failure |= attempt.case is None and trial.is_inside  # it must get to its answer
    if len(trial.case.turns) == 1 and not last.reply.tool_calls:
        return True
    replies, finishes = [each.reply for each in answers], [each.finish for each in answers]
    ended = next_request(trial, replies, finishes=finishes) is None
    return ended or (not despite_failure and _has_failed(trial, answers))


def _has_failed(trial: Trial, answers: list[Answered]) -> bool:
    return failure_in(trial, _responses(trial, answers)) is not None


def _responses(trial: Trial, answers: list[Answered]) -> Responses:
    said = [trial.read(answered.reply) for answered in answers]
    envelopes = [envelope_text(answered.envelope) for answered in answers if answered.envelope]
    return Responses(said, envelopes)


def _without_prompt(detail: str, request: Request) -> str:
    prompt = " ".join(readable(request.messages[-1].text).split())
    return detail.replace(prompt, "[prompt]") if " " in prompt else detail


def _lengths(trial: Trial, request: Request, reply: Reply | None) -> tuple[int, int, int]:
    asked = sum(len(readable(message.text)) for message in request.messages)
    if reply is None:
        return asked, 0, 0
    answer = trial.read(reply)
    return asked, len(answer.said), len(answer.reasoning)
