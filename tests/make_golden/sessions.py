"""Each rule of `reason/2`. A verifier must derive each confidence and gate as it is stated here."""

from msgspec.structs import replace

from sakshi.pipeline.events.reason import (
    Argued,
    Attached,
    Citation,
    Claimed,
    Decided,
    Demand,
    Evidenced,
    Expected,
    Explained,
    Gated,
    Joined,
    Linked,
    Marked,
    Observed,
    Recalled,
    Required,
    Thought,
    Unlinked,
)
from sakshi.pipeline.events.run import RunClosed
from tests.make_golden.author import SECOND, START, Author
from tests.make_golden.shelf import keep

CLAIM, EVIDENCE = Claimed("low", "untested", False, b"A claim"), Evidenced("high", None, b"A fact")
THOUGHT = Thought("reason/2", 1, 1, 1, False, None, None, None, None, 0, None, b"A thought")
DEMAND = Demand("scan", True, True, "medium", False, 3, 60)
# Failure modes, and how many of them count.
WAYS = [
    (["Locks queue", "The disk fills", "A trigger slows writes"], 3),
    (["Locks queue", "It could be the LOCKS will queue!", "?"], 1),
    (["a1 b c d", "a1 b c d e", "b c d"], 2),
    (["it is", "It may be", "É", "é"], 4),
]
# How a citation differs from one that just meets `DEMAND`, and whether it still does.
CITED = [
    ({}, True),
    ({"trusted": False}, False),
    ({"cases_open": 1}, False),
    ({"derived": False}, False),
    ({"worst": "medium"}, False),
    ({"worst": None}, True),
    ({"cases": 2}, False),
    ({"started": START - 60 * SECOND - 1}, False),
    ({"started": START + 300 * SECOND}, True),
    ({"started": START + 300 * SECOND + 1}, False),
]


def rests(source, target):
    return Linked(source, "supported_by", target)


def decided(gate, is_open, rules="reason/2"):
    return Decided(rules, gate, is_open)


def cited(closed=True, **changes):
    run = Author("agent").then(*[RunClosed()] * closed)
    signed, started = run.seal() if closed else run.head(), START - 60 * SECOND
    usual = Citation(
        signed, "scan", started, "recorded", closed, True, True, False, 3, 0, "low", "low"
    )
    return Evidenced("high", replace(usual, **changes), names=(b"m", b"m at a.example"))


class Session(Author):
    def __init__(self):
        super().__init__("reasoning")
        self.add(Joined(b"golden"))

    def gate(self, need, demand=None):
        gate = self.add(Gated(b"Ship"))
        return gate, self.add(Required(gate, need, demand, b"m"))

    def cite(self, requirement, evidence, **options):
        at = self.add(evidence, **options)
        self.add(rests(requirement, at))
        return at


def confidence():
    run = Session()
    for modes, ways in WAYS:
        texts, level = tuple(map(str.encode, modes)), "high" if ways >= 3 else "medium"
        run.add(replace(THOUGHT, asked="high", ways=ways, confidence=level, failure_modes=texts))
    run.add(replace(THOUGHT, asked="high", ways=3, confidence="high"))
    run.add(replace(THOUGHT, asked="low", confidence="low", revises=2, branches_from=3))
    run.good("session-of-each-confidence", decisions=5, decisions_derived=4)


def client_arguments():
    run = Session()
    run.add(Attached(run.add(THOUGHT), b'{"toolCallId": "c1"}'))
    run.add(Attached(run.add(CLAIM)))
    run.good("session-with-client-arguments", decisions=0)


