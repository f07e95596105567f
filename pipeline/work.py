"""The bound on the fold's work: a run may cost only so much for each byte that has been read.

Work that is linear in an event's own size needs no account. A product of two sizes, such as a
pattern by a text or a case by its trials, is charged before it is done. A charge is computed from
sizes alone, so every machine stops at the same event. A unit is about a nanosecond of the slowest
input of those sizes.

`step` opens a meter around the stages, and keeps what is left in the run's state. So a stage calls
`charge` at any depth, and `step` is still a function of its arguments. Outside `step` and a
`rehearsal`, a charge does nothing.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from operator import is_
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from msgspec import Struct

from sakshi.pipeline.store.checks import Check, Unknown
from sakshi.pipeline.store.codec import Value
from sakshi.pipeline.store.record import Entry

FREE_WORK, WORK_PER_BYTE = 3_000_000_000, 10_000
REMEMBERED = 64
TOO_COSTLY = (
    "it takes more work to check than a run of its size is allowed "
    "(for a run that you trust, set SAKSHI_WORK_LIMIT=off)"
)


class Budget(Value):
    left: int = FREE_WORK
    per_byte: int = WORK_PER_BYTE
    paid: tuple[Hashable, ...] = ()  # the latest keys of `charge_once`


FULL_BUDGET, UNLIMITED_BUDGET = Budget(), Budget(1 << 62)
# For a signer who is refused whatever the run holds: enough to describe a small run.
TOKEN_BUDGET = Budget(100_000_000, 0)
_Result = TypeVar("_Result")
_Arguments = TypeVarTuple("_Arguments")


class _Meter(Struct, gc=False):
    left: int
    per_byte: int
    paid: tuple[Hashable, ...]
    is_rehearsal: bool = False

    def earn(self, entry: Entry) -> None:
        size = len(entry.record)
        for opening in entry.openings:
            if opening:
                size += len(opening)
        self.left += size * self.per_byte


class _Rehearsed(NamedTuple):
    arguments: tuple[object, ...]
    paid_before: tuple[Hashable, ...]
    paid_after: tuple[Hashable, ...]
    cost: int
    result: Any


_METER: ContextVar[_Meter | None] = ContextVar("meter", default=None)


def open_meter(budget: Budget) -> tuple[_Meter, Token[_Meter | None]]:
    """Take charges until the meter is closed."""
    meter = _Meter(budget.left, budget.per_byte, budget.paid)
    return meter, _METER.set(meter)


def close_meter(token: Token[_Meter | None]) -> Budget:
    meter = _METER.get()
    _METER.reset(token)
    assert meter is not None
    return Budget(meter.left, meter.per_byte, meter.paid)


def charge(units: int) -> None:
    """Pay for work that is about to be done. Past the bound, the run is unknown from here on.

    Never call this inside a cached function: the charge would depend on what the cache holds.
    """
    if meter := _METER.get():
        if units > meter.left:
            raise Unknown(Check.EVENT, TOO_COSTLY)
        meter.left -= units


def charge_once(key: Hashable, units: int) -> bool:
    """Pay for a result that a cache keeps, unless the run lately did. True if it paid now.

    An `lru_cache` of `2 * REMEMBERED` results holds all that the run counts as paid for.
    """
    meter = _METER.get()
    if meter is None or key in meter.paid:
        return False
    meter.paid = (key, *meter.paid[: REMEMBERED - 1])
    charge(units)
    return True


@contextmanager
def rehearsal(budget: Budget) -> Iterator[None]:
    """For a writer that works out what the run's next `step` will derive. It has no bound."""
    token = _METER.set(_Meter(UNLIMITED_BUDGET.left, 0, budget.paid, is_rehearsal=True))
    try:
        yield
    finally:
        _METER.reset(token)


def rehearsable(function: Callable[[*_Arguments], _Result]) -> Callable[[*_Arguments], _Result]:
    """Spare `step` a pure call that a `rehearsal` has just made with the very same objects.

    It is charged the same either way. A verifier rehearses nothing, so it makes every call.
    """
    latest: list[_Rehearsed | None] = [None]

    def call(*arguments: *_Arguments) -> _Result:
        meter, done = _METER.get(), latest[0]
        if meter is None:
            return function(*arguments)
        if done and done.paid_before is meter.paid and all(map(is_, done.arguments, arguments)):
            charge(done.cost)
            meter.paid = done.paid_after
            kept: _Result = done.result
            return kept
        left, paid = meter.left, meter.paid
        result = function(*arguments)
        if meter.is_rehearsal:
            latest[0] = _Rehearsed(arguments, paid, meter.paid, left - meter.left, result)
        return result

    return call
