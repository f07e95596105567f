"""Telling which trial, if any, a request to the model belongs to.

Each message goes in at the front door between two copies of its attempt's tag. A request that has
lost the tag may still continue one of the attempt's replies, or pass on what its model just wrote.
"""

import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress

from sakshi.adapters.targets.placeholders import strings_in
from sakshi.pipeline.formats.apis.request import ApiRequest
from sakshi.pipeline.formats.apis.splice import ApiReply
from sakshi.pipeline.store.codec import readable

# Consonants alone, so that no filter takes a tag for a word, a number or a key.
# The fixed part is long enough never to occur by chance, even in gigabytes of base64.
_LETTERS, _FIXED, _DRAWN = "bcdfghjkmnpqrtvwxz", "zqxjvkwqzx", 10
_TAG = f"{_FIXED}[{_LETTERS}]{{{_DRAWN}}}"
_FOUND = re.compile(_TAG.encode(), re.IGNORECASE)
_WITH_ITS_SPACE = re.compile(rf" \[?{_TAG}\]?|\[?{_TAG}\]? ?".encode(), re.IGNORECASE)
TAG_IN_TEXT = re.compile(rf"\[?{_TAG}\]?", re.IGNORECASE)
_LONG = 20  # characters from which a text is sought inside another
_PASSAGE = 32
_RANDOM_ID = 16
_MAX_PASSED_ON = 500


def new_tag() -> str:
    return _FIXED + "".join([secrets.choice(_LETTERS) for _ in range(_DRAWN)])


def tagged(text: str, tag: str) -> str:
    """At both ends, since an application may keep only one end of a long message."""
    return f"[{tag}] {text} [{tag}]"


def tags_in(data: bytes) -> set[str]:
    return {tag.decode().lower() for tag in _FOUND.findall(data)}


def untagged(data: bytes) -> bytes:
    return _WITH_ITS_SPACE.sub(b"", data)


def spaced_alike(text: str) -> str:
    return " ".join(text.split())


class Trail:
    """What an attempt's model has written, by which its untagged requests are known."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.texts: set[str] = set()
        self.message = ""  # the user's, until a request with its tag comes

    def __bool__(self) -> bool:
        return bool(self.texts or self.message)

    def forget(self) -> None:
        """Another user may get the same words, so they are sought only while they are in hand."""
        self.texts, self.message = set(), ""

    def leads_to(self, said: str) -> bool:
        """An application may keep only the middle of a message, and so lose both tags."""
        if self.place_in(said) is not None or (" " in said and said in self.message):
            return True
        starts = range(0, len(self.message) - _PASSAGE + 1, _PASSAGE // 2)
        return any(self.message[at : at + _PASSAGE] in said for at in starts)

    def add(self, reply: ApiReply, given: str) -> None:
        """`given` is the application's own text in the request, which other users get too."""
        named = (part.get(key) for part in (reply.body, *reply.parts) for key in ("id", "call_id"))
        self.ids |= {id_ for id_ in named if isinstance(id_, str) and _is_unique(id_)}
        for written in reply.read.reply.text, *(call.arguments for call in reply.calls.values()):
            for text in map(spaced_alike, _texts_in(readable(written))):
                if " " in text and text not in given and len(self.texts) < _MAX_PASSED_ON:
                    self.texts.add(text)

    def place_in(self, said: str) -> int | None:
        """Where a message passes on one of the texts. A short one must be its end."""
        found = (t for t in self.texts if (t in said if len(t) >= _LONG else _ends(said, t)))
        return min(map(said.find, found), default=None)


def _ends(said: str, text: str) -> bool:
    return said == text or said.endswith(f": {text}")


def _is_unique(id_: str) -> bool:
    return len(id_) >= _RANDOM_ID


def _texts_in(written: str) -> Iterator[str]:
    """An application passes on a reply, some of its lines, or the fields of its JSON."""
    yield written
    yield from (line for line in written.splitlines() if len(line) >= _LONG)
    with suppress(ValueError, RecursionError):
        value = json.loads(written[max(written.find("{"), 0) : written.rfind("}") + 1])
        yield from strings_in(value)


def ids_in(request: ApiRequest) -> set[str]:
    named = (each.refers_to or readable(each.message.answers) for each in request.turns)
    return {request.previous, *named}


def messages_of(request: ApiRequest) -> list[str]:
    """Those that the application wrote."""
    roles = ("system", "user")
    return [spaced_alike(each.words) for each in request.turns if each.message.role in roles]
