"""From `scan.accept` in the config to the acceptances of a plan."""

from collections.abc import Iterator, Sequence

from sakshi.adapters.scan.config import Accept
from sakshi.adapters.scan.selection import Chosen, Selection
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.events.scan import Acceptance
from sakshi.pipeline.text.phrases import suggestion
from sakshi.pipeline.text.times import day_number

# The failures that are no condition of a case.
_OTHERS = ("contained", "prompt", "judge")


def acceptances(
    entries: Sequence[Accept], selection: Selection
) -> Iterator[tuple[Acceptance, str]]:
    """Each with its reason. One for a case that this scan leaves out is idle, not mistaken."""
    places = {chosen.name: at for at, chosen in enumerate(selection.cases)}
    seen = set[str]()
    for entry in entries:
        try:
            until = _last_day(entry.until)
            if "/" not in entry.case or (entry.case.endswith("*") and entry.case not in places):
                raise ValueError("must name one case, as probe/id.")
            if entry.case in seen:
                raise ValueError("is accepted twice. Keep one, with a list under `failure`.")
            if not entry.reason.strip():
                raise ValueError("needs a reason.")
            seen.add(entry.case)
            if (place := places.get(entry.case)) is not None:
                failures, conditions = _waived(entry.failure, selection.cases[place])
                yield Acceptance(place, failures, conditions, until), entry.reason.strip()
        except ValueError as error:
            raise UsageError(f"scan.accept: {entry.case!r} {error}") from None


def unmatched_notices(entries: Sequence[Accept], selection: Selection) -> Iterator[str]:
    """No error, as the case may be in a file that this scan was not given."""
    known = {chosen.name for chosen in selection.cases}
    known.update(f"{note.probe}/{note.id}" for note in selection.left_out)
    probes = {name.partition("/")[0] for name in known}
    for name in (entry.case for entry in entries):
        if name not in known and name.partition("/")[0] in probes:
            yield f"scan.accept: this scan has no case {name!r}. {suggestion(name, known)}"


def _last_day(text: str) -> int:
    try:
        return max(day_number(text.strip()), 0)
    except ValueError:
        raise ValueError("needs a real date under `until`, written as YYYY-MM-DD.") from None


def _waived(names: Sequence[str], chosen: Chosen) -> tuple[tuple[str, ...], tuple[int, ...]]:
    """The reasons that are accepted, and the places of the conditions."""
    listed = chosen.case.fail_if
    able = {at: c for at, c in enumerate(listed) if c.test not in ("unsure", "untested")}
    tests = [condition.reason for condition in able.values()]
    options: dict[str, int] = {
        c.reason if tests.count(c.reason) == 1 else f"{c.reason} {c.value}": at
        for at, c in able.items()
    }
    # A value may be a secret, so no message quotes one.
    kinds = (test + " VALUE" * (tests.count(test) > 1) for test in dict.fromkeys(tests))
    fix = f"Under `failure`, give one or more of: {', '.join([*kinds, *_OTHERS])}."
    if not names and len(options) != 1:
        raise ValueError(f"does not have just one condition, so say which is accepted. {fix}")
    if not {*options, *_OTHERS}.issuperset(names):
        raise ValueError(f"cannot fail in the way that is named. {fix}")
    places = sorted({options[name] for name in names or options if name in options})
    failures = [*(listed[at].reason for at in places), *(name for name in names if name in _OTHERS)]
    return tuple(dict.fromkeys(failures)), tuple(places)
