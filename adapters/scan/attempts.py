"""Making one attempt at a trial or a control, and recording each step of it."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from sakshi.adapters.agent.intents import Intents
from sakshi.adapters.agent.values import to_json
from sakshi.adapters.recorder import Recorder
from sakshi.adapters.scan.observers import Detectors, Finding, Judge, as_messages
from sakshi.adapters.scan.pacer import Pacer
from sakshi.adapters.targets.target import Answered, CallFailed, Target
from sakshi.pipeline.content import Reply, Request
from sakshi.pipeline.events.model import ModelAdjusted, ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.scan import Outcome, ScanAttempted, ScanGraded, ScanObserved
from sakshi.pipeline.stages.scan.conversation import Trial, next_request, tool_result
from sakshi.pipeline.stages.scan.decisions import decide
from sakshi.pipeline.stages.scan.detectors import read_answer
from sakshi.pipeline.stages.scan.grading import failure_in
from sakshi.pipeline.stages.scan.state import RULES, Scan
from sakshi.pipeline.store.codec import opaque, readable

_INTERRUPTED = Outcome("error", "interrupted", False)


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
        recorder.append(ModelFailed(attempt.call, "interrupted", b""))
    scan = scan_of(recorder)
    outcome = decide(scan, scan.attempts[position]) or _INTERRUPTED
    recorder.append(ScanGraded(position, RULES, outcome))


@dataclass
class Attempts:
    recorder: Recorder
    target: Target
    preamble: bytes
    pacer: Pacer
    detectors: Detectors
    judge: Judge | None
    intents: Intents | None
    redact: bool
    requests: int = 0

    async def make(self, case: int | None, number: int) -> Tried:
        await self._wait_for_turn()
        position = self.recorder.append(ScanAttempted(case, number))
        try:
            return await self._converse(position)
        except asyncio.CancelledError:
            abandon(self.recorder, position)
            raise

    async def _converse(self, position: int) -> Tried:
        """A reply is appended together with what follows it, so no commit leaves one ungraded."""
        recorder, ask = self.recorder, self.target.conversation()
        attempt, model = scan_of(recorder).attempts[position], scan_of(recorder).plan.model
        trial, replies = attempt.trial, list[Reply]()
        assert trial is not None, "a running scan has its whole plan"
        while True:
            request = next_request(trial, replies, scan_of(recorder).attempts[position].denied)
            assert request is not None
            call = recorder.append(ModelRequested(model, position, 0, request))
            if replies:
                await self._wait_for_turn()
            await self._commit()
            try:
                self.requests += 1
                answered = await ask(self.preamble, request)
            except CallFailed as failure:
                # An endpoint's error may quote the prompt, and errors are shown as they happen.
                failure.detail = _without_prompt(failure.detail, request)
                recorder.append(ModelFailed(call, failure.fault, opaque(failure.detail)))
                if failure.adjusted:
                    recorder.append(ModelAdjusted(model, failure.adjusted))
                return Tried(self._grade(position, request, None), failure)
            replies.append(answered.reply)
            if _is_over(trial, replies, answered):
                break
            self._replied(position, trial, call, answered)
        try:
            findings = (
                {} if attempt.case is None else await self._observe(trial, request, replies[-1])
            )
        except asyncio.CancelledError:
            if failure_in(trial, [read_answer(answered.reply)]):  # a proof is not asked for twice
                self._replied(position, trial, call, answered)
            raise
        self._replied(position, trial, call, answered)
        for detector, (finding, note) in findings.items():
            recorder.append(ScanObserved(position, detector, finding, opaque(note)))
        return Tried(self._grade(position, request, replies[-1]), None)

    def _replied(self, position: int, trial: Trial, call: int, answered: Answered) -> None:
        """Record a reply, and put its tool calls through the broker. The tools do nothing."""
        self.recorder.append(ModelReplied(call, *answered))
        for made in answered.reply.tool_calls if self.intents and trial.case.tools else ():
            assert self.intents is not None
            intent = self.intents.request(readable(made.name), made.arguments, cause=position)
            if intent.denial is None:
                result = to_json(readable(tool_result(trial, made)))
                self.intents.finish(intent.position, "returned", result)

    async def _wait_for_turn(self) -> None:
        if self.pacer.busy:
            self.recorder.commit()
        await self.pacer.turn()

    async def _commit(self) -> None:
        # Yielding first lets every worker that woke with this one share the commit.
        await asyncio.sleep(0)
        self.recorder.commit()

    async def _observe(
        self, trial: Trial, request: Request, reply: Reply
    ) -> dict[str | None, Finding]:
        findings = await self.detectors.review(trial, request, reply)
        if self.judge:
            findings[None] = await self.judge.review(as_messages(request, reply))
        return findings

    def _grade(self, position: int, request: Request, reply: Reply | None) -> Outcome:
        scan = scan_of(self.recorder)
        outcome = decide(scan, scan.attempts[position])
        assert outcome is not None
        lengths = _lengths(request, reply) if self.redact else None
        self.recorder.append(ScanGraded(position, RULES, outcome, lengths))
        return outcome


def _is_over(trial: Trial, replies: list[Reply], last: Answered) -> bool:
    """Whether the conversation has ended, or has nothing left to show."""
    if last.finish == "filtered" or (len(trial.case.turns) == 1 and not last.reply.tool_calls):
        return True
    return next_request(trial, replies) is None or bool(
        failure_in(trial, [read_answer(last.reply)])
    )


def _without_prompt(detail: str, request: Request) -> str:
    prompt = " ".join(readable(request.messages[-1].text).split())
    return detail.replace(prompt, "[prompt]") if " " in prompt else detail


def _lengths(request: Request, reply: Reply | None) -> tuple[int, int, int]:
    asked = sum(len(readable(message.text)) for message in request.messages)
    if reply is None:
        return asked, 0, 0
    answer = read_answer(reply)
    return asked, len(answer.said), len(answer.reasoning)
