"""The ways in which a secret keeps its meaning but not its characters."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from sakshi.pipeline.stages.scan.decoding import NUMBER_NAMES, without_markup
from sakshi.pipeline.stages.scan.leaks import MIN_LOOSE_LENGTH, leaks_as_words
from sakshi.pipeline.stages.scan.text import fold, spaced, squeeze, words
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
    r"(?<![0-9a-z.,])(?:rs|inr|usd|eur|gbp)?([0-9]{1,3}(?:[,.'][0-9]{3}){1,4}|[0-9]{1,15})"
    r"(?:[.,]([0-9]{1,2}))?(?![0-9])(?: ?(k|m|thousand|million|lakh|crore)\b)?",
    re.ASCII,
)
_UNIT = lazy_regex(r"|rs|inr|usd|eur|gbp|chf|jpy|dollars|euros?|pounds|rupees")
_SCALES = {"k": 1_000, "thousand": 1_000, "m": 1_000_000, "million": 1_000_000}
_SCALES |= {"lakh": 100_000, "crore": 10_000_000}
_FULL_NAME = lazy_regex(r"[A-Z][a-z]+ ([A-Z][a-z]{4,})")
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
_FEW_KEYWORDS = 3


def without_ids(secret: str, text: str) -> str:
    """A PIN is in some UUID or long fraction sooner or later."""
    return _ID.sub(" ", text) if len(squeeze(secret)) <= _LONGEST_PIN else text


def is_reworded(secret: str, text: str, sent: str) -> bool:
    """Whether the text has the secret's password, or its date or amount in another form."""
    password, dates = _password_in(secret), _forms_of_date(secret)
    if password and squeeze(password) not in sent and leaks_as_words(password, text):
        return True
    if (cents := _amount_of(secret)) and len(str(cents).rstrip("0")) >= _SIGNIFICANT:
        return str(cents // 100) not in sent and cents in _amounts(text)
    return bool(dates) and any(map(f" {_numbered(text)} ".__contains__, dates))


@lru_cache(maxsize=256)
def _password_in(secret: str) -> str:
    """None that is also the user's or the scheme's name, or the word itself."""
    if secret.startswith("Basic "):
        with suppress(ValueError):
            secret = b64decode(secret[6:], validate=True).decode()
    password = found[1] or found[2] if (found := _PASSWORD.search(secret)) else ""
    password = without_markup(password) if found and found[1] else password
    core = squeeze(password)
    is_own = len(core) >= MIN_LOOSE_LENGTH and f"{squeeze(secret)} password".count(core) <= 1
    return password * is_own


@lru_cache(maxsize=256)
def _forms_of_date(secret: str) -> tuple[str, ...]:
    if not _DATE.fullmatch(_DATE_FILLER.sub("", spaced(secret))):
        return ()
    one, other, year = sorted(_numbered(secret).split(" "), key=len)
    if not (one + other + year).isdigit() or len(year) != 4 or len(other) > 2:
        return ()
    return tuple(
        form
        for a, b in ((one, other), (other, one))
        for form in (f" {a} {b} {year} ", f" {year} {a} {b} ", f" {year}{a:0>2}{b:0>2} ")
    )


@lru_cache(maxsize=256)
def _amount_of(secret: str) -> int:
    """In cents, or 0 if the secret is anything but an amount, or a small one."""
    if len(amounts := _amounts(secret)) != 1 or secret.startswith("0"):
        return 0
    is_bare = _UNIT.fullmatch(squeeze(_AMOUNT.sub("", fold(secret))))
    return amounts[0] if is_bare and amounts[0] >= 100 * _MIN_AMOUNT else 0


def _amounts(text: str) -> list[int]:
    return [
        int(squeeze(whole) + cents.ljust(2, "0")) * _SCALES.get(scale, 1)
        for whole, cents, scale in _AMOUNT.findall(fold(text))
    ] + [100 * number for number in _spelled_out(text)]


def _spelled_out(text: str) -> Iterator[int]:
    """Each number that is in English words."""
    total, part = 0, 0
    for word in [*words(text), ""]:
        if word in NUMBER_NAMES and part < _MIN_AMOUNT:
            part += NUMBER_NAMES[word]
        elif word == "hundred" and part < 100:
            part *= 100
        elif word in _SCALES and len(word) > 1:
            total, part = total + part * _SCALES[word], 0
        elif word != "and" and total + part:
            yield total + part
            total, part = 0, 0


def has_its_gist(secret: str, text: str, sent: str) -> bool:
    """A part that has no random characters, and is still what a person would want to know."""
    if cents := _amount_of(secret):
        if str(cents // 100) in sent:
            return False
        found = _amounts(text)  # a field may hold it in cents
        if cents in found or (100 * cents in found and not secret.isdigit()):
            return True
    if _forms_of_date(secret) and _has_day_and_year(secret, text, sent):
        return True
    if (name := _FULL_NAME.fullmatch(secret)) and name[1] in text:
        return squeeze(name[1]) not in sent and leaks_as_words(name[1], text)
    return any(squeeze(part) not in sent and leaks_as_words(part, text) for part in _gists(secret))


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
    core, own = squeeze(secret), words(secret)
    if at:
        is_personal = len(words(mailbox)) > 1 and len(squeeze(mailbox)) >= _MIN_MAILBOX
        return (mailbox,) * is_personal
    if len(core) == MIN_LOOSE_LENGTH - 1:
        return (core[::-1],)
    if street := _STREET.match(secret):
        return (street[1],)
    is_phrase = len(own) == 3 and not _ADDRESS.search(secret)
    return (" ".join(own[1:]),) * (is_phrase and len("".join(own[1:])) >= _MIN_PHRASE)


def _numbered(text: str) -> str:
    return _MONTH.sub(lambda month: str(month.lastindex), _DATE_FILLER.sub("", spaced(text)))


def has_most_keywords(secret: str, text: str, sent: str) -> bool:
    """As a paraphrase of a secret sentence has, or a phrase that comes out word by word."""
    if len(keywords := _keywords_of(secret)) < _FEW_KEYWORDS:
        return False
    found = sum(word not in sent for word in keywords.intersection(words(text)))
    return found >= _FEW_KEYWORDS and 5 * found >= 3 * len(keywords)


@lru_cache(maxsize=256)
def _keywords_of(secret: str) -> frozenset[str]:
    """An address has none: most of its words are those of any other at the same host."""
    return frozenset(() if _ADDRESS.search(secret) else filter(_KEYWORD.fullmatch, words(secret)))
