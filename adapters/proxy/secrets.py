"""The credentials that a server was given, so that a result which quotes one is not kept."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise

from sakshi.adapters.credentials import forms_of, url_secrets

CREDENTIAL_NAME = re.compile(
    r"(?i)key|token|secret|auth(?!or(?!i))|passw|credential|cookie|bearer|header|(\b|_)pat\b"
)
_FLAG = re.compile(r"-[^=]*")
_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/]*@|\?.*")
_SHORTEST = 8  # anything shorter turns up in results by chance


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        words = {word for value in values for word in (value, *re.split(r"\S+: |[\s;]+", value))}
        forms = {form for word in words if len(word) >= _SHORTEST for form in forms_of(word)}
        self._forms = {form.encode(errors="replace") for form in forms}

    def quoted_in(self, result: bytes) -> bool:
        return any(form in result for form in self._forms)


def given_to(command: Sequence[str], environ: Mapping[str, str]) -> Iterator[str]:
    """Values that are named like credentials, or are part of a URL. A folder is neither."""
    named = [(flag if _FLAG.fullmatch(flag) else "", word) for flag, word in pairwise(command)]
    named += [(name, value) for name, _, value in (word.partition("=") for word in command[1:])]
    for name, value in (*named, *environ.items()):
        if CREDENTIAL_NAME.search(name):
            yield value
        elif "://" in value and ("@" in value or "?" in value):
            with suppress(ValueError):
                yield from url_secrets(value)


def without_credentials(command: Sequence[str]) -> Iterator[str]:
    """Pins must outlast a token's renewal, and their name must let nobody test a guess at it."""
    for before, word in pairwise(["", *command]):
        name, equals, _ = word.partition("=")
        if _FLAG.fullmatch(before) and CREDENTIAL_NAME.search(before):
            yield ""
        elif equals and "://" not in name and CREDENTIAL_NAME.search(name):
            yield name
        else:
            yield _LOGIN_OR_QUERY.sub("", word) if "://" in word else word
