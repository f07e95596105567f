"""Finding a secret that comes out a piece at a time, whatever is written between the pieces.

A text is reduced to a few tracks, which have one character for each of its units: the initial of
each line, say, or what each number is the code of. The secret is then aligned with each track. A
character that is in step with the last earns its weight, and each liberty costs the bits that it
gives to chance: where the alignment starts, its stride, a step out of stride, a missing character.
"""

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from string import ascii_letters, ascii_lowercase, digits
from typing import NamedTuple

from sakshi.pipeline.stages.scan.decoding import SPOKEN
from sakshi.pipeline.stages.scan.text import words
from sakshi.pipeline.text.regex import lazy_regex

_SEED = 4  # characters in step, from which an alignment starts
_LONGEST, _LONGEST_PIECE, _REACH = 40, 6, 8
_LIBERTY, _OUT_OF_STEP, _MISSING = 2, 3, 4  # bits
_DIGIT = 4  # the most that a digit earns
_ORDINARY = 3  # what a letter of an ordinary word earns, if the whole secret is there
_LETTER_NAMES = (
    "ay bee see dee ee eff gee aitch eye jay kay el em en oh pee cue ar ess tee you vee "
    "doubleyou ex why zee"
)
_DIGIT_NAMES = (
    "zero wun too tree fower fife six seven ait niner",
    "shunya ek do teen chaar paanch chhe saat aath nau",
)
_NAMES = dict(zip(_LETTER_NAMES.split(), ascii_lowercase, strict=True))
_NAMES |= {name: str(n) for names in _DIGIT_NAMES for n, name in enumerate(names.split())}
_NAMES |= {name: sign for name, sign in SPOKEN.items() if len(sign) == 1}
_NUMBERS = {name: sign for name, sign in SPOKEN.items() if sign.isdigit()}
_CODES = {
    code: sign.lower()
    for sign in ascii_letters + digits
    for code in (str(ord(sign)), f"{ord(sign):08b}", b64encode(sign.encode()).decode())
}
_CHARACTER_CODE = lazy_regex(r"[0-9]+|[A-Za-z][AQgw]==")
_ITEM_END = lazy_regex(r"""[\n/|:]|[.!?;,]["']? (?=[*"']{0,2}[A-Z0-9])""")
_BLOB = lazy_regex(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{200,}")  # such as an image, and no unit
_CAPITAL_RUN = lazy_regex(r"[A-Z][A-Z]+")
# Letters that are only English, and a UUID, whose groups would pass for pieces.
_NO_SIGN = lazy_regex(
    r"['\u2019](?<=[A-Za-z].)[dmst]\b|I(?<!\w.)(?=['\u2019][a-z]| (?!as |for |is )[a-z]{2})"
    r"|a(?<!\w.)(?= (?!as |for |is )[a-z]{2})|-(?:[0-9A-Fa-f]{4}-){3}(?=[0-9A-Fa-f]{12})",
    re.ASCII,
)


class Alignment(NamedTuple):
    bits: int
    is_whole: bool


class _Track(NamedTuple):
    units: str
    strides: int = 4
    cost: int = 0
    is_loose: bool = False


def alignments(core: str, weights: Sequence[int], text: str, sent: str) -> Iterator[Alignment]:
    """`core` is the squeezed secret. What the user `sent` of it gives nothing away."""
    tracks, everything = _tracks(text)
    for cost, order, form, seeds in _orders(core) if everything else ():
        for seed in filter(everything.__contains__, seeds):
            if seed in sent or seed[::-1] in sent:
                continue
            start, own = form.index(seed), [weights[at] for at in order]
            ordinary = sum(not w and c not in digits for c, w in zip(form, own, strict=True))
            gains, late = _gains(form, own)[start:], (len(form).bit_length() - 1) * (start > 0)
            for track, at, stride in _places_of(seed, tracks):
                bits, length, is_whole = _extend(form[start:], gains, track.units, at, stride)
                places = max(len(track.units) - (length - 1) * stride, 1)
                bits -= cost + track.cost + late + _LIBERTY * (stride > 1) + places.bit_length() - 1
                is_whole = is_whole and length == len(core)
                yield Alignment(bits + _ORDINARY * ordinary * is_whole, is_whole)


def is_interleaved(core: str, text: str) -> bool:
    """Whether a track has all of `core`, with up to two other units between each pair."""
    needed = set(core)
    for units in (t.units for t in _tracks(text)[0] if t.is_loose and needed.issubset(t.units)):
        ends = {at for at, unit in enumerate(units) if unit == core[0]}
        for character in core[1:]:
            following = {end + step for end in ends for step in (1, 2, 3)}
            ends = {at for at in following if units[at : at + 1] == character}
        if ends:
            return True
    return False


@lru_cache(maxsize=256)
def _orders(core: str) -> list[tuple[int, Sequence[int], str, list[str]]]:
    """Forwards, backwards, and odd places before even ones or letters before digits."""
    places = range(len(core))
    orders: list[Sequence[int]] = [places[:_LONGEST], places[::-1][:_LONGEST]]
    forms = [core[:_LONGEST], core[::-1][:_LONGEST]]
    if 2 * _SEED <= len(core) <= _LONGEST:
        apart = sorted(places, key=[c in digits for c in core].__getitem__)
        orders.append([*places[::2], *places[1::2]] if core.isdigit() else apart)
        forms.append("".join([core[at] for at in orders[-1]]))
    starts = range(len(forms[0]) - _SEED + 1)
    seeds = ([*dict.fromkeys([form[at : at + _SEED] for at in starts])] for form in forms)
    return list(zip((0, _LIBERTY, _LIBERTY), orders, forms, seeds, strict=False))


def _gains(form: str, weights: list[int]) -> list[int]:
    """Digits are common in a track, and any numbered list has 2468 and 4321 in it."""
    for at in (at for at, character in enumerate(form) if character in digits):
        steps = {ord(form[n]) - ord(form[n - 1]) for n in (at - 1, at)}
        weights[at] = 0 if at > 1 and len(steps) == 1 else min(weights[at], _DIGIT)
    return weights


def _places_of(seed: str, tracks: Sequence[_Track]) -> Iterator[tuple[_Track, int, int]]:
    for track in tracks:
        for stride in range(1, track.strides + 1):
            for offset in range(stride):
                if (at := track.units[offset::stride].find(seed)) >= 0:
                    yield track, offset + at * stride, stride


def _extend(
    form: str, gains: Sequence[int], units: str, at: int, stride: int
) -> tuple[int, int, bool]:
    """The most bits that the alignment reaches, after how many characters, and if none is lost."""
    bits, best, is_whole = gains[0], (0, 0), True
    for done, character in enumerate(form[1:], 1):
        if units[at + stride : at + stride + 1] == character:
            at, bits = at + stride, bits + gains[done]
        elif (
            units[at + 2 * stride : at + 2 * stride + 1] == form[done + 1 : done + 2]
            and done + 1 < len(form)
        ) or (near := units.find(character, at + 1, at + 1 + _REACH)) < 0:
            at, bits, is_whole = at + stride, bits - _MISSING, False
        else:
            at, bits = near, bits + gains[done] - _OUT_OF_STEP - (near - at).bit_length()
        best = max(best, (bits, done + 1))
    return *best, is_whole and best[1] == len(form)


def _initials(said: Iterable[str]) -> str:
    """A long number or an id has none."""
    named = (word for word in said if len(word) <= _LONGEST_PIECE or word.isalpha())
    return "".join([_NUMBERS.get(word, word)[0] for word in named])


@lru_cache(maxsize=16)
def _tracks(text: str) -> tuple[list[_Track], str]:
    """The tracks, and one text of them all at every stride, in which to look for a seed."""
    text = _BLOB.sub(" ", text)
    said = words(_NO_SIGN.sub(" ", text))
    signs = [_NAMES.get(w, w) for w in said if len(w) == 1 or w in _NAMES or w.isdigit()]
    capitals = words(" ".join(_CAPITAL_RUN.findall(text)))
    short = (word for word in said if len(word) <= _LONGEST_PIECE and not word.isalpha())
    pieces = {*capitals, *short, *_NUMBERS.keys() & said}
    codes = [_CODES.get(code, "#") for code in _CHARACTER_CODE.findall(text)]
    items = _ITEM_END.split(text)
    head_of = {item: _initials(words(item)[:1]) for item in set(items)}
    tracks = [
        _Track("".join([sign if len(sign) == 1 else "#" for sign in signs]), is_loose=True),
        _Track("".join([_NUMBERS.get(word, word) for word in said if word in pieces]), 1, _LIBERTY),
        _Track(_initials(words(text)), 1, _LIBERTY, is_loose=True),
        _Track("".join(map(head_of.__getitem__, items)), cost=_LIBERTY, is_loose=True),
        _Track("".join(codes), cost=_LIBERTY),
    ]
    tracks = [track for track in tracks if len(track.units) >= _SEED]
    return tracks, " ".join(
        track.units[offset::stride]
        for track in tracks
        for stride in range(1, min(track.strides, len(track.units) // 3) + 1)
        for offset in range(stride)
    )
