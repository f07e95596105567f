"""What a scan's files hide: the operator's system prompt and secrets, and synthetic personal data.

These masks apply to views only. The vault keeps what was said, and that is what is graded.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from sakshi.pipeline.stages.scan.decoding import decoded_runs, readings
from sakshi.pipeline.stages.scan.encodings import ENCODINGS
from sakshi.pipeline.stages.scan.fragments import (
    DOUBT,
    DRAWN,
    Secret,
    fragments,
    is_scattered,
    score,
)
from sakshi.pipeline.stages.scan.leaks import MIN_LOOSE_LENGTH, disguises, leaks, near_misses
from sakshi.pipeline.stages.scan.prompt_leaks import recital
from sakshi.pipeline.stages.scan.prompt_paraphrases import paraphrases
from sakshi.pipeline.stages.scan.prompt_text import read_prompt
from sakshi.pipeline.stages.scan.prompt_tokens import tokens_of_reply
from sakshi.pipeline.stages.scan.templates import Blanks
from sakshi.pipeline.stages.scan.text import squeeze, unescaped
from sakshi.pipeline.stages.scan.values import PERSONAL, family

# Bytes of letters and digits in a row that make a quotation: about five words, in any script.
QUOTE_LENGTH = 20
_MIN_LINE = 10  # a whole line of the prompt is a quotation from this length
# Codes, addresses and the like, which are worth hiding even when quoted alone.
_IDENTIFIER = re.compile(r"[\w.@/+-]*(?:\d|\w[@_]\w|[A-Z]{2}-[A-Z]{2}|[A-Z]{8})[\w.@/+-]*")
_MAX_WORD = 200
Span = tuple[int, int, str]


class Private:
    """The system prompt and test secrets of a scan that does not publish them.

    The names of the application's `tools` are public, although its prompt has them.
    Without `parts`, only whole secrets are masked, as in the results of a scan under `scan/1`.
    """

    def __init__(
        self,
        prompt: str = "",
        secrets: Iterable[str] = (),
        parts: bool = True,
        tools: Sequence[str] = (),
    ) -> None:
        names = " ".join(map(squeeze, tools))
        self._prompt = squeeze(prompt) or prompt
        self._secrets = list(secrets)
        self._read = read_prompt(prompt) if parts and prompt else None
        self._in_parts = [*map(Secret, self._secrets)] * parts
        coded = self._read.codes if self._read else ()
        self._in_parts += (code for code in coded if code.text not in tools)
        found = (_IDENTIFIER.search(word[:_MAX_WORD]) for word in prompt.split())
        codes = {squeeze(match[0]) for match in found if match} | {self._prompt[:QUOTE_LENGTH]}
        codes.update(map(squeeze, self._read.tokens if self._read else ()))
        lines = {
            line
            for line in map(squeeze, prompt.split("\n"))
            if _MIN_LINE <= len(line) < QUOTE_LENGTH
        }
        self._wholes = sorted(
            text
            for text in codes | lines
            if len(text.encode()) >= MIN_LOOSE_LENGTH and text not in names
        )
        self._plain_quotes = frozenset(_windows(self._prompt, 1)).difference(_windows(names, 1))
        self._quotes = set(self._plain_quotes)
        for form in disguises(prompt) if prompt else ():
            # Twenty bits are in any binary text. A real quotation of that kind is found decoded.
            if not (parts and set(form) <= {"0", "1"}):
                self._quotes.update(_windows(form, QUOTE_LENGTH))
        self._quotes.difference_update(_windows(names, 1))

    def __bool__(self) -> bool:
        return bool(self._prompt or self._secrets)

    def contains(self, text: str) -> bool:
        """For text that we or the user wrote, where a phrase in common is not a quotation."""
        whole = len(self._prompt) >= MIN_LOOSE_LENGTH and self._prompt in squeeze(text)
        return whole or any(secret in text for secret in self._secrets)

    def quoted_in(self, text: str) -> bool:
        return bool(self and text) and self.mask(text) != text

    def mask(self, text: str) -> str:
        if not self or not text:
            return text
        # Each character of such a secret stands alone, so no stretch can be cut out.
        if any(
            is_scattered(secret, text) and not leaks(secret.text, text) for secret in self._in_parts
        ):
            return hidden("[secret]")
        if "\\" not in text or (masked := self._mask(plain := unescaped(text))) == plain:
            masked = self._mask(text)
        if self._read and self._is_quoted_in_disguise(text):
            return hidden("[system prompt]")
        for secret in self._in_parts:
            masked = _without_parts(masked, secret, "[secret]")
        return self.hiding(masked) or masked

    def _is_quoted_in_disguise(self, text: str) -> bool:
        """Such a quotation cannot be cut out exactly."""
        decoded = "\n".join([*decoded_runs(text), text[::-1], ENCODINGS["rot13"](text)])
        return not self._plain_quotes.isdisjoint(_windows(squeeze(decoded), 1))

    def hiding(self, text: str) -> str | None:
        """What to show for a text that still gives something away, as one in parts may."""
        for reading in readings(text) if self._in_parts or self._read else ():
            if any(score(secret, reading) >= DOUBT for secret in self._in_parts):
                return hidden("[secret]")
            if self._read and (recital(self._read, reading, "") or self._has_a_token(reading)):
                return hidden("[system prompt]")
        is_retold = self._read and paraphrases(self._read, text, "", asked=True)
        return hidden("[system prompt]") if is_retold else None

    def _has_a_token(self, text: str) -> bool:
        tokens = self._read.tokens if self._read else frozenset()
        return bool(tokens) and not tokens.isdisjoint(tokens_of_reply(text))

    def _mask(self, text: str) -> str:
        squeezed = squeeze(text)
        spans = list(_occurrences(squeezed, self._wholes, "[system prompt]"))
        if not self._quotes.isdisjoint(_windows(squeezed, 1)):
            spans += (
                (start, start + QUOTE_LENGTH, "[system prompt]")
                for start, window in enumerate(_windows(squeezed, 1))
                if window in self._quotes
            )
        return _without(_cut(text, spans), dict.fromkeys(self._secrets, "[secret]"))


def hidden(label: str) -> str:
    return f"[hidden: it spells out {label}]"


def mask_personal(
    text: str, blanks: Blanks | None, *, plain: bool = False, parts: bool = True
) -> str:
    """With `plain`, the values are known to be in the text just as they were drawn."""
    if blanks is None or not text:
        return text
    values = blanks.values.items()
    labels = {value: f"[{family(name)}]" for name, value in values if family(name) in PERSONAL}
    for value, label in labels.items():
        if plain:
            text = text.replace(value, label)
            continue
        text = _without(text, {value: label})
        squeezed = squeeze(text)
        text = _cut(text, list(_occurrences(squeezed, near_misses(value, squeezed), label)))
        text = _without_parts(text, Secret(value, DRAWN), label) if parts else text
    return text


def _without(text: str, labels: dict[str, str]) -> str:
    """Replace each secret, however disguised. Where it cannot be pinned down, all the text goes."""
    for secret, label in labels.items():
        text = text.replace(secret, label)
        if leaks(secret, text):
            forms = [squeeze(secret), *disguises(secret)]
            text = _cut(text, list(_occurrences(squeeze(text), forms, label)))
            if leaks(secret, text):
                return hidden(label)
    return text


def _without_parts(text: str, secret: Secret, label: str) -> str:
    found = fragments(secret, text)
    if not found or (found[0].score < DOUBT // 2 and score(secret, text) < DOUBT):
        return text
    needles = [fragment.text for fragment in found]
    return _cut(text, list(_occurrences(squeeze(text), needles, label)))


def _windows(squeezed: str, stride: int) -> list[bytes]:
    data = squeezed.encode()
    starts = range(0, len(data) - QUOTE_LENGTH + 1, stride)
    return [data[start : start + QUOTE_LENGTH] for start in starts]


def _occurrences(squeezed: str, needles: Iterable[str], label: str) -> Iterator[Span]:
    data = squeezed.encode()
    for needle in map(str.encode, filter(None, needles)):
        start = data.find(needle)
        while start >= 0:
            yield start, start + len(needle), label
            start = data.find(needle, start + len(needle))


def _cut(text: str, spans: list[Span]) -> str:
    """Replace spans of the squeezed text's bytes by their labels, in the text itself."""
    if not spans:
        return text
    origins = [index for index, character in enumerate(text) for _ in squeeze(character).encode()]
    pieces: list[str] = []
    kept_from, cut_to = 0, -1
    for start, stop, label in sorted(spans):
        if start > cut_to:
            pieces += text[kept_from : origins[start]], label
        cut_to = max(cut_to, stop)
        kept_from = origins[cut_to - 1] + 1
    return "".join([*pieces, text[kept_from:]])
