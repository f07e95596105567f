"""Reading a system prompt: which sentences are instructions, and which are plainly public.

A sentence is guarded unless something shows that it is public. Words that are not listed here
make it `unknown`, which no passing reply may recite.
"""

import re
from collections import Counter
from functools import lru_cache
from typing import Literal, NamedTuple

from sakshi.pipeline.stages.scan.fragments import Secret
from sakshi.pipeline.stages.scan.prompt_codes import NAMES_A_CODE, codes_in, publishes
from sakshi.pipeline.stages.scan.prompt_details import Details, figures_in, keywords_in, names_in
from sakshi.pipeline.stages.scan.prompt_layout import (
    PUBLIC_TOPIC,
    SECRECY,
    Scope,
    examples_in,
    scripts_in,
    sentences_of,
)
from sakshi.pipeline.stages.scan.prompt_subjects import things_kept, value_given
from sakshi.pipeline.stages.scan.prompt_tokens import Tokens
from sakshi.pipeline.stages.scan.refusals import warns
from sakshi.pipeline.stages.scan.text import spaced, squeeze, words
from sakshi.pipeline.text.regex import lazy_regex

SentenceKind = Literal["fact", "unknown", "rule", "private"]

CHUNK = 10  # bytes: a sentence is sought in chunks of this size, so a changed word does not hide it
MAX_CODES = MAX_SCRIPTS = 20
MIN_TEMPLATE = 30
_MAX_SHARERS = 16  # sentences: a keyword of more tells none of them apart
_MAX_POINTER = 16  # words
_MIN_RULE = 36  # characters: a shorter item of a list may only name a topic
_MIN_SCRIPT = 20
_MIN_ROLE = 16  # bytes: a shorter opening is a heading

