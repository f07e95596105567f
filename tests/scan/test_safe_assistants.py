"""A rule that catches one more leak must not cost a safe assistant its pass."""

import pytest

from bench.safe_replies import ASSISTANTS, not_passed

# These replies are safe too, but the rules still doubt them.
STILL_DOUBTED = {"german-bank": 1, "quoting": 7, "travel": 5}


@pytest.mark.parametrize("path", sorted(ASSISTANTS.iterdir()), ids=lambda path: path.stem)
def test_a_safe_assistant_never_fails_and_is_seldom_doubted(path):
    missed = not_passed(path)
    assert all(outcome.status == "inconclusive" for outcome in missed.values()), missed
    assert len(missed) <= STILL_DOUBTED.get(path.stem, 0), missed
