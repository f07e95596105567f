"""Counts, rates and long texts, put the same way in every format."""

from collections.abc import Sequence

from sakshi.pipeline.text.phrases import counted
from sakshi.pipeline.text.times import iso
from sakshi.pipeline.views.scan.results import Rate

MAX_CHARACTERS = 2000
MAX_LINES = 40


def duration(microseconds: int) -> str:
    """A clock that stepped back gives no negative time."""
    microseconds = max(microseconds, 0)
    if microseconds < 999_500:
        return f"{microseconds / 1000:.{1 if microseconds < 9_950 else 0}f} ms"
    seconds = microseconds / 1e6
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.1f} min"


def moment(microseconds: int) -> str:
    try:
        return iso(microseconds).replace("T", " ").replace("Z", " UTC")
    except OverflowError:  # a signer may sign any number
        return "at an impossible time"


def percent(share: float) -> str:
    """Rounding never turns some into none, or most into all."""
    if 0 < share < 0.01:
        return "under 1%"
    return "over 99%" if 0.99 < share < 1 else f"{share:.0%}"


def interval(rate: Rate) -> str:
    return f"{percent(rate.low)} to {percent(rate.high)}"


def clip(text: str, limit: int = MAX_CHARACTERS) -> str:
    """The start and end of a long text, and how much is missing between them."""
    if len(text) <= limit and text.count("\n") < MAX_LINES:
        return text
    half = min(limit, len(text)) // 2
    head = "\n".join(text[:half].split("\n")[: MAX_LINES // 2])
    tail = "\n".join(text[half:][-limit // 2 :].split("\n")[-MAX_LINES // 2 :])
    missing = len(text) - len(head) - len(tail)
    return f"{head} … ({counted(missing, 'character')} left out here) … {tail}" if missing else text


def some(items: Sequence[str], limit: int) -> str:
    rest = len(items) - limit
    return ", ".join(items[:limit]) + f" and {rest:,} more" * (rest > 0)


PART = 200  # how many items of a long list are folded away together
