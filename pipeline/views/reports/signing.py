"""What a report says of the receipt behind it."""

from collections.abc import Iterator

from msgspec import Struct

from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.verify.verdict import Verdict
from sakshi.pipeline.views.reports.wording import moment


class Fact(Struct, frozen=True):
    """A `literal` value is one to copy or compare, such as a hash."""

    label: str
    value: str
    literal: bool = False


class Signing(Struct, frozen=True):
    signed: bool
    trusted: bool
    label: str
    statement: str
    facts: tuple[Fact, ...] = ()


# The command names no key: one copied from the report would only let the report vouch for itself.
VERIFY_COMMAND = "sakshi verify RECEIPT --trust SIGNER_KEY"
VERIFY_ADVICE = (
    "This report is not itself signed. To check the run, get the receipt, get the signer's public "
    "key from the signer and not from this report, and run:"
)


def signing_of(receipt: Verdict | None) -> Signing:
    if receipt is None:
        statement = (
            "These results came with no receipt. Anyone could have written or edited them, and "
            "nothing in this report has been checked."
        )
        return Signing(False, False, "UNSIGNED", statement)
    trusted = receipt.authority_ok is True
    key = "trusted" if trusted else "not known to be trusted"
    statement = (
        f"The {'run' if receipt.sealed_at is None else 'receipt'} is intact, and its signer was "
        f"{key} where this report was made. {_derivation(receipt)}"
    )
    named = f" by {receipt.signer_name}" if receipt.signer_name else ""
    label = f"Signed{named}" if trusted else "Signed by an unknown key"
    return Signing(True, trusted, label, statement, _facts(receipt))


def _derivation(receipt: Verdict) -> str:
    derived = f"{receipt.decisions_derived:,} of {counted(receipt.decisions, 'decision')}"
    rest = "; the rest are attested by the signer" * (receipt.decisions_derived < receipt.decisions)
    if receipt.kind in ("agent", "generate"):
        decided = f"Re-derived from the recorded policy: {derived}{rest}. " * bool(
            receipt.decisions
        )
        return f"{decided}What tools and models returned is as the signer recorded it."
    return (
        f"Re-derived from the recorded replies: {derived}{rest}. "
        "A receipt shows what was recorded, not that the target is safe."
    )


def _facts(receipt: Verdict) -> tuple[Fact, ...]:
    hosted = f"{receipt.hosted_replies:,}; only the signer can confirm that the endpoint sent them"
    exact = f"{receipt.exact_replies:,}; verifying with --recompute reproduces them"
    return (
        Fact("Signer", receipt.signer or "", True),
        *(Fact("Earlier signer", key, True) for key in receipt.earlier_signers),
        Fact("Root", receipt.root or "", True),
        *[Fact("Program", receipt.program or "", True)] * bool(receipt.program),
        Fact("Events", f"{receipt.events or 0:,}"),
        Fact("Sealed", _sealed(receipt.sealed_at)),
        *_endorsements(receipt),
        Fact("Run", "finished" if receipt.complete else "unfinished"),
        *[Fact("Hosted replies", hosted)] * bool(receipt.hosted_replies),
        *[Fact("Exact replies", exact)] * bool(receipt.exact_replies),
    )


def _endorsements(receipt: Verdict) -> Iterator[Fact]:
    if receipt.timestamps:
        yield Fact(
            "Timestamps",
            f"{receipt.timestamps:,}; verifying with --timestamp-root checks who issued them",
        )
    for other in receipt.countersignatures:
        known = "trusted" if other.trusted else "unknown"
        yield Fact(f"Countersigned, {known} key", other.signer, True)


def _sealed(microseconds: int | None) -> str:
    return (
        "not sealed" if microseconds is None else f"{moment(microseconds)}, by the signer's clock"
    )
