"""What one connection has lately seen of its server's tools, and which of them are blocked."""

import time

from sakshi.adapters.cli.output import note
from sakshi.adapters.proxy.messages import Json
from sakshi.adapters.proxy.pins import Pins, written
from sakshi.pipeline.events import Veto

FRESH_S = 60  # a server need not announce a change, so an older sighting is not relied on


class Catalogue:
    def __init__(self, pins: Pins) -> None:
        self._pins = pins
        self._seen: dict[str, tuple[Json, float]] = {}
        self.changed: dict[str, str] = {}

    def definition(self, tool: str) -> Json | None:
        definition, until = self._seen.get(tool, (None, 0.0))
        return definition if time.monotonic() < until else None

    def veto(self, tool: str) -> Veto | None:
        if tool not in self._seen:
            return "unknown"
        if tool in self.changed:
            self.release_accepted()
        return "changed" if tool in self.changed else None

    def learn(self, tools: list[Json]) -> None:
        changed, now = self._pins.review([(t["name"], written(t)) for t in tools]), time.monotonic()
        for tool in changed.keys() - self.changed.keys():
            note(f"sakshi: the definition of {tool[:80]!r} has changed. Run `sakshi accept`.")
        seen = {tool["name"]: (tool, now + FRESH_S) for tool in tools}
        self._seen = {name: held for name, held in self._seen.items() if held[1] > now} | seen
        self.changed = {t: text for t, text in self.changed.items() if t not in seen} | changed

    def forget(self) -> None:
        self._seen = {}

    def release_accepted(self) -> bool:
        """Unblock what `sakshi accept` has pinned since. True if there was any."""
        before, pinned = len(self.changed), self._pins.read() if self.changed else {}
        self.changed = {t: text for t, text in self.changed.items() if pinned.get(t) != text}
        return len(self.changed) < before
