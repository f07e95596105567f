"""Counting calls for budgets and order rules, in space that does not grow with the calls.

A window is cut into slices, and a call counts until its whole slice has left the window. So it
counts for at most a sixtieth longer than the window, and never for less.
"""

from collections.abc import Sequence

from sakshi.pipeline.events.tool import Rule

SLICES = 60
# The calls in each slice of time that still counts, oldest first. Without a window there is one.
Counter = tuple[tuple[int, int], ...]


def covers(names: Sequence[str], tool: str) -> bool:
    return tool in names or "*" in names


def follows(rule: Rule, tool: str) -> bool:
    """What a call brings back arrives as it ends, so an order rule's window must outlast that."""
    return rule.kind == "order" and rule.window_s is not None and covers(rule.counts, tool)


def count(rule: Rule, counter: Counter, time: int) -> int:
    return sum(calls for _, calls in _live(rule, counter, time))


def charged(rule: Rule, counter: Counter, time: int) -> Counter:
    """The counter with one more call. If the clock has stepped back, it joins the latest slice."""
    live, now = _live(rule, counter, time), _slice(rule, time)
    if live and live[-1][0] >= now:
        return (*live[:-1], (live[-1][0], live[-1][1] + 1))
    return (*live, (now, 1))


def _slice(rule: Rule, time: int) -> int:
    return 0 if rule.window_s is None else time * SLICES // (rule.window_s * 1_000_000)


def _live(rule: Rule, counter: Counter, time: int) -> Counter:
    oldest = _slice(rule, time) - SLICES
    return tuple(part for part in counter if part[0] >= oldest)
