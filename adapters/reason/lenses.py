"""The lenses, and guessing which one a thought calls for."""

from collections.abc import Sequence

from sakshi.adapters.data_files import Data, load_data
from sakshi.adapters.reason.cues import Cues, Spotter

OPEN = "none"


class Lens(Data, frozen=True):
    use: str
    prompt: str
    next: tuple[str, str]
    cues: Cues


LENSES = load_data("reason/data/lenses.yaml", dict[str, Lens])
_SPOTTER = Spotter({name: lens.cues for name, lens in LENSES.items()})


def detect(words: Sequence[str]) -> tuple[str, int]:
    """A lens, and its share of the cues in percent. A tie is ambiguous, and gives none."""
    spotted = _SPOTTER.spot(words)
    if not spotted or (len(spotted) > 1 and spotted[0].weight == spotted[1].weight):
        return OPEN, 0
    return spotted[0].topic, 100 * spotted[0].weight // (1 + sum(s.weight for s in spotted))
