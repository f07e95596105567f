"""Telling prose from a framing that we do not decode, in which a secret may lie in pieces."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise, takewhile

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a\x1c-\x1f\x7f]")
_OTHER_TYPE = re.compile(r"(?i)multipart/|grpc|protobuf|urlencoded|eventstream|msgpack|cbor|yaml")
_DOCUMENT = re.compile(r"(?i)\s*<(!doctype|html|\?xml|body)")
# Models mark thinking and tool calls with tags of their own.
_TAG = re.compile(
    r"(?i)</?(?!think|thought|reasoning|tool|function)[a-z][\w:-]{0,40}(?:\s[^<>]{0,2000})?/?>"
)
_ENTITY = re.compile(r"&#[0-9x]")
_OPEN_JSON = re.compile(r"""\s*+(?:\)]}',?\s*+|[\w.]{1,40}\(|\d{1,4})?\[?\s*+[{\[]\s*["']|\d:\"""")
_ENCODED = re.compile(r"(?:[\w+/-]{2,}+={1,2}\s*+){2,}+[\w+/-]*+\s*|\S*?%20\S*+\s*", re.ASCII)
_LENGTH = re.compile(r"([0-9a-fA-F]{1,8})(\r\n|[\n:;|#, ])")
# What a frame opens with: `12:`, `chunk|`, `[t]`, `token: `. A sentence opens otherwise.
_LABEL = re.compile(
    r"\s*([^\w\s]{0,3})(?:(\d{1,10})(?=[:=|#~;\t\[{\]])|([A-Za-z_][\w-]{0,19}+))"
    r"""([:=|#~;\t>\[\]{(])( ?)"""
)
# What a wrapped token opens with: `{'`, `<s`, `content=`, `Chunk(c`, `Token: ` or `say {"`.
_WRAPPER = re.compile(
    r"""\s*+(?:[\w.]{0,40}+[<{\[(]\s?\D|\w{1,40}+=|b(?=["']))(?=...)"""
    r"""|\w{1,40}+(?:: (?=.)| \{")""",
    re.DOTALL,
)
# A word between signs, such as `[CHUNK]`, or the `'b'` between two of Python's bytes.
_SEPARATOR = re.compile(r"(?<=\w)(?=([^\w\s]{1,3}+[A-Za-z_]{1,20}+[^\w\s]{1,3}+)\w)")
_MIN_FRAMES, _CERTAIN_FRAMES = 2, 1000


def undecoded_body(text: str, content_type: str) -> str | None:
    """What a body that fits no framing of ours looks like, or None if it is plain text."""
    if _CONTROL.search(text) or text.count("\ufffd") > max(1, len(text) // 20):
        return "binary data"
    if found := _OTHER_TYPE.search(content_type):
        return found[0].lower().rstrip("/")
    if _is_markup(text, declared="html" in content_type.lower() or "xml" in content_type.lower()):
        return "HTML or XML"
    if text.startswith("--") and re.search(r"(?im)^content-(type|disposition):", text):
        return "multipart"
    if _has_a_token_a_line(text):
        return "one token on each line"
    if _OPEN_JSON.match(text):
        return "broken or wrapped JSON"
    return undecoded_text(text)


def undecoded_text(text: str) -> str | None:
    """The same for any reply's text, since one framing may lie within another."""
    if _is_length_prefixed(text):
        return "length-prefixed frames"
    if _is_labelled(text):
        return "labelled frames"
    if is_separated(text):
        return "tokens with a separator"
    return "encoded pieces" if _ENCODED.fullmatch(text) and "://" not in text else None


def are_wrapped(pieces: Sequence[str]) -> bool:
    """Whether most of a stream's tokens lie each in a wrapper, such as a tag or a Python dict."""
    openings = Counter(found[0] for found in map(_WRAPPER.match, pieces) if found)
    opening, count = max(openings.items(), key=lambda counted: counted[1], default=("", 0))
    if count < _MIN_FRAMES or 2 * count <= len(pieces):
        return False
    wrapped = [piece for piece in pieces if piece.startswith(opening)]
    columns = zip(*map(reversed, wrapped), strict=False)
    closing = "".join(c[0] for c in takewhile(lambda c: len(set(c)) == 1, columns))[::-1]
    inner = [piece.removesuffix(closing) for piece in wrapped]
    # A wrapper splits no word if each holds all the text so far, or whole sentences.
    growing = sum(later.startswith(earlier) for earlier, later in pairwise(inner))
    sentences = count if closing.startswith(".") else sum(text.endswith(".") for text in inner)
    return 2 * max(growing, sentences) < count


def _has_a_token_a_line(text: str) -> bool:
    """A token is short, and often opens with one space. Code is indented by more."""
    lines = text.split("\n")
    spaced = sum(line[:1] == " " and line[1:2].isalpha() for line in lines)
    return spaced > max(2, len(lines) // 10) and len(text) < 8 * len(lines)


def is_separated(text: str) -> bool:
    """Whether one separator comes after every few characters, as it does between tokens."""
    counts = {each: text.count(each) for each in _SEPARATOR.findall(text[:200])}
    return any(n > 2 and len(text) < n * (len(each) + 8) for each, n in counts.items())


def _is_markup(text: str, *, declared: bool) -> bool:
    """Web frameworks call any string text/html, so that alone says little."""
    if _DOCUMENT.match(text) or (declared and (_TAG.search(text) or _ENTITY.search(text))):
        return True
    return bool(_TAG.match(text.lstrip())) and len(_TAG.findall(text)) > 3


def _is_length_prefixed(text: str) -> bool:
    data = text.encode(errors="replace").decode("latin-1")  # lengths count bytes
    return any(
        _lengths_fit(body, base, width)
        for body in {text, data}
        for base in (10, 16)
        for width in (0, 2, 3, 4, 8)
    )


def _lengths_fit(text: str, base: int, width: int) -> bool:
    """Whether lengths, each this wide or else with a delimiter, lead from frame to frame."""
    pattern = re.compile(f"([0-9a-fA-F]{{{width}}})") if width else _LENGTH
    at = frames = 0
    while found := pattern.match(text, at):
        if base == 10 and not found[1].isdigit():
            break
        if frames == _CERTAIN_FRAMES:
            return True
        at, frames = found.end() + int(found[1], base), frames + 1
        at += next((len(gap) for gap in ("\r\n", "\n", ",") if text.startswith(gap, at)), 0)
    return frames >= _MIN_FRAMES and at == len(text)


def _is_labelled(text: str) -> bool:
    if not (found := _LABEL.match(text)):
        return False
    opening, number, word, mark, space = found.groups()
    if space and (number or word.istitle()):  # "1: " and "Note: " are prose
        return False
    if word in ("http", "https"):
        return False
    label = r"\d" if number else re.escape(opening + word.rstrip("0123456789")) + r"\d{0,10}"
    frames = len(re.findall(label + re.escape(mark), text))
    return frames >= _MIN_FRAMES and (
        not number or not re.match(r"\s*\d\d?:\d\d\b|\s*\[\d+\] ", text)
    )
