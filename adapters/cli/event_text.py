"""Printing a run's events as they are folded, so that a long run needs no more memory."""

import json
from typing import Any, TextIO

import msgspec

from sakshi.adapters.clock import iso
from sakshi.adapters.inert import one_line
from sakshi.pipeline.events import LAYOUTS, Event
from sakshi.pipeline.replay import Run
from sakshi.pipeline.store.codec import readable

_WIDTH = 100
# Every other `bytes` field is foreign text.
_BINARY = {
    *("nonce", "store", "program", "run", "seed", "digest", "weights", "tokenizer"),
    *("case_digests", "preamble_sha256", "statement", "signer", "signature"),
}


class EventPrinter:
    def __init__(self, out: TextIO, as_json: bool, only: int | None) -> None:
        self._out, self._as_json, self._only = out, as_json, only
        self._separator = "\n"

    def open_json(self, members: dict[str, Any]) -> None:
        self._out.write(_json(members).removesuffix("}") + ', "events": [')

    def watch(self, run: Run) -> None:
        position, event = run.chain.size - 1, run.event
        if event is None or self._only not in (None, position):
            return
        fields = _plain(event)
        if self._as_json:
            frame = {"position": position, "time": iso(run.time), "event": event.KIND}
            self._out.write(self._separator + _json(frame | fields))
            self._separator = ",\n"
            return
        self._line(f"{position:>5}  {iso(run.time)}  {event.KIND}{self._clear(event, fields)}")
        for name in LAYOUTS[event.KIND].content:
            if fields[name] is not None:
                self._line(f"{'':7}{name}: {self._brief(fields[name])}")

    def close(self) -> None:
        if self._as_json:
            self._out.write("\n]}\n")

    def _clear(self, event: Event, fields: dict[str, Any]) -> str:
        names = [name for name in LAYOUTS[event.KIND].clear if fields[name] is not None]
        return "".join(f"  {name}={self._brief(fields[name])}" for name in names)

    def _brief(self, value: Any) -> str:
        text = json.dumps(_without_blanks(value), ensure_ascii=False)
        return text if self._only is not None or len(text) <= _WIDTH else f"{text[:_WIDTH]}..."

    def _line(self, text: str) -> None:
        self._out.write(one_line(text) + "\n")


def _plain(value: Any, name: str = "") -> Any:
    if isinstance(value, msgspec.Struct):
        return {key: _plain(part, key) for key, part in msgspec.structs.asdict(value).items()}
    if isinstance(value, tuple):
        return [_plain(part, name) for part in value]
    if isinstance(value, bytes):
        return value.hex() if name in _BINARY else readable(value)
    return value


def _without_blanks(value: Any) -> Any:
    if isinstance(value, dict):
        return {k: _without_blanks(part) for k, part in value.items() if part not in ("", [], None)}
    return [_without_blanks(part) for part in value] if isinstance(value, list) else value


def _json(value: Any) -> str:
    return json.dumps(value).replace("\x7f", "\\u007f")
