"""What an agent records so that it can be replayed, beside its model and tool calls."""

from sakshi.pipeline.events.base import Event
from sakshi.pipeline.store.codec import (
    Count,
)


class AgentDrew(Event):
    """Randomness, the time, or anything else that would differ if the agent ran again."""

    KIND = "agent.drew/1"
    cause: Count | None
    lane: Count
    source: bytes | None = None
    value: bytes | None = None


class AgentStepped(Event):
    KIND = "agent.stepped/1"
    cause: Count | None
    lane: Count
    name: bytes | None = None
    state: bytes | None = None
