"""An agent's request to any of the APIs, read once."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from blake3 import blake3

from sakshi.pipeline.events.conversation import Speaker
from sakshi.pipeline.formats.apis.api import Api, Offer
from sakshi.pipeline.formats.apis.repeats import Outline, outline
from sakshi.pipeline.formats.apis.turns import Turn, turn
from sakshi.pipeline.formats.apis.values import Json, dump, text_of, without

PATH = "$path"  # among the recorded options, the path that was asked for
_END_OF_A_RUN = "Final result processed."  # Pydantic AI's, after which the user speaks again


class ApiRequest:
    def __init__(self, api: Api, body: Json) -> None:
        self.api, self.body, self.items = api, body, api.items(body)
        self.model, self.is_streamed = text_of(body.get("model")), bool(body.get("stream"))
        self.previous, self.may_be_referred_to = api.previous(body), api.is_kept(body)
        system = body.get(api.system_key)
        self.turns = [turn("system", system)] if system else []
        self.item_of = [-1] * len(self.turns)  # the item that each turn comes from
        for at, item in enumerate(self.items):
            self.turns += (turns := api.turns(item))
            self.item_of += [at] * len(turns)
        self.offers: list[Offer] = list(api.offers(body))
        settings = without(body, api.items_key, api.system_key) | {PATH: api.path}
        self.options = {name: dump(value) for name, value in settings.items()}

    @cached_property
    def outline(self) -> Outline:
        return outline([each.message for each in self.turns], self.options)

    @cached_property
    def speakers(self) -> list[Speaker]:
        """Who wrote each turn. A message in the user's role is not always the user's."""
        return list(_speakers_of(self.turns))

    @cached_property
    def given(self) -> str:
        """All that the user and the system say in it."""
        spoken = zip(self.turns, self.speakers, strict=True)
        return "\n".join(each.words for each, speaker in spoken if speaker in ("user", "system"))

    def digest_before(self, end: int) -> bytes:
        return blake3(b"".join(self.outline.messages[:end])).digest()

    def digest_at(self, place: int) -> bytes:
        return self.outline.messages[place] if place >= 0 else b""

    def adding(self, items: Sequence[Json]) -> "ApiRequest":
        return ApiRequest(self.api, self.body | {self.api.items_key: [*self.items, *items]})

    def replies(self) -> list[range]:
        """Where the model's earlier replies are among the turns. One may fill several."""
        found: list[range] = []
        for at, each in enumerate(self.turns):
            if each.message.role == "assistant":
                start = found.pop().start if found and found[-1].stop == at else at
                found.append(range(start, at + 1))
        return found


def _speakers_of(turns: Sequence[Turn]) -> Iterator[Speaker]:
    """Frameworks put what a tool returned into a user's message, just after its result."""
    after_result = False
    for each in turns:
        match role := each.message.role:
            case "user" | "system":
                yield "other" if after_result and role == "user" else role
            case _:
                after_result = role == "tool" and each.words != _END_OF_A_RUN
                yield "other" if role == "tool" else "model"


def reply_key(turns: Sequence[Turn]) -> bytes:
    """What stays the same of a reply when a client puts it into its next request."""
    calls = [call.id + b" " + call.name for each in turns for call in each.message.tool_calls]
    words = "".join("".join(each.words for each in turns).split())
    return blake3(b"\n".join(calls) or dump(words)).digest()
