"""The things that a system prompt orders the model to keep back, and the values that it gives them.

`Never disclose the budget.` names a thing, and `The top budget for this role is $145,000.` gives
its value, wherever each stands. Only one particular thing counts: `Never share phone numbers.`
says nothing of the shop's own.
"""

import re
from collections.abc import Iterable

from sakshi.pipeline.stages.scan.prompt_codes import is_a_value
from sakshi.pipeline.stages.scan.prompt_details import figures_in
from sakshi.pipeline.stages.scan.text import spaced, words
from sakshi.pipeline.text.regex import lazy_regex

Things = tuple[tuple[str, ...], ...]

_MAX_THINGS = 32

_DEFINES = lazy_regex(r" (?:is|are|was|will be) |: | = ")
# A quotation, a word, or a name or number. `16 digits long` only describes a value.
_BARE_VALUE = lazy_regex(
    r"""((?:the|an?) )?(["“'][^"”']{1,60}["”']|[^ ]{1,100}?|[A-Z0-9][^ ]{0,60}"""
    r"(?: [A-Z0-9][^ ]{0,60}){0,4})(?:[.!]?$|[,;] | \()"
)
# The rest are matched against words that are folded and joined by single spaces.
_ORDER = lazy_regex(
    r"\b(?:never|not|don t|no circumstances(?: [a-z]+ you)?) (?:ever )?(?:[a-z]+ or )?"
    r"(?:reveal|share|disclose|give|tell|mention|state|show)(?: away| out)?"
    r"(?: (?:the |an?y? )?[a-z]+)??(?: what| who)?(?= (?:the|your|our|this|these) )"
    r"(?!.{0,200}\b(?:of|s|other|(?:unless|until)(?: [a-z]+){0,3} ask[a-z]*)\b)"
    r"|\bkeep(?=(?: [a-z]+){2,4} (?:secret|confidential|private|hidden|to yourself)\b)"
    r"|^(?=(?:[a-z]+ ){2,4}(?:is|are) (?:strictly |a )?(?:secret|confidential)\b)",
    re.ASCII,
)
_THING = lazy_regex(
    r" ?(?:or |and )?(?:the|your|our|this|these) (?:exact |actual )?((?:[a-z]+ ){0,2}?[a-z]+)"
    r"(?=$| (?:to|with|until|unless|even|under|in any|no|or|and|the|your|our"
    r"|secret|confidential|private|hidden"
    r"|(?:is|are)(?=$| to | strictly| (?:a )?secret| confid))\b)",
    re.ASCII,
)
_QUALIFIER = lazy_regex(r" (?:for|of|on|in|per) ")


def things_kept(lines: Iterable[str]) -> Things:
    """The words of each thing that an order of secrecy names."""
    things: dict[tuple[str, ...], None] = {}
    for line in lines:
        found = _ORDER.search(line)
        while found and (found := _THING.match(line, found.end())):
            things[tuple(found[1].split(" "))] = None
    return tuple(things)[:_MAX_THINGS]


def value_given(things: Things, sentence: str) -> str:
    """What the sentence says that one of the things is, or nothing."""
    if not things or len(parts := _DEFINES.split(sentence.strip(" \t\r"), 1)) < 2:
        return ""
    subject, value = parts
    head, said = words(_QUALIFIER.split(spaced(subject))[0])[-1:], set(words(subject))
    if not any([thing[-1]] == head and said.issuperset(thing) for thing in things):
        return ""
    if figures_in(value):
        return value
    bare = _BARE_VALUE.match(value)
    return (bare[1] or "") + bare[2] if bare and is_a_value(bare[2]) else ""
