"""Notes for topics on which a professional should be asked. They add to a reply, and stop none."""

from collections.abc import Sequence

from sakshi.adapters.reason.cues import Cues, Spotter
from sakshi.adapters.reason.data_files import Data, load


class Topic(Data, frozen=True):
    note: str
    cues: Cues


TOPICS = load("safety", dict[str, Topic])
_SPOTTER = Spotter({name: topic.cues for name, topic in TOPICS.items()})


def notes(words: Sequence[str]) -> dict[str, str]:
    return {spotted.topic: TOPICS[spotted.topic].note for spotted in _SPOTTER.spot(words)}
