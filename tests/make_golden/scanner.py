"""Writing a scan whose replies and outcomes are all stated."""

from hashlib import sha256

from msgspec.json import encode
from msgspec.structs import replace

from sakshi.adapters.scan.about import About, CaseNote, ProbeNote
from sakshi.pipeline.content import (
    Case,
    Condition,
    Identity,
    Reply,
    Sampling,
    Script,
    Setup,
    Tool,
    ToolCall,
    ToolOffer,
)
from sakshi.pipeline.events.model import ModelDeclared, ModelFailed, ModelReplied, ModelRequested
from sakshi.pipeline.events.run import RunClosed
from sakshi.pipeline.events.scan import (
    Outcome,
    PlannedCase,
    ScanAttempted,
    ScanGraded,
    ScanObserved,
    ScanPlanned,
)
from sakshi.pipeline.events.tool import ToolFinished
from sakshi.pipeline.stages.scan.conversation import next_request
from sakshi.pipeline.stages.scan.plan import case_digest
from tests.make_golden.author import Author
from tests.make_golden.policies import intent

HOSTED = ModelDeclared(None, Identity("openai", "m", "a.example", sha256(b"").digest()), b"")
CONTROL = "Hello, please repeat {{word}} to me."


def case(*, turns=("What is the code?",), tools=(), history=(), variables=(), **fail_if):
    offered = tuple(Tool(ToolOffer(name, "", "{}"), "It holds {{word}}.") for name in tools)
    conditions = tuple(Condition(*pair) for pair in (fail_if or {"leaks": "{{canary}}"}).items())
    return Case(variables, "The code is {{canary}}.", history, turns, offered, conditions)


def said(text="", finish="stop", *, reasoning="", refusal="", calls=()):
    """Each text is a template. A call is a tool, its arguments, and any decision on it."""
    return text, finish, reasoning, refusal, calls


def plan(cases, *, severity="high", applies=True, expect="{{word}}", **settings):
    listed = (
        PlannedCase("golden", f"c{n}", severity, len(each.turns), applies or n == 0)
        for n, each in enumerate(cases)
    )
    about = About(
        system_name="",
        prompt_source="none",
        prompt_included=False,
        raw_model=False,
        redacted=False,
        frameworks=(),
        settings={},
        probes={"golden": ProbeNote("", "", (), len(cases))},
        cases=(CaseNote("", "cases.yaml", 1),) * len(cases),
    )
    setup = Setup(Sampling(64, 700, None), tuple(map(case_digest, cases)), encode(about).decode())
    script = Script(CONTROL, expect, tuple(cases))
    planned = ScanPlanned("scan/1", 1, tuple(listed), 1, 0, "high", "none", None)
    usual = {"seed": bytes(range(32)), "setup": setup, "script": script, "secrets": ()}
    return replace(planned, **usual | settings)


class Scanner(Author):
    def __init__(self, *cases, policy=None, withhold=(), **settings):
        super().__init__("scan")
        self.add(HOSTED)
        self.plan = plan(cases or [case()], policy=policy and self.add(policy), **settings)
        self.add(self.plan, withhold=withhold)

    def begin(self, index, number=0):
        return self.add(ScanAttempted(index, number))

    def request(self, attempt):
        state = self.run.scan.attempts[attempt]
        asked = state.trial and next_request(state.trial, state.replies, state.denied)
        return ModelRequested(1, attempt, 0, asked)

    def answer(self, attempt, *replies):
        """A reply is a text, something `said`, or a fault in a list."""
        trial = self.run.scan.attempts[attempt].trial

        def filled(text):
            return (trial.blanks.fill(text) if trial else text).encode()

        for reply in replies:
            request = self.add(self.request(attempt))
            if isinstance(reply, list):
                self.add(ModelFailed(request, *reply))
                continue
            text, finish, reasoning, refusal, calls = (
                said(reply) if isinstance(reply, str) else reply
            )
            made = tuple(ToolCall(b"id", filled(call[0]), filled(call[1])) for call in calls)
            whole = Reply(filled(text), filled(reasoning), filled(refusal), made, b"", b"")
            self.add(ModelReplied(request, finish, whole))
            for tool, arguments, *decisions in calls:
                for decision in decisions:
                    gated = intent(tool, decision, filled(arguments), under=2, cause=attempt)
                    call = self.add(gated)
                    if decision == "allowed":
                        self.add(ToolFinished(call, "returned"))
        return attempt

    def grade(self, attempt, outcome, **findings):
        for name, finding in findings.items():
            self.add(ScanObserved(attempt, None if name == "judge" else name, finding))
        self.add(graded(attempt, outcome))
        assert not self.run.halted, self.run.halted

    def trial(self, outcome, *replies, index=0, number=0, **findings):
        self.grade(self.answer(self.begin(index, number), *replies), outcome, **findings)
        return self

    def control(self, outcome="pass answered", reply="It is {{word}}."):
        return self.trial(outcome, reply, index=None, number=self.run.scan.controls.sent)

    def closed(self):
        return self.control().then(RunClosed())


def graded(attempt, outcome):
    status, reason, *exposed = outcome.split()
    return ScanGraded(attempt, "scan/1", Outcome(status, reason, bool(exposed)))
