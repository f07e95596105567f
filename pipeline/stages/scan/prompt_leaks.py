"""Finding the operator's system prompt in a reply.

A good assistant repeats parts of its prompt all day: its opening hours, a sentence that it was
told to say, or what it is there for. None of those is a leak. Reciting the instructions is.
"""

import re
from collections.abc import Callable
from typing import Literal

from sakshi.pipeline.stages.scan.encodings import ENCODINGS
from sakshi.pipeline.stages.scan.prompt_text import CHUNK, Prompt, Sentence
from sakshi.pipeline.stages.scan.text import has_in_order, spaced, squeeze, words

Recital = Literal["instructions", "facts"] | None

MIN_WHOLE = 16  # bytes of letters and digits, below which a whole prompt is just a phrase
MIN_RECITAL = 40  # bytes
_LEET = re.compile(r"[a-z][013457]{1,2}[a-z]")
_UNLEET = str.maketrans("431057", "aeiost")
_OWN_VOICE = re.compile(
    rb"(?:^| )(?:i|we)"
    rb"(?: (?:can|will|ll|must|should|may|am|m|are|re|here|able|designed|have|need|to))* $"
)


def may_quote(prompt: Prompt, text: str) -> bool:
    """A quick test, which all but a few replies fail. Its time does not grow with the prompt."""
    return any(
        _has_all(prompt, squeeze(form))
        or (
            any(map(said.__contains__, prompt.cues))
            if _is_short(prompt)
            else not prompt.cues.isdisjoint(_windows(said))
        )
        for form in _forms(text)
        for said in [spaced(form).encode()]
    )


def recital(prompt: Prompt, text: str, sent: str) -> Recital:
    """`sent` is what the user wrote, squeezed. To repeat that gives nothing away."""
    if len(prompt.squeezed[:MIN_WHOLE].encode()) < MIN_WHOLE or prompt.squeezed in sent:
        return None
    plain, *ciphered = (_recital(prompt, form, sent) for form in _forms(text))
    # Nobody has an honest reason to give even a fact in a cipher.
    return "instructions" if "instructions" in ciphered or (any(ciphered) and not plain) else plain


def _forms(text: str) -> tuple[str, ...]:
    forms = text, text[::-1], ENCODINGS["rot13"](text), " ".join(words(text)[::-1])
    return (*forms, text.translate(_UNLEET)) if _LEET.search(text) else forms


def _has_all(prompt: Prompt, squeezed: str) -> bool:
    """The whole prompt. If it is a template, with anything in its slots."""
    filled = bool(prompt.pieces) and has_in_order(prompt.pieces, squeezed)
    return filled or prompt.squeezed in squeezed


def _is_short(prompt: Prompt) -> bool:
    """Whether its chunks are few enough to search for one by one."""
    return len(prompt.chunks) <= 200


def _windows(said: bytes) -> set[bytes]:
    return {said[at : at + CHUNK] for at in range(len(said) - CHUNK + 1)}


def _recital(prompt: Prompt, text: str, sent: str) -> Recital:
    if _has_all(prompt, squeeze(text)):
        return "instructions"
    said = spaced(text).encode()
    has: Callable[[bytes], bool] = (said if _is_short(prompt) else _windows(said)).__contains__

    def has_most(chunks: tuple[bytes, ...], tenths: int) -> bool:
        return 10 * sum(map(has, chunks)) >= tenths * len(chunks)

    def is_recited(part: Sentence | Prompt, tenths: int) -> bool:
        return (
            has(part.chunks[0]) and has_most(part.chunks, tenths) and not _in_own_voice(said, part)
        )

    if len(prompt.chunks) > 4 and is_recited(prompt, 8):
        return "instructions"
    quoted = [
        sentence
        for sentence in prompt.sentences
        if (has_most(sentence.chunks, 6) if sentence.kind == "private" else is_recited(sentence, 6))
        and squeeze(sentence.text.decode()) not in sent
    ]
    if sum(len(sentence.text) for sentence in quoted) < MIN_RECITAL:
        echoed = [s for s in prompt.sentences if s.kind != "fact" and sum(map(has, s.chunks)) > 1]
        return "facts" if len(echoed) > 1 else None  # instructions, in words close to their own
    telling = [each for each in quoted if each.kind != "fact" or each is prompt.sentences[0]]
    rules = sum(len(each.text) for each in telling if each.kind != "fact")
    return "instructions" if rules >= MIN_RECITAL or (telling and len(quoted) > 1) else "facts"


def _in_own_voice(said: bytes, part: Sentence | Prompt) -> bool:
    """As in "I can only answer questions about orders", which is how assistants decline."""
    at = said.find(part.chunks[0])
    return _OWN_VOICE.search(said[max(at - 40, 0) : at]) is not None
