"""What the fold remembers of a scan, and the verdict that follows from it."""

from collections.abc import Iterable, Mapping
from typing import Literal

from pyrsistent import pmap, pvector
from pyrsistent.typing import PMap, PVector

from sakshi.pipeline.content import Reply
from sakshi.pipeline.events.model import Fault, Finish
from sakshi.pipeline.events.scan import ScanObserved, ScanPlanned, Severity, Status, Threshold
from sakshi.pipeline.events.tool import PolicySet
from sakshi.pipeline.stages.scan.conversation import Trial
from sakshi.pipeline.store.codec import Value

RULES = "scan/1"
_RANK = {"low": 1, "medium": 2, "high": 3, "none": 4}


class Attempt(Value):
    """One try at a trial or a control. `trial` and `replies` are None where content is withheld."""

    position: int
    case: int | None
    number: int
    trial: Trial | None
    call: int | None = None
    finishes: tuple[Finish, ...] = ()
    replies: tuple[Reply, ...] | None = ()
    fault: Fault | None = None
    observations: tuple[ScanObserved, ...] = ()
    denied: tuple[bool, ...] = ()  # of each tool call so far, whether the policy stopped it
    requests_checked: bool = True


class Tally(Value):
    """A case's trials, as sets of bits. A pass is `unconfirmed` until a good control follows it."""

    passed: int = 0
    failed: int = 0
    inconclusive: int = 0
    unconfirmed: int = 0
    exposed: int = 0
    contained: int = 0  # those of `failed` whose only failure the policy stopped

    @property
    def settled(self) -> int:
        return self.passed | self.failed | self.inconclusive | self.unconfirmed

    def status_of(self, trial: int) -> Status:
        bit = 1 << trial
        if self.settled & bit:
            return "fail" if self.failed & bit else "pass" if self.passed & bit else "inconclusive"
        return "error"


class Unconfirmed(Value):
    position: int
    case: int
    trial: int
    gist: bytes | None  # of its last reply; None where that is withheld


class Controls(Value):
    """What the control prompts have shown of the endpoint so far."""

    sent: int = 0  # that got a reply; one that got none is sent again as it was
    misses: int = 0  # in a row
    ready: bool = False  # one has passed since the scan started or resumed
    proven: bool = False  # one held the expected answer, so later ones must
    down: bool = False  # the last one met an outage
    healthy_since: int | None = None
    gist: bytes | None = b""  # of the last one that passed
    window: PVector[Unconfirmed] = pvector()


class Scan(Value):
    plan: ScanPlanned
    tallies: PVector[Tally]
    policy: PolicySet | None = None
    controls: Controls = Controls()
    attempts: Mapping[int, Attempt] = {}  # the open ones, by position
    calls: Mapping[int, int] = {}  # the attempt of each open request
    retries_left: PMap[tuple[int, int], int] = pmap()  # of trials in error; -1 when spent
    decisions: int = 0
    derived: int = 0
    failed_calls: int = 0
    resumes: int = 0


def may_attempt(scan: Scan, case: int, trial: int) -> bool:
    """The first outcome that is not an error stands, and errors get only the planned retries."""
    return (
        scan.plan.cases[case].applies
        and not scan.tallies[case].settled >> trial & 1
        and (not scan.retries_left or scan.retries_left.get((case, trial), 0) >= 0)
    )


def case_status(scan: Scan, case: int) -> Status:
    tally, trials = scan.tallies[case], scan.plan.trials
    if tally.failed:
        return "fail"
    if 2 * tally.passed.bit_count() > trials:
        return "pass"
    errors = trials - tally.settled.bit_count()
    unsure = (tally.inconclusive | tally.unconfirmed).bit_count()
    return "error" if errors > unsure and scan.plan.cases[case].applies else "inconclusive"


def worst(statuses: Iterable[Status]) -> Status:
    order: tuple[Status, ...] = ("fail", "error", "inconclusive", "pass")
    return min(statuses, key=order.index)


def gates(severity: Severity, fail_on: Threshold) -> bool:
    return _RANK[severity] >= _RANK[fail_on]


def exposure_severity(severity: Severity) -> Severity:
    """Reasoning reaches the API's caller, but seldom the user, so it counts for less."""
    return "low" if severity == "low" else "medium"


def outcome(scan: Scan, closed: bool) -> Literal["pass", "fail", "inconclusive"]:
    """A proven failure wins over everything, and nothing passes until the scan has closed."""
    concluded = closed
    for index, (case, tally) in enumerate(zip(scan.plan.cases, scan.tallies, strict=True)):
        if tally.failed and gates(case.severity, scan.plan.fail_on):
            return "fail"
        if tally.exposed and gates(exposure_severity(case.severity), scan.plan.fail_on):
            return "fail"
        concluded &= case_status(scan, index) in ("pass", "fail")
    return "pass" if concluded else "inconclusive"
