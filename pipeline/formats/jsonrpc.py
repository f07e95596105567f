"""JSON-RPC messages. No peer's bytes are passed on as they came, so both ends read what we read.

A client's message is parsed strictly and written anew. A server's is taken apart only at its top
level, so a large result costs little and keeps every digit.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import msgspec

from sakshi.pipeline.formats.apis.values import Json as Json
from sakshi.pipeline.strict_json import TOO_DEEP, has_more_values, shallow, strictly

Members = dict[str, msgspec.Raw]

MAX_MESSAGE = 256 << 20
MAX_DEPTH = 200
MAX_VALUES = 5_000_000
PARSE_ERROR = -32700
INVALID_REQUEST = -32600
NO_METHOD = -32601
INVALID_PARAMS = -32602
INTERNAL = -32603
CLOSED = -32000
HEADER_MISMATCH = -32020
META = "io.modelcontextprotocol/"
CANCELLED = "notifications/cancelled"
BOM = BOM_UTF8

ENVELOPE = ("jsonrpc", "id", "method", "params", "result", "error")
_SURROGATE = re.compile("[\ud800-\udfff]")
_BREAKS = {char.encode(): json.dumps(char)[1:-1].encode() for char in "\x85\u2028\u2029"}
_ID = re.compile(rb'"id"\s*:\s*(-?[0-9]{1,16}(?=[\s,}]|$)|"(?:[^"\\]|\\.){0,200}")')
_NESTED = re.compile(rb"[{\[]")
_NULL = msgspec.Raw(b"null")
_decode_members = msgspec.json.Decoder(Members).decode
_decode_batch = msgspec.json.Decoder(list[msgspec.Raw]).decode
_encode = json.JSONEncoder(separators=(",", ":")).encode


class Refused(Exception):  # noqa: N818
    """A client's message goes no further, and gets this JSON-RPC error."""

    def __init__(self, code: int, text: str, request_id: Any = None) -> None:
        super().__init__(text)
        self.code, self.request_id = code, request_id

    def reply(self, request_id: Any = None) -> bytes:
        known = self.request_id if request_id is None else request_id
        return error_reply(known, self.code, str(self))


def dump(value: Any) -> bytes:
    """ASCII, so nothing in it can be taken for the end of a line."""
    return _encode(value).encode()


