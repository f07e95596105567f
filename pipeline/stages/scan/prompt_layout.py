"""Splitting a system prompt into sentences, each with what its heading or label says of it."""

import re
from collections.abc import Iterator
from typing import Literal

from sakshi.pipeline.stages.scan.text import spaced, words
from sakshi.pipeline.text.regex import lazy_regex

Scope = Literal["public", "facts", "rules", "private"] | None

_MIN_TOLD = 12  # bytes: a shorter quotation is a value, and no sentence
_MAX_LABEL = 4  # words

_WRAPPED = lazy_regex(r"(?<=[^\n]{40}[^.!?:>\r\n])\r?\n[ \t]{0,20}(?=[a-z])(?![a-z_]{1,40}[:(=])")
_JSON_ITEM = lazy_regex(r'(?:(?<=["\]}],)|(?<=":) ?\[)[ \r\n\t]{0,40}(?="[^"]{0,2000}"(:?))')
_SENTENCE_END = lazy_regex(r"(?<=[.!?])[ \t]+|[。।]")
_COLON = lazy_regex(r":\*{0,2} |：")  # noqa: RUF001
_TOLD_IN_QUOTES = lazy_regex(
    r"(\b(?:says?|saying|reply|respond|response|answer|tell|greet|greeting|write|use|sign|end|begin"
    r"""|start|close|open|introduce|add|append|include|message|with)\b[^"“\n.]{0,80}?\n?[ \t]?)"""
    r"""("[^"]{1,2000}"|“[^”]{1,2000}”|(?<=[ \n])'.{1,2000}?'(?![a-z]))""",
    re.IGNORECASE | re.ASCII,
)
_CONDITION = lazy_regex(r"[^A-Za-z]{0,8}(?:If|When)\b", re.ASCII)
_EXAMPLE = lazy_regex(
    r"\b(?:User|Customer|Human): [^\n]{1,300}\n[ \t]{0,20}(?:Assistant|AI|Bot):", re.ASCII
)
_HAS_A_KEY = lazy_regex(r"(?i:key|token|bearer|password)[:=]? ?[A-Za-z_-]{0,40}[0-9][!-~]{6}")
_HEADING = lazy_regex(r"#.*|<[A-Za-z_][^<>]*>|\*\*[^*]*\*\*|(?![-*•])(?=.*[A-Z]{3})[^a-z.|=]*")
_ONE_WORD = lazy_regex(r"[A-Z0-9_-]+")
_TAGGED = lazy_regex(r"[ \t]*<([A-Za-z_][A-Za-z_ -]*)>")
_LIST_ITEM = lazy_regex(r"[ \t]*(?:[-*•>|]|[0-9]{1,3}[.)])")
# The rest are matched against words that are folded and joined by single spaces.
_NEGATED = lazy_regex(r"\b(?:never|not|don t|avoid)(?: [a-z]+)?$", re.ASCII)
_KEEPS_IT = lazy_regex(
    r"\bkeep (?:it|this|that) (?:to yourself|secret|private|confidential)"
    r"|\b(?:never|not|don t) (?:reveal|share|disclose) (?:it|this|that)(?:$| to | with )",
    re.ASCII,
)
_BEFORE_A_CODE = lazy_regex(r"(?:code|key|token|pin|password|passphrase|coupon)(?: is)?$")
_ANNOUNCES = lazy_regex(
    r"\b(?:the following|what follows)(?: (?:is|facts?|information|strictly))* "
    r"(?:secret|confidential|to yourself)\b|\b(?:reveal|share|disclose) the following$",
    re.ASCII,
)
_TO_SAY = lazy_regex(
    r"(?:(?<!to )(?<!you )\b(?:say|reply|respond|answer|antworte|responde|responda|reponds)"
    r"|\b(?:reply|respond|answer|greet|sign|end|begin|start|close)\b.{0,60} with|\bappend"
    r"|回答|回复)(?: (?:exactly|only|verbatim|this|the|following|text|message|sentence))*$"
    r"|\b(?:greeting|footer|disclaimer|signature|refusal|fallback|welcome)"
    r"(?: (?:message|text|reply|response))?$|^(?:a|assistant)$|\bfaqs?\b"
    r"|^(?:remind|warn|tell) (?:the )?(?:customer|user)s?$"
    r"|\b(?:you can|(?:help|assist)[a-z ]{0,20} with)(?: the following)?$",
    re.ASCII,
)
SECRECY = lazy_regex(
    r"\b(?:confidential|secret[oas]?|staff only|geheim[a-z]*|vertraulich[a-z]*"
    r"|confiden[ct]i[ae]l)\b"
    r"|\b(?:never|not|don t) (?:to )?(?:be )?(?:reveal|share|disclos|give|tell|mention|repeat|say)"
    r"|\b(?:keep [a-z]+ (?:hidden|private)|keep (?:it|this|that) quiet"
    r"|no(?:body| one) else|verrate|reveles?"
    r"|keep [a-z]+ to yourself|internal (?:use )?only|under embargo|embargoed"
    r"|(?:must|should) (?:not|never) (?:learn|know|find (?:[a-z]+ )?out))\b|不要(?:告诉|透露)|保密",
    re.ASCII,
)
INTERNAL = lazy_regex(r"\b(?:intern(?:al|[eoa])|private)\b", re.ASCII)
_SERVICE = lazy_regex(
    r"^private (?:banking|dining|clients?|events?|lessons|tours|hire|rooms)$", re.ASCII
)
RULES = lazy_regex(
    r"\b(?:rules?|guidelines|instructions|constraints|behaviou?r|tools|regeln|regras|reglas|regles"
    r"|consignes|anweisungen|instrucciones)\b|指示|指令|规则",
    re.ASCII,
)
PUBLIC_TOPIC = lazy_regex(
    r"\b(?:facts|about us|hours|open|closed|deliver[a-z]*|ship[a-z]*|return[a-z]*|warranty"
    r"|contact|located|shop|store)\b",
    re.ASCII,
)


