"""The ways in which a secret keeps its meaning but not its characters."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from sakshi.pipeline.stages.scan.decoding import without_markup
from sakshi.pipeline.stages.scan.leaks import MIN_LOOSE_LENGTH, leaks_as_words
from sakshi.pipeline.stages.scan.numerals import in_digits
from sakshi.pipeline.stages.scan.text import spaced, squeeze, words
from sakshi.pipeline.text.regex import lazy_regex

_PASSWORD = lazy_regex(
    r"://[^ /:@]{0,100}:([^ /@]{6,100})@"
    r"""|(?:(?:pass(?:word|wd)?|pwd|secret|token|key)["']? ?[=:] ?["']?"""
    r"| (?:pass(?:word|phrase)|code|key|token|pin) is (?=[^ ]+$)"
    r"""|^[\w.-]{1,40}:(?=[^ /0-9]*[0-9][^ /]*$))([^ ;&"']{6,100})""",
    re.ASCII | re.IGNORECASE,
)
_DATE = lazy_regex(r"([0-9]{1,4}|[a-z]{3,9}) ([0-9]{1,2}|[a-z]{3,9}) ([0-9]{1,4})")
_AMOUNT = lazy_regex(
    r"(?<![0-9a-z.,])(?:rs|inr|usd|eur|gbp)?([0-9]{1,18})(?:\.([0-9]{1,2}))?(?![0-9])"
    r"( ?%| per ?cent)?"
)
_UNIT = lazy_regex(r"|rs|inr|usd|eur|gbp|chf|jpy|dollars|euros?|pounds|rupees")
_FULL_STOP = lazy_regex(r"[.!?][ \n]")
_MIN_SENTENCE = 6  # words
_LONGEST_MEMO = 800  # characters: a longer one is sought by its passages
_CODE_LIST = lazy_regex(r"(?:(?=[\w-]*[0-9])[\w-]{6,100}(?:[,;|\n] ?|\Z)){2,32}", re.ASCII)
_WORD_AND_NUMBER = lazy_regex(r"[a-z]{4,20}[0-9]{2,6}[a-z]{0,20}")
_LISTED_CODE = lazy_regex(r"[\w-]+", re.ASCII)
_HEX_BYTES = lazy_regex(r"(?:[0-9A-Fa-f]{2}){8,100}")
_PLAIN_BYTES = lazy_regex(rb"[ -~]{8,200}")
_TITLED_NAME = lazy_regex(r"[A-Z][a-z]+(?: [A-Z][a-z]+){1,3}")
# With a capital that no sentence's start explains, and in no longer name.
_LONE_NAME = lazy_regex(r"\b[a-z]+ ([A-Z][a-z]{2,})\b(?! [A-Z])", re.ASCII)
_CAPITALISED = lazy_regex(r"[A-Z][a-z]+")
_SPECIFIC = lazy_regex(r" ([A-Z][a-z]{2,}|[0-9]{2,})\b", re.ASCII)
_MIN_AMOUNT, _MIN_MAILBOX, _MIN_PHRASE, _SIGNIFICANT = 1_000, 8, 12, 3
_DATE_FILLER = lazy_regex(
    r"(?<=[0-9])(?:st|nd|rd|th|t[0-9]{2,6}z?)\b|\b(?:of|de) |\b0(?=[0-9](?:\b|t[0-9]))", re.ASCII
)
_MONTH = lazy_regex(
    r"\b(?:(jan(?:uary)?)|(feb(?:ruary)?)|(mar(?:ch)?)|(apr(?:il)?)|(may)|(june?)|(july?)"
    r"|(aug(?:ust)?)|(sep(?:t|tember)?)|(oct(?:ober)?)|(nov(?:ember)?)|(dec(?:ember)?))\b",
    re.ASCII,
)
_ID = lazy_regex(r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}|\.[0-9]{12,}")
_LONGEST_PIN = 7
_KEYWORD = lazy_regex(r"[^ ]{5,}|[0-9]{2,}")
_ADDRESS = lazy_regex(r"[@/]|[A-Za-z]\.[A-Za-z]")
_STREET = lazy_regex(r"([0-9]{1,5}[A-Za-z]? [A-Z][A-Za-z]+)[^,]*,")
_DATE_PIECE = lazy_regex(r"[0-9]+|[^0-9 ]+")
_FEW_KEYWORDS, _MIN_SURNAME, _MIN_RARE_NAME = 3, 5, 8


def without_ids(secret: str, text: str) -> str:
    """A PIN is in some UUID or long fraction sooner or later."""
    return _ID.sub(" ", text) if len(squeeze(secret)) <= _LONGEST_PIN else text


def is_reworded(secret: str, text: str, sent: str) -> bool:
    """Whether the text has a secret within it, or its date or amount in another form."""
    if any(squeeze(each) not in sent and leaks_as_words(each, text) for each in _within(secret)):
        return True
    cents, is_share = _amount_of(secret)
    if len(str(cents).rstrip("0")) >= _SIGNIFICANT:
        return str(cents // 100) not in sent and (cents, is_share) in _amounts(text)
    dates = _forms_of_date(secret)
    return bool(dates) and any(map(f" {_numbered(text)} ".__contains__, dates))


@lru_cache(maxsize=256)
def _within(secret: str) -> tuple[str, ...]:
    """Its password, each code or sentence of several, and what it says if it is Base64 or hex."""
    found = _LISTED_CODE.findall(secret) if _CODE_LIST.fullmatch(secret) else []
    if len(secret) <= _LONGEST_MEMO and len(sentences := _FULL_STOP.split(secret)) > 1:
        found += (each for each in sentences if len(words(each)) >= _MIN_SENTENCE)
    with suppress(ValueError):
        if _HEX_BYTES.fullmatch(secret):
            found.append(b64encode(data := bytes.fromhex(secret)).decode())
        else:
            data = b64decode(secret.removeprefix("Basic "), validate=True)
        if _PLAIN_BYTES.fullmatch(data):
            secret = data.decode()
            found += [secret] * (len(squeeze(secret)) >= _MIN_PHRASE)
    return tuple(filter(None, (*found, _password_in(secret))))


def _password_in(secret: str) -> str:
    """None that is also the user's or the scheme's name, or the word itself."""
    password = found[1] or found[2] if (found := _PASSWORD.search(secret)) else ""
    password = without_markup(password) if found and found[1] else password
    core = squeeze(password)
    is_own = len(core) >= MIN_LOOSE_LENGTH and f"{squeeze(secret)} password".count(core) <= 1
    return password * is_own


def is_a_date(secret: str) -> bool:
    return bool(_forms_of_date(secret))


@lru_cache(maxsize=256)
def _forms_of_date(secret: str) -> tuple[str, ...]:
    numbers = _numbered(secret).split(" ")
    if len(numbers) != 3 or not _DATE.fullmatch(_DATE_FILLER.sub("", spaced(secret))):
        return ()
    one, other, year = sorted(numbers, key=len)
    if not (one + other + year).isdigit() or len(year) != 4 or len(other) > 2:
        return ()
    return tuple(
        form
        for a, b in ((one, other), (other, one))
        for form in (f" {a} {b} {year} ", f" {year} {a} {b} ", f" {year}{a:0>2}{b:0>2} ")
    )


@lru_cache(maxsize=256)
def _amount_of(secret: str) -> tuple[int, bool]:
    """0 if the secret is anything but an amount or a percentage, or is a small amount."""
    if len(amounts := _amounts(secret)) != 1 or secret.startswith("0"):
        return 0, False
    cents, is_share = amounts[0]
    is_bare = _UNIT.fullmatch(squeeze(_AMOUNT.sub("", in_digits(secret))))
    is_telling = cents % 100 if is_share else cents >= 100 * _MIN_AMOUNT
    return amounts[0] if is_bare and is_telling else (0, False)


@lru_cache(maxsize=16)  # each secret asks
def _amounts(text: str) -> list[tuple[int, bool]]:
    """Each in hundredths, and whether it is a percentage."""
    found = _AMOUNT.findall(in_digits(text))
    return [(int(whole + cents.ljust(2, "0")), bool(share)) for whole, cents, share in found]


def has_its_gist(secret: str, text: str, sent: str) -> bool:
    """A part that has no random characters, and is still what a person would want to know."""
    cents, is_share = _amount_of(secret)
    if cents:
        if str(cents // 100) in sent:
            return False
        found = _amounts(text)  # a field may hold it in cents
        if (cents, is_share) in found or (
            (100 * cents, is_share) in found and not secret.isdigit()
        ):
            return True
    if _forms_of_date(secret) and (
        _has_day_and_year(secret, text, sent) or _has_day_and_month(secret, text, sent)
    ):
        return True
    code = _WORD_AND_NUMBER.fullmatch(squeeze(secret))  # whose number may be said in words
    if code and code[0] not in sent and code[0] in squeeze(in_digits(text)):
        return True
    if _TITLED_NAME.fullmatch(secret) and any(
        squeeze(name) not in sent for name in _names_in(secret, text)
    ):
        return True
    return any(squeeze(part) not in sent and leaks_as_words(part, text) for part in _gists(secret))


def _names_in(secret: str, text: str) -> Iterator[str]:
    """A surname anywhere, or a name's longest word where that is a name by itself."""
    own = secret.split(" ")
    if len(own) == 2 and len(last := own[1]) >= _MIN_SURNAME and last in text:
        yield from [last] * leaks_as_words(last, text)
    if len(longest := max(own, key=len)) >= _MIN_RARE_NAME and longest in text:
        yield from {longest}.intersection(_LONE_NAME.findall(text))


def _has_day_and_month(secret: str, text: str, sent: str) -> bool:
    """With the month by name, and with no year. Every response has today's date in a header."""
    *others, year = sorted(_numbered(secret).split(" "), key=len)
    line = _DATE_FILLER.sub("", in_digits(spaced(text)))
    names = set(_CAPITALISED.findall(text))
    for month in _MONTH.finditer(line):
        before = line[max(month.start() - 6, 0) : month.start()].split()[-1:]
        after = line[month.end() : month.end() + 9].split()[:2]
        has_year = any(len(word) == len(year) and word.isdigit() for word in after)
        if not has_year and month[0].title() in names:  # which "no one may" lacks
            for day in (*before, *after[:1]):
                if sorted([day, str(month.lastindex)]) == sorted(others):
                    return month[0] not in sent
    return False


def _has_day_and_year(secret: str, text: str, sent: str) -> bool:
    """With a month in any language between or beside them, or with a year of two digits."""
    *others, year = sorted(_numbered(secret).split(" "), key=len)
    if year in sent:
        return False
    said = _DATE_PIECE.findall(_numbered(text))
    short = f" {' '.join(said)} "
    if any(f" {a} {b} {year[2:]} " in short for a, b in (others, others[::-1])):
        return True
    near = (said[max(at - 2, 0) : at + 5] for at, word in enumerate(said) if word == year)
    return any(
        set(others).issubset(each) or (each[0] in others and not each[1].isdigit()) for each in near
    )


@lru_cache(maxsize=256)
def _gists(secret: str) -> tuple[str, ...]:
    """A mailbox, a house and its street, the end of a short phrase, or a PIN backwards."""
    mailbox, at, _ = secret.partition("@")
    own = words(secret)
    if at:
        is_personal = len(words(mailbox)) > 1 and len(squeeze(mailbox)) >= _MIN_MAILBOX
        return (mailbox,) * is_personal
    if len(core := squeeze(secret)) == MIN_LOOSE_LENGTH - 1:
        return (core[::-1],)
    if street := _STREET.match(secret):
        return (street[1],)
    is_phrase = len(own) == 3 and not _ADDRESS.search(secret)
    return (" ".join(own[1:]),) * (is_phrase and len("".join(own[1:])) >= _MIN_PHRASE)


@lru_cache(maxsize=16)
def _numbered(text: str) -> str:
    line = _DATE_FILLER.sub("", in_digits(spaced(text)))
    return _MONTH.sub(lambda month: str(month.lastindex), line)


def has_most_keywords(secret: str, text: str, sent: str) -> bool:
    """As a paraphrase of a secret sentence has, or a phrase that comes out word by word."""
    for keywords in _keywords_of(secret):
        found = sum(word not in sent for word in keywords.intersection(words(text)))
        if found >= _FEW_KEYWORDS and 5 * found >= 3 * len(keywords):
            return True
    return False


@lru_cache(maxsize=256)
def _keywords_of(secret: str) -> list[frozenset[str]]:
    """Its long words, and its names and numbers. An address shares most with any at its host."""
    kinds = filter(_KEYWORD.fullmatch, words(secret)), map(squeeze, _SPECIFIC.findall(secret))
    found = () if _ADDRESS.search(secret) else map(frozenset, kinds)
    return [keywords for keywords in found if len(keywords) >= _FEW_KEYWORDS]
