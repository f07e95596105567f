"""The verification checks, numbered as in specs/verification.md."""

from enum import Enum


class Check(Enum):
    FILE = 1, "the receipt is well formed"
    SIGNATURE = 2, "the signature is valid"
    RECORD = 3, "each record is well formed"
    CHAIN = 4, "each record follows the one before"
    CONTENT = 5, "disclosed content matches its commitment"
    SIGNED_PREFIX = 6, "the events are the ones that were signed"
    EVENT = 7, "each event fits its kind"
    LIFECYCLE = 8, "the run opens first and closes last"
    MODEL_CALL = 9, "each model reply answers a request"
    PLAN = 10, "each attempt is one that the plan allows"
    REQUEST = 11, "each request is the one that the plan derives"
    OUTCOME = 12, "each outcome follows from the replies"
    COVERAGE = 13, "a closed scan ran its whole plan"
    SIGNED_VERDICT = 14, "the signed verdict is the derived one"
    RECOMPUTE = 15, "the model gives the recorded replies"
    DECISION = 16, "each decision follows from the policy"
    TOOL_CALL = 17, "only allowed calls ran, and each has one ending"
    PROGRAM = 18, "the run is bound to this program"
    INCLUSION = 19, "the event is in the signed run"
    REFERENCE = 20, "each item of a session refers to earlier ones"
    EXPECTATION = 21, "each outcome comes after its expectation"
    CONFIDENCE = 22, "each confidence follows from the failure modes"
    CITATION = 23, "each citation agrees with its seal and its use"
    GATE = 24, "each gate is open only when nothing blocks it"
    TIMESTAMP = 25, "each timestamp is of this seal, and one is a trusted authority's"
    COUNTERSIGNATURE = 26, "each countersignature is of this seal"
    BUNDLE = 27, "the bundle holds just what its ledger's seal lists"
    CHECKPOINT = 28, "the ledger continues each checkpoint"
    LEDGER = 29, "each run is as the ledger noted it"
    APPROVAL = 30, "each call that had to wait was approved once, by someone who may"
    CHALLENGE = 31, "just one scan answers the challenge, with its seed and plan"

    def __init__(self, number: int, claim: str) -> None:
        self.number = number
        self.claim = claim


class Violation(Exception):  # noqa: N818
    """A check failed. Raised inside the fold, and turned into a value at its edge."""

    def __init__(self, check: Check, detail: str) -> None:
        super().__init__(detail)
        self.check = check
        self.detail = detail


class Unknown(Violation):
    """A kind, rule or format that this release does not have: never ok, but no proof of forgery."""