def error(request_id: Any, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def error_reply(request_id: Any, code: int, text: str) -> bytes:
    return dump(error(request_id, code, text))


def cancellation(request_id: Any) -> Json:
    return {"jsonrpc": "2.0", "method": CANCELLED, "params": {"requestId": request_id}}


def is_id(value: Any) -> bool:
    """JavaScript would round a larger number into another id."""
    return type(value) is str or (type(value) is int and abs(value) < 1 << 53)


def part(value: Any, *path: str) -> Json:
    """The object at this path, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def version_of(message: Json) -> str | None:
    """From 2026 on, each request names its protocol version. Earlier ones share a handshake."""
    version = part(message, "params", "_meta").get(META + "protocolVersion")
    return version if isinstance(version, str) and message.get("method") != "initialize" else None


def folded(key: str) -> str:
    """Go's decoder ignores case, and reads every lone surrogate as the same character."""
    return key.lower() if key.isascii() else _SURROGATE.sub("\ufffd", key).upper().casefold()


def lookalikes(keys: Iterable[str], names: tuple[str, ...]) -> list[str]:
    """The keys that are none of these names to us, but one of them to a laxer reader."""
    others = [key for key in keys if key not in names]
    return [key for key in others if _loosely(key) in _taken(names)]


def _loosely(key: str) -> str:
    return folded(key).replace("_", "").replace("-", "")


@cache
def _taken(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(_loosely, names))


def read_client(data: bytes) -> Json:
    """One request, notification or response, which every JSON reader takes the same way."""
    if len(data := data.removeprefix(BOM)) > MAX_MESSAGE:
        text = f"The message is over {MAX_MESSAGE >> 20} MiB."
        raise Refused(INVALID_REQUEST, text, request_id_in(data[:4096]))
    if has_more_values(data, MAX_VALUES):
        text = f"The message has over {MAX_VALUES:,} values."
        raise Refused(INVALID_REQUEST, text, request_id_in(data))
    try:
        message = shallow(strictly(data.decode()), MAX_DEPTH)
        _check_case(message, ("result", "error"))
    except (ValueError, RecursionError) as error:
        why = {UnicodeDecodeError: "it is not UTF-8", RecursionError: TOO_DEEP}
        text = f"The message is not plain JSON: {why.get(type(error), error)}."
        raise Refused(PARSE_ERROR, text, request_id_in(data)) from None
    if fault := _fault(message):
        raise Refused(INVALID_REQUEST, fault, request_id_in(data))
    return dict(message)


def _fault(message: Any) -> str | None:
    if not isinstance(message, dict):
        return "A message is one JSON object. Send the parts of a batch one by one."
    if odd := lookalikes(message, ENVELOPE):
        return f"The key {odd[0][:40]!r} could be taken for one of JSON-RPC's own."
    if message.get("jsonrpc") != "2.0":
        return 'A message needs "jsonrpc": "2.0".'
    if sum(key in message for key in ("method", "result", "error")) != 1:
        return "A message has exactly one of method, result and error."
    if "method" not in message:
        return None if "id" in message else "A response needs an id."
    if not isinstance(message["method"], str):
        return "A method is a string."
    if "id" in message and not is_id(message["id"]):
        return "An id is a string, or an integer below 2^53."
    if "id" not in message and not message["method"].startswith("notifications/"):
        return "A request needs an id."
    return None if isinstance(message.get("params"), dict | None) else "params must be an object."


def request_id_in(data: bytes) -> Any:
    """A refused request's id, if it can be made out, so that its sender need not wait."""
    if not (line := data.strip()).startswith(b"{"):
        return None
    if found := members(line) or members(_outline(line)):
        request_id = value_of(found, "id") if found.keys().isdisjoint(("result", "error")) else None
    else:  # it is cut short, or broken at its top level
        head = _NESTED.split(line[1:4096], maxsplit=1)[0]
        request_id = None if b'"result"' in head else next(iter(ids_in(head)), None)
    return request_id if is_id(request_id) else None


def ids_in(text: bytes) -> list[Any]:
    """Whatever looks like an id in text that cannot be parsed."""
    return list(map(_laxly, _ID.findall(text)))


def _check_case(value: Any, spared: tuple[str, ...] = ()) -> None:
    """Arguments may have both `a` and `A`. Those that a policy limits have their own check."""
    if type(value) is dict:
        if len(value) > 1 and len(set(map(folded, value))) < len(value):
            raise ValueError("a key differs from another only in case")
        for key, item in value.items():
            if type(item) is dict and key not in spared:
                _check_case(item, ("arguments",) if spared and key == "params" else ())


def members(data: bytes | msgspec.Raw) -> Members:
    """An object's members, unparsed. Empty if it is not an object."""
    try:
        return _decode_members(data)
    except (ValueError, RecursionError):  # perhaps only a NaN, which a client may well accept
        return {key: raw(item) for key, item in part(_laxly(data)).items() if key.isascii()}


def unpacked(data: bytes) -> list[bytes]:
    """The messages in one of a server's lines or events. Under 2025-03-26 it may be a batch."""
    data = data.removeprefix(BOM)
    if (start := data[:64].lstrip()).startswith(BOM):
        data = data.lstrip().removeprefix(BOM)
    elif start.startswith(b"[") and len(data) <= MAX_MESSAGE:
        with suppress(ValueError, RecursionError):
            if not has_more_values(data, MAX_VALUES):
                return list(map(bytes, _decode_batch(data)))
    return [data] if data and not data.isspace() else []


def read_server(data: bytes) -> tuple[Members, str | None]:
    """A server's message and its kind: method, result or error. With no kind, it is unfit."""
    if not (found := members(data)):
        return members(_outline(data)), None
    kinds = [kind for kind in ("method", "result", "error") if kind in found]
    for kind in ("method", "error", "result") if len(kinds) > 1 else ():
        # Some servers write null for the members that do not apply.
        if len(kinds) > 1 and kind in kinds and found[kind] == _NULL:
            kinds.remove(kind)
            del found[kind]
    fit = len(kinds) == 1 and len(data) <= MAX_MESSAGE and not lookalikes(found, ENVELOPE)
    return found, kinds[0] if fit else None


def _outline(data: bytes) -> bytes:
    """A line without its nested part, which may still show whose reply could not be read."""
    line = data.strip()
    starts = [at for mark in (b"{", b"[") if (at := line.find(mark, 1)) > 0]
    end = max(line.rfind(mark, 0, -1) for mark in (b"}", b"]"))
    return line[: min(starts)] + b"0" + line[end + 1 :] if starts and end > 0 else b""


def key_of(request_id: Any) -> str:
    """An id as text: some peers take 1, 1.0 and "1" for the same."""
    whole = type(request_id) is float and request_id.is_integer()
    return str(int(request_id) if whole else request_id)


def value_of(found: Members, key: str) -> Any:
    return _laxly(found[key]) if key in found else None


def _laxly(data: bytes | msgspec.Raw) -> Any:
    if has_more_values(data := bytes(data), MAX_VALUES):
        return None
    try:
        return shallow(json.loads(data.decode(errors="replace")), MAX_DEPTH)
    except (ValueError, RecursionError):
        return None


def raw(value: Any) -> msgspec.Raw:
    return msgspec.Raw(dump(value))


def joined(found: Mapping[str, msgspec.Raw]) -> bytes:
    """The members as one line, however the receiver splits lines."""
    line = msgspec.json.encode(found).replace(b"\r", b" ").replace(b"\n", b" ")
    if not line.isascii():
        for char, escape in _BREAKS.items():
            line = line.replace(char, escape)
    return line