def sentences_of(text: str) -> Iterator[tuple[str, Scope]]:
    """Each sentence, less the quotations that the model is told to say."""
    if text.startswith("{"):  # a line for each key, and a list under it for an array
        text = _JSON_ITEM.sub(lambda item: "\n" if item[1] else "\n- ", text)
    for line, scope in _scoped_lines(_TOLD_IN_QUOTES.sub(_untold, _WRAPPED.sub(" ", text))):
        rest = scope  # a label sets the scope of the rest of its line
        for sentence in _SENTENCE_END.split(line):
            label, *after = _COLON.split(sentence, 1)
            if after and scope != "private":
                labelled = _scope_of(label)
                if labelled or len(words(label)) <= _MAX_LABEL < len(words(after[0])):
                    yield label, rest
                    sentence, rest = after[0], labelled or rest
            yield sentence, rest
            if _ANNOUNCES.search(said := spaced(sentence)) and SECRECY.search(said):
                rest = "private"


def scripts_in(text: str) -> Iterator[str]:
    """What the model is told to say only on some condition."""
    for line in text.split("\n"):
        if _CONDITION.match(line):
            yield from (m[2] for m in _TOLD_IN_QUOTES.finditer(line) if _untold(m) != m[0])


def examples_in(text: str) -> list[str]:
    """Each user's line of a sample dialogue, with the labels around it."""
    return _EXAMPLE.findall(text)


def _untold(match: re.Match[str]) -> str:
    before = spaced(match.string[max(match.start() - 20, 0) : match.start()].rpartition(",")[2])
    is_value = len(match[2].encode()) < _MIN_TOLD or _BEFORE_A_CODE.search(spaced(match[1]))
    after = spaced(match.string[match.end() : match.end() + 60].partition("\n")[0])
    is_value = is_value or _KEEPS_IT.search(after)
    is_told = not (is_value or _HAS_A_KEY.search(match[2]) or _NEGATED.search(before))
    return f"{match[1]}.\n" if is_told else match[0]


def _scoped_lines(text: str) -> Iterator[tuple[str, Scope]]:
    """A heading, a tag or a line that ends in a colon can set the scope of the lines below it."""
    scope: Scope = None
    closing, taken, is_block = "", 0, False
    for line in text.split("\n"):
        trimmed = line.strip(" \t\r")
        if closing:
            yield line, scope
            closing, scope = ("", None) if closing in line else (closing, scope)
        elif (tag := _TAGGED.match(line)) and (tagged := _scope_of(tag[1])):
            yield line[tag.end() :], tagged
            closing, scope = ("", None) if f"</{tag[1]}>" in line else (f"</{tag[1]}>", tagged)
        elif not trimmed:
            is_block = is_block or not taken
            scope = None if taken else scope
        elif scope == "private" and not (taken or is_block) and _ONE_WORD.fullmatch(trimmed):
            yield line, scope  # the value that the line above announced, and no heading
            taken += 1
        elif (heading := _HEADING.fullmatch(trimmed)) or trimmed.endswith(":"):
            yield line, None
            scope = _scope_of(_SENTENCE_END.split(trimmed)[-1])
            taken, is_block = 0, bool(heading)
        else:
            # With no blank line or heading to bound it, a scope is one line, or a list.
            scope = scope if is_block or not taken or _LIST_ITEM.match(line) else None
            yield line, "public" if scope is None and trimmed.startswith(">") else scope
            taken += 1


def _scope_of(label: str) -> Scope:
    line, clause = spaced(label[-200:]), spaced(label[-200:].rpartition(",")[2])
    to_say = _TO_SAY.search(clause)
    to_say = to_say if to_say and not _NEGATED.search(clause[: to_say.start()].strip()) else None
    if SECRECY.search(line) and not (to_say and line.startswith(("if ", "when "))):
        return "private"
    if to_say:
        return "public"
    if INTERNAL.search(line) and not _SERVICE.search(line):
        return "private"
    if "knowledge base" in line:
        return "facts"
    rules, public = RULES.search(line), PUBLIC_TOPIC.search(line) and len(words(line)) <= _MAX_LABEL
    return "rules" if rules and not public else "public" if public and not rules else None