def grounds():
    run = Session()
    gate, thought, low, high = map(run.add, (Gated(), THOUGHT, CLAIM, CLAIM))
    shut, opened = decided(gate, False), decided(gate, True)
    run.add(Explained(low, (b"Chance",)), recall := Recalled(bytes(32), 5, b"Seen before"))
    run.add(rests(low, run.add(recall)), rests(low, thought), rests(high, low), rests(low, high))
    run.add(rests(gate, high), opened, Marked(low, "weakened"), Linked(high, "related_to", gate))
    run.add(replace(THOUGHT, supersedes=thought), shut, Unlinked(low, thought), opened)
    run.add(rests(high, thought), shut, Marked(thought, "untested"), opened)
    other = run.add(Gated())
    fall = Marked(high, "contradicted")
    run.bad("decision-on-another-gate-first", 24, fall, decided(other, True))
    run.add(Marked(gate, "superseded"), shut, Marked(gate, "untested"), opened)

    need = run.add(Required(gate, "evidence", None))
    claim, fact = run.add(shut, CLAIM), run.add(EVIDENCE)
    run.add(rests(claim, low))
    run.add(rests(need, claim), shut, Marked(need, "resolved"), shut, rests(claim, fact), opened)
    run.add(Marked(fact, "weakened"), shut, Marked(fact, "supported"), opened)
    run.add(Marked(claim, "weakened"), shut, Marked(claim, "supported"), opened)
    run.add(Unlinked(claim, fact), shut, rests(need, fact), opened)
    # Other evidence makes up for evidence that falls, but not for a belief.
    run.add(Marked(run.cite(need, EVIDENCE), "contradicted"), opened)
    run.add(Marked(claim, "contradicted"), shut)

    gate, unknown = run.gate("unknown")
    run.add(decided(gate, False), Marked(unknown, "resolved"), decided(gate, True))
    run.add(Marked(run.cite(unknown, EVIDENCE), "contradicted"), decided(gate, False))
    run.add(rests(unknown, fact), decided(gate, True))
    run.good("session-of-each-ground", gates=3, gates_open=1)


def objections():
    run = Session()
    (gate, need), low, high = run.gate("evidence"), run.add(CLAIM), run.add(CLAIM)
    shut, opened = decided(gate, False), decided(gate, True)
    fact, contrary = run.cite(need, EVIDENCE), run.add(cited(worst="high"))
    run.add(rests(high, low), rests(low, high), rests(gate, high), opened)
    objection = Linked(contrary, "contradicts", low)
    run.bad("gate-left-open-over-an-objection", 24, objection, CLAIM)
    run.bad("gate-opened-over-an-objection", 24, objection, shut, opened)
    run.add(objection, shut, Marked(low, "supported"), shut, Marked(contrary, "weakened"), shut)
    for answer in ("superseded", "contradicted", "resolved"):
        run.add(Marked(contrary, answer), opened, Marked(contrary, "untested"), shut)
    thought = run.add(THOUGHT)
    run.add(Linked(thought, "addresses", contrary), opened)
    run.add(replace(THOUGHT, supersedes=thought), shut, Marked(thought, "untested"), opened)
    # An answer holds only for the objections before it.
    for target in (gate, need, fact, low):
        run.add(Linked(contrary, "contradicts", target), shut, Marked(contrary, "resolved"), opened)
    run.add(objection, shut, Unlinked(gate, high), opened, rests(fact, low), shut)
    run.cite(need, EVIDENCE)
    run.add(shut, Marked(fact, "superseded"), opened)

    run.add(rests(gate, thought), Observed(run.add(Expected(thought)), None))
    outcome = run.add(Observed(run.add(Expected(thought)), False))
    run.add(shut)
    run.add(Linked(run.add(THOUGHT), "addresses", outcome), opened)
    run.good("session-of-each-objection", gates_open=1)


def newer_rules():
    run = Session()
    claim, contrary, *gates = map(run.add, (CLAIM, EVIDENCE, Gated(), Gated(), Gated()))
    run.add(rests(gates[0], claim), rests(gates[1], claim), Linked(contrary, "contradicts", claim))
    run.add(*(decided(gate, True, "reason/1") for gate in gates))
    run.good("session-by-the-older-rules", gates_open=3)
    run.bad("gate-left-open-by-newer-rules", 24, THOUGHT, decided(gates[0], False), CLAIM)
    run.add(decided(gates[1], False), decided(gates[0], False))
    run.good("session-that-moves-to-newer-rules", gates_open=1)
    run.bad("gate-back-under-older-rules", 24, decided(gates[0], True, "reason/1"))
    run.bad("thought-back-under-older-rules", 22, replace(THOUGHT, rules="reason/1"))