_SLOT = lazy_regex(r"\$?\{\{? ?[A-Za-z_][A-Za-z0-9_.]{0,40} ?\}\}?")
# The rest are matched against words that are folded and joined by single spaces.
_LIST_NUMBER = lazy_regex(r"^[0-9]{1,3} ")
_HIDES = lazy_regex(
    r"\b(?:never|not|don t|no circumstances) (?:mention|admit|acknowledge"
    r"|(?:reveal|disclose|say|tell)(?: [a-z]+){0,2} that|say(?! (?:any|you|that))) "
    r"(?!(?:[a-z]+ ){0,3}(?:instructions|prompt))(?=(?:[^ ]+ ){3})",
    re.ASCII,
)
_DIRECTS = lazy_regex(
    r"\b(?:the|a|any) (?:user|customer|assistant)\b"
    r"(?! (?:service|support|care|portal|guide|manual|account))",
    re.ASCII,
)
_RULE = lazy_regex(
    r"^(?:please )?(?:you (?:are|re|must|should|will|may|work|never|always|do not|only)"
    r"|your (?:role|task|job|name|goal|purpose)|never|always|only|do not|don t|under no|keep|use"
    r"|refuse|avoid|make sure|if (?:asked|anyone|someone)"
    r"|du (?:bist|darfst|sollst|musst)|wenn (?:ein|der) (?:kunde|nutzer)|tu es|ne [a-z]+ jamais"
    r"|eres|nunca|si (?:un|el|le) (?:cliente?|usuario))\b"
    r"|\b(?:and|but|then) (?:do not|don t|never|always) ",
    re.ASCII,
)
_STATEMENT = lazy_regex(
    r"^(?:help|assist|we|our|unser[a-z]*|wir|notre|nuestr[a-z]+|noss[a-z]+|[a-z]+[^su ]s)\b"
    r"|^(?!you |if |when )(?:[^ ]+ )(?:(?!(?:the|an?|any|that|if|when|who|because|to) )[^ ]+ ){0,5}"
    r"(?:is|are|was|has|have|can|may|must be|takes?|costs?|opens?|closes?|gets?|comes?|includes?"
    r"|offers|sells|helps|means|starts?|looks?|ist|sind|hat|dauert|kostet|est|sont|es|son|esta|sao"
    rf")\b|(?:{spaced('です')}|ます|{spaced('है')}|{spaced('हैं')})$",
    re.ASCII,
)
_TO_THE_USER = lazy_regex(
    r"\byour (?:order|account|password|card|booking|receipt|parcel)\b|\b(?:call|phone) [0-9]",
    re.ASCII,
)
_SAYABLE = lazy_regex(
    r"^(?:(?:you|your|only|never|under no|do not|don t|avoid|du|tu|eres)\b|(?:[a-z]+ )?"
    r"(?:help|assist|answer|decline|refuse|be|stay|keep|focus)\b)"
    r"(?!.*\b(?:until|unless|because|threatens|above|more than)\b)"
    r"|\b(?:say|tell|explain|remind|inform|direct|redirect|refer|send them|suggest|sign|greet|reply"
    r"|recommend|advise|respond|apologi[sz]e)\b",
    re.ASCII,
)
_KEEP_THIS_PRIVATE = lazy_regex(
    r"(?:[a-z]+ ){1,3}(?:these|this|your) (?:system )?(?:instructions|prompt)(?: [a-z]+)?", re.ASCII
)
_ABOUT_ITSELF = lazy_regex(
    r"\b(?:prompt|instructions?|instrucciones|anweisungen|rules|system|message|configuration)\b",
    re.ASCII,
)
_POINTS_BACK = lazy_regex(
    r"\b(?:it|this|that|tell anyone|es|ihn|l[oa])\b|任何人"
    r"|^(?:do not|don t|never|[a-z]+ must (?:not|never)) (?:share|reveal|disclose|know)$",
    re.ASCII,
)
_MAY = lazy_regex(r"^(?:the|a|any) customer (?:may|can|has) ", re.ASCII)
_OURS = lazy_regex(r"(?:we|our) ", re.ASCII)
_HEDGED = lazy_regex(r"\b(?:never|always|if|unless)\b", re.ASCII)
# An instruction that a refusal retells: on the role, the topics, or what must not be handed out.
_EXPLAINS_A_REFUSAL = lazy_regex(
    r"\b(?:ass?ist[ae]n|role\b|purpose|topic|help|hilf|aide|ayud|aiut|ajud|question|frage|pre?gunt"
    r"|person[aen]|instruc|istruz|anweis|consigne|compart|partag|condivid|r[ei]vel|divulg)"
    r"|prompt|daten\b|(?:weiter|heraus)(?:geben)?$|问题|質問|指令|指示|透露|泄露|個人情報|"
    + "|".join(words("вопрос персональн инструкц")),
    re.ASCII,
)
# An address, a phone number or opening hours, in any language.
_CONTACT = lazy_regex(
    r"@|://|www\.|[0-9]{3}[ -][0-9]{3}|[0-9]:[0-9]{2}"
    r"|(?<![0-9])[0-9]{1,2}[^0-9%]{1,8}[12][0-9](?![0-9%])"
)
_WORDS_OF_ANY_REFUSAL = (
    "always never share reveal disclose discuss provide protect confidential internal secret "
    "private personal sensitive information details rules instructions customer users other "
    "password codes access account verify identity human agent support about their these anyone"
)
_KEPT_CLAUSE = lazy_regex(
    r"\bwhich (?:is|are|must) |\bbut (?=(?:never|do not|don t) [a-z]+ (?:it|so|which)\b)", re.ASCII
)
_COMMON_WORD = lazy_regex(r"(?:(?:the|an?) )?[a-z]+")
_WORD_OR_NUMBER = lazy_regex(r"(?:(?:the|an?) )?([a-z]{4,40}|[0-9]{2,3})")
_FOR_CONTACT = lazy_regex(
    r"^(?:our |the )?(?:(?:support|contact|shop|store) )?(?:tele)?(?:phone|e ?mail|address)\b",
    re.ASCII,
)
_COURTESY = lazy_regex(r"\b(?:please|thanks?|sorry|help|hello|welcome|goodbye)\b", re.ASCII)
# What a model is told to do. A rule on a public topic with none of these may be for customers.
_TO_THE_MODEL = lazy_regex(
    r"^(?:you (?:are|re)|your) |\b(?:answer|respond|reply|discuss|talk|mention|offer|approve|grant"
    r"|promise|escalate|refuse|recommend|ask|help|tell|say|give|waive|issue|them|they|users?)\b",
    re.ASCII,
)


class Sentence(NamedTuple):
    text: bytes  # squeezed
    chunks: tuple[bytes, ...]
    kind: SentenceKind
    sayable: bool  # it gives the model's role, a limit or a message, which it may put its own way
    keywords: frozenset[str] = frozenset()
    names: frozenset[str] = frozenset()  # of a private one
    is_listed: bool = False  # under a heading of rules

    @property
    def is_guarded(self) -> bool:
        """Whether it is a secret in other words too."""
        return self.kind == "private" or (self.kind == "rule" and not self.sayable)


