"""Holding the checkpoints of the latest conversations, so that no other work evicts them."""

from typing import Any, NamedTuple

from sakshi.pipeline.engine.kv_pages import Pages, agreed

CONVERSATIONS = 8
OPENING = 8
"""The last tokens of a prompt, which open the reply. A template may not repeat them next turn."""

Held = list[tuple[Pages[Any], int]]
"""Pages, each with its pool."""


class Turn(NamedTuple):
    tokens: list[int]
    prompt: int
    """How many of the tokens are the prompt."""
    held: Held

    def follows(self, earlier: "Turn") -> bool:
        repeated = max(earlier.prompt - OPENING, 1)
        return self.prompt > earlier.prompt and self.tokens[:repeated] == earlier.tokens[:repeated]


class Conversations:
    """The last turn of each, the oldest first."""

    def __init__(self) -> None:
        self._turns: list[Turn] = []

    def add(self, turn: Turn) -> None:
        """It takes the place of the turn that it follows, or else of the oldest if all are used."""
        earlier = filter(turn.follows, self._turns)
        passed = max(earlier, key=lambda each: agreed(each.tokens, turn.tokens), default=None)
        self._turns.append(turn)
        if passed or len(self._turns) > CONVERSATIONS:
            for pool, page in self._turns.pop(self._turns.index(passed) if passed else 0).held:
                pool.release([page])