def citations():
    run, lax = Session(), Demand("scan", False, False, None, False, 0, None)
    rows = [(DEMAND, cited(**changes), meets) for changes, meets in CITED]
    rows += [(DEMAND, cited(closed=False), False), (lax, cited(derived=False, worst="high"), True)]
    accepting = replace(DEMAND, accepts_contained=True)
    rows += [(accepting, cited(worst="high", worst_uncontained="high"), False)]
    rows += [(accepting, cited(worst="high"), True)]
    rows += [
        (replace(lax, kind="agent"), cited(kind="agent", contained=c), c) for c in (True, False)
    ]
    for demand, evidence, meets in rows:
        gate, need = run.gate("run", demand)
        run.cite(need, evidence)
        run.add(decided(gate, meets))
    run.good("session-of-each-demand", gates_open=6)
    keep("good/session-sealed-too-late", run.receipt(time=START + SECOND), 0, gates_open=3)

    run = Session()
    gate, need = run.gate("run", DEMAND)
    shut, opened = decided(gate, False), decided(gate, True)
    run.add(shut)
    run.cite(need, cited(started=START))
    run.add(opened)
    run.cite(need, cited(worst="high"))
    run.cite(need, cited(worst="high", trusted=False, started=START + 1))
    failure = run.cite(need, cited(worst="high", started=START))
    run.add(shut, Marked(failure, "superseded"), shut)
    best = run.cite(need, cited(started=START + 1), withhold=["names"])
    run.add(opened, Marked(best, "weakened"), shut, Marked(best, "untested"), opened)
    run.bad("citation-taken-back", 23, Unlinked(need, failure))
    run.time += 61 * SECOND
    run.add(THOUGHT, Linked(best, "related_to", failure), shut)
    gate = run.add(Gated())
    run.cite(run.add(Required(gate, "run", DEMAND)), cited(started=run.time))
    run.add(decided(gate, True))
    run.good("session-with-rival-citations", decisions=9, decisions_derived=4)


def forgeries():
    run = Session()
    thought, claim, (gate, need) = run.add(THOUGHT), run.add(CLAIM), run.gate("run", DEMAND)
    expectation, evidence = run.add(Expected(thought)), cited()
    unsigned = replace(evidence.citation.signed, signature=bytes(64))
    for name, check, *events in [
        ("thought-by-nobody", 20, replace(THOUGHT, joined=claim)),
        ("expectation-of-no-thought", 20, Expected(claim)),
        ("second-outcome", 21, *[Observed(expectation, True)] * 2),
        ("challenge-to-no-item", 20, Argued("challenge", 1)),
        ("explanation-of-no-claim", 20, Explained(thought)),
        ("marked-expectation", 20, Marked(expectation, "superseded")),
        ("link-to-itself", 20, Linked(claim, "related_to", claim)),
        ("link-from-no-item", 20, Linked(1, "related_to", claim)),
        ("link-to-no-item", 20, Linked(claim, "related_to", 1)),
        ("gate-as-a-ground", 20, rests(claim, gate)),
        ("unlinked-with-no-link", 20, Unlinked(claim, thought)),
        ("requirement-of-no-gate", 20, Required(claim, "unknown", None)),
        ("decision-on-no-gate", 20, decided(claim, True)),
        ("arguments-of-no-call", 20, Attached(expectation + 1)),
        ("citation-never-signed", 23, cited(signed=unsigned)),
        ("open-run-cited-as-complete", 23, cited(closed=False, complete=True)),
        ("citation-of-another-kind", 23, cited(kind="agent"), rests(need, expectation + 1)),
        ("plain-evidence-for-a-run", 23, EVIDENCE, rests(need, expectation + 1)),
        ("claim-for-a-run", 23, rests(need, claim)),
        ("run-required-with-no-demand", 24, Required(gate, "run", None)),
        ("gate-kept-shut", 24, Gated(), decided(expectation + 1, False)),
    ]:
        run.bad(name, check, *events)
    run.bad("thought-by-other-rules", 22, replace(THOUGHT, rules="reason/9"), unknown=True)


def make():
    for part in (
        confidence,
        client_arguments,
        grounds,
        objections,
        newer_rules,
        citations,
        forgeries,
    ):
        part()