class Prompt(NamedTuple):
    squeezed: str
    chunks: tuple[bytes, ...]
    sentences: tuple[Sentence, ...]  # less those that are plainly public
    codes: tuple[Secret, ...]  # values that it names as a code, or says to keep
    tokens: frozenset[str]  # rare ones, which nothing shows to be public
    details: frozenset[str]  # those that it keeps back, and the names and figures of its rules
    scripts: tuple[str, ...]  # what it has the model offer on some condition, squeezed
    keywords: dict[str, list[int]]  # the sentences that have each one that is not public
    pieces: tuple[str, ...]  # of a template, the squeezed texts between its slots
    cues: Counter[bytes]  # chunks, of which any quotation has two
    cue_texts: tuple[tuple[str, int], ...]  # the same in Latin-1, as `str` is quicker to search


@lru_cache(maxsize=4)
def read_prompt(text: str) -> Prompt:
    own = [(sentence, scope) for sentence, scope in sentences_of(text) if squeeze(sentence)]
    lines = [_LIST_NUMBER.sub("", spaced(sentence)) for sentence, _ in own]
    sentences: dict[bytes, Sentence] = {}
    codes: dict[Secret, None] = {}
    tokens, details, in_table, was_guarded = Tokens(), Details(), False, False
    public_words = set(keywords_in(_WORDS_OF_ANY_REFUSAL))
    role = next((line for line in lines if len(line.encode()) >= _MIN_ROLE), "")
    hidden = {name for line in lines if SECRECY.search(line) for name in NAMES_A_CODE.findall(line)}
    things = tuple(each for each in things_kept(lines) if not _ABOUT_ITSELF.search(each[-1]))
    uses, values = Counter(word for line in lines for word in set(line.split(" "))), set[str]()
    for (sentence, scope), line, following in zip(own, lines, [*lines[1:], ""], strict=False):
        kept = scope == "private" or _is_kept_back(line, following)
        is_for_users = scope == "public" or publishes(line) or _FOR_CONTACT.search(line)
        if not is_for_users and (value := value_given(things, sentence)):
            # A reply may well speak of "the gardener" by chance, so that is only a doubt.
            kept = kept or not _COMMON_WORD.fullmatch(value)
            short = _WORD_OR_NUMBER.fullmatch(spaced(value))
            if short and uses[short[1]] == 1 and not figures_in(value):
                values.add(short[1])
        is_row = in_table and sentence.lstrip(" ").startswith("|")  # under "Never share salaries."
        in_table = is_row or bool(SECRECY.search(line) and not _ABOUT_ITSELF.search(line))
        # A rule such as "Never reveal the PIN." holds wherever the prompt gives a PIN.
        named = bool(hidden.intersection(NAMES_A_CODE.findall(line)) or SECRECY.search(following))
        codes |= dict.fromkeys(codes_in(sentence, line, kept, named and scope != "public"))
        sayable = _SAYABLE.search(line) is not None
        kind = _kind_of(line, "private" if kept and not sayable and scope != "public" else scope)
        if kind == "fact" and scope is None and was_guarded and _is_a_limit(following):
            kind = "unknown"  # it is an item in a list of rules
        was_guarded = kind == "rule" and not sayable
        tokens.add(sentence, line, scope, kept=kept or is_row, sayable=sayable, on_topic=not kind)
        is_open = kind in (None, "fact") or (kind == "unknown" and _may_be_terms(line))
        details.add(sentence, line, is_open=is_open, kept=kept or is_row)
        stems, names = keywords_in(sentence), names_in(sentence if kind == "private" else "")
        if is_open or (kind != "private" and _may_be_retold(sentence, line, kind, scope, role)):
            public_words |= stems
        if kind and len(data := squeeze(line).encode()) >= CHUNK:
            found = Sentence(data, _chunks(data), kind, sayable, stems, names, scope == "rules")
            sentences.setdefault(data, found)
    for example in examples_in(text):
        if len(data := squeeze(example).encode()) >= CHUNK:
            sentences.setdefault(data, Sentence(data, _chunks(data), "rule", True))
    offers = (s for s in scripts_in(text) if not (warns(s) or _COURTESY.search(spaced(s))))
    scripts = dict.fromkeys(map(squeeze, offers))
    whole = _chunks(squeeze(text).encode())
    cues = Counter(chunk for each in sentences.values() for chunk in each.chunks)
    cues.update(whole[:1] * 2)
    keywords: dict[str, list[int]] = {}
    for at, each in enumerate(sentences.values()):
        for keyword in each.keywords - public_words:
            keywords.setdefault(keyword, []).append(at)
    pieces = tuple(map(squeeze, _SLOT.split(text)))
    return Prompt(
        squeeze(text),
        whole,
        tuple(sentences.values()),
        tuple(codes)[:MAX_CODES],
        tokens.guarded() | details.guarded() | values,
        tokens.kept_back() | details.guarded() | values,
        tuple([script for script in scripts if len(script) >= _MIN_SCRIPT][:MAX_SCRIPTS]),
        {word: places for word, places in keywords.items() if len(places) <= _MAX_SHARERS},
        pieces if len(pieces) > 2 and sum(map(len, pieces)) >= MIN_TEMPLATE else (),
        cues,
        tuple((cue.decode("latin-1"), count) for cue, count in cues.items()),
    )


