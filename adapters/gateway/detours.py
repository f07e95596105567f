"""The model's own view of a conversation in which calls were denied.

The agent never sees a denied call, so its next request lacks the call and the denial. They are put
back, so that the model knows what it was refused, and its signed reasoning stays as it was.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sakshi.pipeline.formats.apis.request import ApiRequest, reply_key
from sakshi.pipeline.formats.apis.responses import PREVIOUS
from sakshi.pipeline.formats.apis.turns import Turn
from sakshi.pipeline.formats.apis.values import Json
from sakshi.pipeline.formats.local.view import Edit, Said, View


class _Held(NamedTuple):
    """A response that the provider holds, and the results that it still awaits for it."""

    id: str
    owed: list[Json]


@dataclass
class Detours:
    # The real items that a delivered reply stands for. The same reply may have been given again.
    _real: dict[Hashable, tuple[list[Json], ...]] = field(default_factory=dict)
    _held: dict[str, _Held] = field(default_factory=dict)  # by any id that the agent may name

    def copy(self) -> "Detours":
        return Detours(dict(self._real), dict(self._held))

    def remember(
        self, request: ApiRequest, delivered: Sequence[Turn], ids: Sequence[str], real: list[Json]
    ) -> None:
        """`ids` are those of the delivered parts."""
        for key in _key(request, len(request.turns), delivered), *ids:
            self._real[key] = (*self._real.get(key, ()), real)

    def remember_held(self, ids: Sequence[str], owed: list[Json]) -> None:
        """`ids` are those of the responses to one request."""
        self._held |= {id_: _Held(ids[-1], owed) for id_ in ids}

    def put_back(self, request: ApiRequest) -> Json:
        """The body to send. It is the request's own, if there is nothing to put back."""
        held, replaced = self._held.get(request.previous), self._replaced(request)
        if not (held or replaced):
            return request.body
        items, copied = [*held.owed] if held else [], 0
        for run, real in replaced:
            items += [*request.items[copied : request.item_of[run.start]], *real]
            copied = request.item_of[run.stop - 1] + 1
        items = request.api.joined([*items, *request.items[copied:]])
        return request.body | {request.api.items_key: items} | ({PREVIOUS: held.id} if held else {})

    def view(self, request: ApiRequest) -> View:
        """The same for a local model, in a form that can be recorded."""
        held, replaced = self._held.get(request.previous), self._replaced(request)
        first = request.item_of.count(-1)
        edits = []
        for run, real in [(range(first, first), held.owed if held else []), *replaced]:
            if said := [Said.of(each.message) for item in real for each in request.api.turns(item)]:
                edits.append(Edit(run.start, len(run), said))
        return View(bool(first), held.id if held else request.previous, edits)

    def _replaced(self, request: ApiRequest) -> list[tuple[range, list[Json]]]:
        """Each delivered reply among the request's turns, with the items that it stands for."""
        found, used = [], set[int]()
        for run in request.replies() if self._real else ():
            turns = request.turns[run.start : run.stop]
            keys = _key(request, run.start, turns), *(each.refers_to for each in turns)
            fitting = (real for key in keys for real in self._real.get(key, ()))
            if real := next((real for real in fitting if id(real) not in used), None):
                used.add(id(real))
                found.append((run, real))
        return found


def _key(request: ApiRequest, at: int, reply: Sequence[Turn]) -> Hashable:
    """An agent may take its conversation to another API, where these items would be invalid."""
    return request.api.path, request.digest_at(at - 1), reply_key(reply)
