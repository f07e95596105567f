"""How much of a pass's time is the same whatever its rows. Only the choice of drafts needs it."""

from collections import deque
from collections.abc import Callable

FIXED_COST = 4
"""Of a pass, in rows: about 3 with AVX2, and 5 with AVX-512."""
_SAMPLES = 9


class PassCost:
    """Starts at the usual cost, and falls if timing shows that rows are dearer on this CPU."""

    def __init__(self, routed: float, clock: Callable[[], float]) -> None:
        # Another row reads other experts, so it shares less of the pass's cost.
        self.fixed = self._usual = (FIXED_COST + 1) / (1 + FIXED_COST * routed) - 1
        self._clock, self._began, self._one_row = clock, 0.0, 0.0
        self._shares = deque([1 / (self._usual + 1)] * (_SAMPLES // 2), _SAMPLES)

    def begin(self) -> None:
        self._began = self._clock()

    def end(self, rows: int) -> None:
        """After a pass that wrote one reply. Each further row takes a share of a one-row pass."""
        seconds = self._clock() - self._began
        if rows == 1:
            self._one_row = seconds
        elif self._one_row:
            self._shares.append((seconds / self._one_row - 1) / (rows - 1))
            median = sorted(self._shares)[(len(self._shares) - 1) // 2]
            # Never so low that no draft is tried, and so no timing could correct it.
            self.fixed = min(self._usual, max(1 / max(median, 1e-3) - 1, 0.5))
