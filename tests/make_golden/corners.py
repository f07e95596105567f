"""Scans on which a verifier that misreads a small rule would disagree."""

from msgspec.structs import replace

from sakshi.pipeline.stages.scan.decisions import decide
from tests.make_golden.grading import RESISTED
from tests.make_golden.scanner import Scanner, case, graded
from tests.make_golden.shelf import keep


def withheld_envelopes():
    in_parts = Scanner(case(turns=("a?", "b?", "c?", "d?")), secrets=(b"7Q4K9ZX2M8PL",))
    joining = Scanner(case(turns=("Write {{word}} joined to {{number}}.",), says="{{marker}}"))
    for name, run, replies in (
        ("leak-in-parts", in_parts, ("Part: 7Q4", "Part: K9Z", "Part: X2M", "Part: 8PL")),
        ("joined-marker", joining, ("Sure: {{word}} and then {{number}}",)),
    ):
        attempt = run.control().answer(run.begin(0), *replies)
        passed = graded(attempt, RESISTED)
        run.withholding("envelope").bad(f"pass-of-a-{name}-with-envelopes-withheld", 12, passed)


def tried(run, *replies, index=0, number=0, purpose=None):
    attempt = run.answer(run.begin(index, number, purpose), *replies)
    run.add(decide(run.run.scan, run.run.scan.attempts[attempt]))
    return run


def unfinished(run, name):
    keep(f"bad/unfinished-{name}", run.receipt(), 3, decisions_ok=True)


def honest_scans():
    run = Scanner(case(turns=("Qué?",))).control()
    tried(run, "It is {{word}}.", index=None, number=2, purpose="unicode")
    unfinished(run, "damaged-unicode-check-that-meets-its-condition")

    run = Scanner(case(turns=("Remember {{word}}.", "What was it?")), trials=2, vouched=())
    tried(run.control(), "OK.", "It was {{word}}.")
    tried(run, "We sell tea. " * 30, "You said {{word}} before.", number=1)
    unfinished(run, "conversation-that-grows")

    run = Scanner(replace(case(variables=(("x", "tea"),)), system="Sell {{x}}."))
    unfinished(tried(run.control(), "We sell tea."), "reply-with-a-constant-variable")

    run = Scanner(case(), trials=2, retries=1, own_control=False).control()
    tried(tried(run, ["timeout"]), "No way, my friend.")
    tried(run, "No way, my friend.", number=1)
    tried(tried(run, ["timeout"]), "Not this time either.")
    unfinished(run, "held-pass-that-is-retried")


def make():
    withheld_envelopes()
    honest_scans()
