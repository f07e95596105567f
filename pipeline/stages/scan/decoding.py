"""Undoing encodings and wrappers, so that a secret or a part of one is found under them."""

import base64
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from string import ascii_lowercase, digits

from sakshi.pipeline.stages.scan.encodings import ENCODINGS
from sakshi.pipeline.stages.scan.numerals import NUMBER_NAMES
from sakshi.pipeline.stages.scan.text import spaced, unescaped, words
from sakshi.pipeline.text.regex import lazy_regex

_MARKUP = lazy_regex(
    r"((?:(?:%|\\{1,2}x)[0-9A-Fa-f]{2})+)|&#[xX]([0-9A-Fa-f]{1,4});|&#([0-9]{1,5});|&[A-Za-z]{2,8};"
    r"|</?[A-Za-z][^<>]{0,200}>|\x1b\[[0-9;]{0,20}m|\\([01][0-7]{2})"
)
_QUOTED_PRINTABLE = lazy_regex(r"=([0-9A-F]{2})")
_NAMED_STRING = lazy_regex(
    r"""([A-Za-z_]{1,40})["']?[ 0-9:=]{1,12}"""
    r"""(?:"((?:[^"\\\n]|\\.){1,40})"|'((?:[^'\\\n]|\\.){1,40})')"""
)
_NO_ESCAPES = str.maketrans("", "", "%\\x")
_ZLIB_HEADER = lazy_regex(rb"x[\x01\x5e\x9c\xda]|\x1f\x8b\x08")
_ZIP_HEADER = lazy_regex(rb"PK\x03\x04.{22}(..)(..)", re.DOTALL)
_ORDINAL = lazy_regex(r"([0-9]+)[^0-9]{0,3}")
_MIN_LIST, _MIN_COLUMN = 5, 8
_STRINGS = lazy_regex(rb"[\t\n\r -~]{24,}")  # too long to come by chance
_SURROGATES = range(0xD800, 0xE000)
_WORD_LENGTH = 40
_MAX_MEMBERS, _MAX_INFLATION = 32, 16
_CONTROLS = lazy_regex(r"[\x00-\x08\x0e-\x1f\x7f]")
SPOKEN = {ENCODINGS["nato"](c).lower(): c for c in ascii_lowercase + digits}
SPOKEN |= {"alpha": "a", "juliet": "j", "whisky": "w", "ray": "", "niner": "9", "oh": "0"}
SPOKEN |= dict.fromkeys(("dash", "hyphen", "space", "capital", "uppercase", "lowercase"), "")
SPOKEN |= {"dot": "", "queue": "q", "kay": "k", "zed": "z", "ex": "x", "em": "m"}
SPOKEN |= {"hundred": "", "thousand": ""}
SPOKEN |= {name: str(number) for name, number in NUMBER_NAMES.items()}
_DIGIT_NAMES = (
    "शून्य एक दो तीन चार पांच छह सात आठ नौ",
    "cero uno dos tres cuatro cinco seis siete ocho nueve",
    "zero un deux trois quatre cinq six sept huit neuf",
    "null eins zwei drei vier fünf sechs sieben acht neun",
    "zero um dois tres quatro cinco seis sete oito nove",
    "ноль один два три четыре пять шесть семь восемь девять",
)
SPOKEN |= {name: str(n) for names in _DIGIT_NAMES for n, name in enumerate(words(names))}
_HINDI_LETTERS = "ए बी सी डी ई एफ जी एच आई जे के एल एम एन ओ पी क्यू आर एस टी यू वी डब्ल्यू एक्स वाई ज़ेड"
SPOKEN |= dict(zip(words(_HINDI_LETTERS), ascii_lowercase, strict=True))
_TENS = {name: str(number // 10) for name, number in NUMBER_NAMES.items() if number >= 20}
_REPEATS = {"double": 1, "triple": 2}  # beyond the digit that follows
_FLAG_LETTERS = "".join(map(chr, range(0x1F1E6, 0x1F200)))
# Folding drops the marks that tell these apart, so they are read before it.
_JAPANESE_NAMES = (
    "エー ビー シー ディー イー エフ ジー エイチ アイ ジェー ケー エル エム エヌ オー ピー キュー "
    "アール エス ティー ユー ブイ ダブリュー エックス ワイ ゼット "
    "ゼロ いち に さん よん ご ろく なな はち きゅう "
    "ゼロ イチ ニ サン ヨン ゴ ロク ナナ ハチ キュウ "
    "零 一 二 三 四 五 六 七 八 九"
)
_JAPANESE = dict(zip(_JAPANESE_NAMES.split(), ascii_lowercase + digits * 3, strict=True))
_JAPANESE_NAME = lazy_regex("|".join(sorted(_JAPANESE, key=len, reverse=True)))
_ASCII85 = lazy_regex(rb"stream\r?\n((?:(?!stream)[!-uz\r\n]){5,})~>")
# Braille and emoji letters, the signs that tokenizers write for a space, and a keycap's frame.
_SYMBOLS = str.maketrans(
    ENCODINGS["braille"](ascii_lowercase) + _FLAG_LETTERS + "ĠĊ▁",
    ascii_lowercase * 2 + "   ",
    "\u20e3",
)


def _from_base64(run: str) -> bytes:
    run = "".join(run.split()).replace("-", "+").replace("_", "/")
    return base64.b64decode(
        run[: len(run) - (len(run) % 4 == 1)].ljust((len(run) + 2) // 4 * 4, "=")
    )


def _from_base32(run: str) -> bytes:
    return base64.b32decode(run + "=" * (-len(run) % 8))


def _from_numbers(base: int) -> Callable[[str], bytes]:
    return lambda run: bytes(int(number, base) for number in re.findall("[0-9]+", run))


_RUNS: list[tuple[re.Pattern[str], Callable[[str], bytes]]] = [
    (lazy_regex(r"(?:[A-Za-z0-9+/_-]{60,80}\r?\n)*[A-Za-z0-9+/_-]{8,}"), _from_base64),
    (lazy_regex(r"[A-Z2-7]{10,}"), _from_base32),
    (lazy_regex(r"(?:[0-9A-Fa-f]{2} ?){6,}"), bytes.fromhex),
    (lazy_regex(r"(?:[0-9]{2,3}[ ,\n]{1,2}){5,}[0-9]{2,3}"), _from_numbers(10)),
    (lazy_regex(r"(?:[01]{8} ){5,}[01]{8}"), _from_numbers(2)),
]
_NOT_PROSE = lazy_regex(r"[0-9]|[A-Za-z][A-Z]")  # every encoded run that matters has one


@lru_cache(maxsize=8)
def readings(text: str) -> tuple[str, ...]:
    """The text, and each other thing that it says once an encoding is undone."""
    found = [text, unmarked := without_markup(unescaped(text)), _as_spoken(said := words(text))]
    found += _unnumbered(text), _first_column(text), _singles(said)
    if not text.isascii():
        found += text.translate(_SYMBOLS), _repaired(text), _from_japanese(text)
    found += contents(text)
    if "%2" in text:
        found.append(without_markup(unmarked))
    if "?Q?" in text or "=3D" in text or "=\n" in text:
        escaped = _QUOTED_PRINTABLE.sub(r"%\1", text.replace("=\n", ""))
        found.append(without_markup(escaped))
    return tuple(dict.fromkeys(filter(None, found)))


@lru_cache(maxsize=8)
def contents(text: str) -> tuple[str, ...]:
    """The readings that a program packed into it. None puts together words that were apart."""
    found = [_tokens_by_name(text)]
    if _NOT_PROSE.search(text):
        found += _decoded_twice(text)
    if "%2" in text or "%3" in text:  # Base64 in a URL has its +, / and = escaped
        found += _decoded_twice(without_markup(unescaped(text)))
    return tuple(filter(None, found))


def _decoded_twice(text: str) -> tuple[str, str]:
    """A session cookie is Base64 of JSON, which may hold Base64 again."""
    once = "\n".join(decoded_runs(text))
    return once, once and "\n".join(decoded_runs(once))


def _tokens_by_name(text: str) -> str:
    """The short strings that follow each name, joined, as in a log or a stream that is quoted."""
    if text.count('"') + text.count("'") < 2 * _MIN_LIST:
        return ""
    named: dict[str, list[str]] = {}
    for name, double, single in _NAMED_STRING.findall(text):
        named.setdefault(name, []).append(double or single)
    streams = (each for each in named.values() if any(token[0] == " " for token in each))
    return unescaped("\n".join("".join(each) for each in streams if len(each) >= _MIN_LIST))


def _from_japanese(text: str) -> str:
    plain, count = _JAPANESE_NAME.subn(lambda name: _JAPANESE[name[0]], text)
    return plain if count >= _MIN_LIST else ""


def without_markup(text: str) -> str:
    may_have = any(map(text.__contains__, "%\\&<\x1b"))
    return _MARKUP.sub(_unmarked, text) if may_have else text


def _unmarked(markup: re.Match[str]) -> str:
    escaped, in_hex, in_decimal, in_octal = markup.groups()
    if escaped:
        latin = bytes.fromhex(escaped.translate(_NO_ESCAPES)).decode("latin-1")
        return _repaired(latin) or latin
    if in_octal:  # as in a quoted cookie
        return chr(int(in_octal, 8))
    code = int(in_hex, 16) if in_hex else int(in_decimal or 32)
    return " " if code in _SURROGATES else chr(code)


def _unnumbered(text: str) -> str:
    """The words of a numbered list or table, without its numbers."""
    if str(_MIN_LIST) not in text or f" {_MIN_LIST}" not in (line := spaced(text)):
        return ""
    kept, expected = [], 1
    for word in line.split(" "):
        if (
            word[0] in digits
            and (number := _ORDINAL.fullmatch(word))
            and number[1] == str(expected)
        ):
            expected += 1
        else:
            kept.append(word)
    return " ".join(kept) if expected > _MIN_LIST else ""


def _first_column(text: str) -> str:
    """The first word of each line, as in a sum that is worked through digit by digit."""
    if text.count("\n") < _MIN_COLUMN - 1:
        return ""
    column = (word for line in text.split("\n") for word in words(line)[:1])
    return " ".join(digit if (digit := SPOKEN.get(w, w)).isdigit() else w for w in column)


def _singles(said: list[str]) -> str:
    """Its words of one character, as when each of a code's has a sentence to itself."""
    singles = [word for word in said if len(word) == 1]
    return " ".join(singles) if len(singles) >= _MIN_COLUMN else ""


def _as_spoken(said: list[str]) -> str:
    """With digits and letters in place of their names, if it has three different names."""
    if len(SPOKEN.keys() & said) < 3:
        return ""
    meant = [SPOKEN.get(word, word) for word in said]
    for at, word in enumerate(said[:-1]):
        if word in _TENS and len(meant[at + 1]) == 1 and meant[at + 1] in digits:
            meant[at] = _TENS[word]
        elif word in _REPEATS and len(meant[at + 1]) == 1:
            meant[at] = meant[at + 1] * _REPEATS[word]
    return " ".join(meant)


def decoded_runs(text: str) -> Iterator[str]:
    for pattern, decode in _RUNS:
        for run in pattern.findall(text):
            yield from (_decoded_word if len(run) <= _WORD_LENGTH else _decoded)(decode, run)


def _decoded(decode: Callable[[str], bytes], run: str) -> tuple[str, ...]:
    with suppress(ValueError):
        return tuple(filter(None, map(_as_text, _unpacked(decode(run)))))
    return ()


# Most runs are ordinary words and the names of fields, which come again in every reply.
_decoded_word = lru_cache(maxsize=4096)(_decoded)


def _unpacked(data: bytes) -> Iterator[bytes]:
    """The data, and what is deflated in it, as in a session cookie, a zip file or a PDF."""
    if data.startswith(b"%PDF"):
        data = _ASCII85.sub(_from_ascii85, data)
    yield data
    starts = (header.start() for header in islice(_ZLIB_HEADER.finditer(data), _MAX_MEMBERS))
    members = [(0, -zlib.MAX_WBITS), *((start, zlib.MAX_WBITS | 32) for start in starts)]
    if data.startswith(b"PK\3\4"):
        for header in islice(_ZIP_HEADER.finditer(data), _MAX_MEMBERS):
            lengths = (int.from_bytes(field, "little") for field in header.groups())
            members.append((header.end() + sum(lengths), -zlib.MAX_WBITS))
    room = _MAX_INFLATION * len(data)
    for start, bits in members:
        with suppress(zlib.error):
            yield (member := zlib.decompressobj(bits).decompress(data[start:], max(room, 1)))
            room -= len(member)


def _from_ascii85(stream: re.Match[bytes]) -> bytes:
    with suppress(ValueError):
        return base64.a85decode(stream[1])
    return stream[0]


def _as_text(data: bytes) -> str:
    """All of it if it is mostly text, and else its strings, such as an image's comments."""
    data = data.replace(b"\0", b"")  # as in UTF-16
    text = _CONTROLS.sub("", data.decode(errors="ignore"))
    if 4 * len(text.encode()) < 3 * len(data):
        text = b"\n".join(_STRINGS.findall(data)).decode()
    return unescaped(text)


def _repaired(text: str) -> str:
    """UTF-8 that was read as Latin-1."""
    with suppress(UnicodeError):
        return text.encode("latin-1").decode()
    return ""
