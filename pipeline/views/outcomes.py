"""A closed run's own verdict, as a listing gives it."""

_BARE = 3  # events: the run opens, sets its policy and closes


def listed_outcome(outcome: str, events: int) -> str:
    """A policy that nothing reached was not tested, so its run is `empty`."""
    return "empty" if outcome in ("contained", "observed") and events == _BARE else outcome