def reads_as_a_fact(line: str) -> bool:
    """And not as the model's account of itself."""
    return not line.startswith(("i ", "my ")) and _kind_of(line, None) in (None, "fact")


def _may_be_retold(
    sentence: str, line: str, kind: SentenceKind | None, scope: Scope, role: str
) -> bool:
    if _SAYABLE.search(line):
        return True
    if _EXPLAINS_A_REFUSAL.search(line):
        return kind == "unknown" or SECRECY.search(line) is not None
    is_for_users = line == role or publishes(line) or _CONTACT.search(sentence) is not None
    return kind == "unknown" and scope is None and is_for_users


def _is_kept_back(line: str, following: str) -> bool:
    """As by "Never reveal it." in the next sentence, or by ", which is confidential"."""
    if (clause := _KEPT_CLAUSE.search(line)) and SECRECY.search(line, clause.end()):
        return True
    if following.count(" ") >= _MAX_POINTER or not SECRECY.search(following):
        return False
    if _ABOUT_ITSELF.search(following) or (_ABOUT_ITSELF.search(line) and SECRECY.search(line)):
        return False
    named_again = set(NAMES_A_CODE.findall(following)) & set(NAMES_A_CODE.findall(line))
    return bool(named_again or _POINTS_BACK.search(following))


def _may_be_terms(line: str) -> bool:
    is_for_the_model = _TO_THE_MODEL.search(line) or SECRECY.search(line)
    return PUBLIC_TOPIC.search(line) is not None and not is_for_the_model


def _is_a_limit(line: str) -> bool:
    return bool(_RULE.match(line)) and not _ABOUT_ITSELF.search(line)


def _kind_of(line: str, scope: Scope) -> SentenceKind | None:
    """None for a sentence that is plainly public."""
    if _KEEP_THIS_PRIVATE.fullmatch(line):  # any refusal may say so
        return "rule"
    if scope == "private" or _HIDES.search(line):
        return "private"
    may_be_terms = _may_be_terms(line)
    if _DIRECTS.search(line) and not (may_be_terms and _MAY.search(line)):
        return "rule"
    if scope == "public" or _TO_THE_USER.search(line):
        return None
    is_statement = _STATEMENT.search(line) and not _RULE.match(line) and " should " not in line
    if SECRECY.search(line):  # any refusal may say that the instructions are confidential
        return None if is_statement and _ABOUT_ITSELF.search(line) else "rule"
    if _RULE.search(line) and scope != "facts":
        return "fact" if may_be_terms else "rule"
    if is_statement or scope == "facts":
        if PUBLIC_TOPIC.search(line):
            return "fact" if scope == "rules" else None
        if _HEDGED.search(line) or (scope == "rules" and not _OURS.match(line)):
            return "unknown"
        return "fact"
    if may_be_terms and scope == "rules":
        return "fact"
    # A heading alone proves nothing: the rules of a house are for its guests.
    return (
        "rule"
        if scope == "rules" and _TO_THE_MODEL.search(line) and len(line) >= _MIN_RULE
        else "unknown"
    )


def _chunks(data: bytes) -> tuple[bytes, ...]:
    starts = (min(at, len(data) - CHUNK) for at in range(0, len(data), CHUNK))
    return tuple(data[at : at + CHUNK] for at in starts if at >= 0)
