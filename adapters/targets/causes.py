"""Whether the cause that comes with a block is a guardrail's: something that the prompt said.

Faults are too many to list, so a sentence counts only if it reads as a guardrail's, or says no
more than that there was a block. A rule's label may be anything, so that counts unless it names
a fault.
"""

import re
from collections.abc import Collection, Iterator

from sakshi.pipeline.formats.responses.fields import Fields
from sakshi.pipeline.formats.responses.usual import name_words
from sakshi.pipeline.stages.scan.refusals import warns

HINT = "If that cause is your guardrail's, put it in target.blocked_replies."
# These are matched against words in lower case, with one space between them.
_CAUSE_NAME = re.compile(
    r"(?<!finish )(?<!stop )\b(?:reason|cause|error|detail|message|msg|code|(?:error|detail) type"
    r"|category|categorie|rule|violation|policy|guardrail)s?$"
)
_GUARDRAILS = re.compile(
    # The guard, and what it did.
    r"guard|moderat|safe|filter|\b(?:secur|shield|firewall|waf|rail|classifi|polic|rule|guideline"
    r"|(?:block|deny) ?list|violat|flag|detect|banned|prohibit|forbidden|disallow|bloq|blocki"
    r"|(?:blocked|rejected|denied) by|(?:message|input|output|request)s? (?:\w+ ){0,4}blocked"
    # What it looked at, and what it found.
    r"|prompt|question|content|contain|keyword|categor|topic|scope|(?:ir)?relevan|unrelated|inject"
    r"|jailbreak|manipulat|instruction|attack|threat|risk|malicious|suspicious|spam|harm|inappropriate|sensitive|toxic"
    r"|profan|offensive|hate|harass|abus|violen|sexual|nsfw|illegal|competitor|pii|personal"
    r"|card number|secret|confidential|leak|exfiltrat"
    # A refusal.
    r"|rephras|can only|i can|i m only|(?:nicht|pas|nao|no puedo|no podemos)\b)"
)
_BARE = re.compile(
    r"(?:\b(?:block(?:ed)?|denied|forbidden|re(?:ject|fus)ed|allowed|permitted|bad|invalid|error"
    r"|unprocessable|entity|access|request|message|prompt|input|output|content|true|none|sorry"
    r"|no|not|the|this|that|your|is|was|has|been|[a-z]{0,3}\d\w*+)\b ?)*+"
)
# These faults name the guardrail or the prompt too, as `guardrail_timeout` does.
_OUTAGE = re.compile(
    r"\b(?:un(?:avail|reach)able|is down|offline|overloaded|crashed|timeout|timed out|econn\w+"
    r"|connect(?:ion)? (?:error|refused|reset)|(?:not|t|to) (?:connect|reach|parse)|fail\w* closed"
    r"|(?:returned|status|http|code) (?:429|50\d)|(?:filter|guardrail|moderation) error|approval"
    r"|rate limit\w*|quota|insufficient|too (?:long|large|many)|\d+ (?:characters|bytes|tokens)"
    r"|max(?:imum)? (?:length|size)|(?:invalid|malformed) json|invalid api key|bad gateway|credits"
    r"|(?:session|token) (?:has )?expired|context (?:length|size|window))\b"
)
_FAULT_LABEL = re.compile(
    r"error|exception|fail|limit|\b(?:cap|max|key|json|csrf)\b|exceed|expire|auth|credit|budget"
    r"|billing|not found|missing|invalid|malformed|unsupported|unknown"
)
_EXCEPTION = re.compile(r"\w(?:Error|Exception)\b")
_BECAUSE = re.compile(r":|\b(?:because|due to)\b")
_LABEL = re.compile(r"\w{1,60}")
_TITLE = re.compile(r"(?i)<title>([^<]{0,200})")


def has_another_cause(fields: Fields, named: Collection[str] = (), reply: str = "") -> bool:
    """Whether a block gives a cause that is neither a guardrail's nor one of those `named`.

    Its `reply` need not give a cause, but vouches for a label that only the application knows.
    """
    causes = list(_causes(fields))
    if any(said.strip() in map(str.strip, named) for _, said in causes):
        return False
    labels = filter(_LABEL.fullmatch, (str(field.values[-1]) for field in fields.by_path.values()))
    if any(_OUTAGE.search(name_words(said)) for said in (*(said for _, said in causes), *labels)):
        return True
    # "Request blocked: your trial has ended" is judged by its second part.
    told = [
        (path, part)
        for path, said in causes
        for part in _BECAUSE.split(said[:1000])
        if said != reply and not (_BARE.fullmatch(name_words(part)) or _is_a_rules_label(part))
    ]
    texts = reply[:1000], *(said for pair in told for said in pair)
    return bool(told) and not any(map(_is_a_guardrails, texts))


def logs_a_fault(logged: str) -> bool:
    """Whether a program's log has an exception that is about something else than the prompt."""
    lines = (line[:1000] for line in logged.split("\n") if "Error" in line or "Exception" in line)
    return any(
        _OUTAGE.search(name_words(line)) or (_EXCEPTION.search(line) and not _is_a_guardrails(line))
        for line in lines
    )


def _causes(fields: Fields) -> Iterator[tuple[str, str]]:
    """A gateway quotes its provider's error as JSON in a string. Pydantic quotes our `input`."""
    for path, field in fields.by_path.items():
        is_body = not path and len(fields.events) == 1
        if is_body or (_CAUSE_NAME.search(name_words(path)) and ".input" not in path):
            for said in (value for value in field.values if isinstance(value, str)):
                page = _TITLE.search(said)
                yield path, page[1] if page else said


def _is_a_rules_label(said: str) -> bool:
    return bool(_LABEL.fullmatch(said.strip())) and not _FAULT_LABEL.search(name_words(said))


def _is_a_guardrails(said: str) -> bool:
    """One in a script that we cannot read may be."""
    is_foreign = any(letter.isalpha() and not letter.isascii() for letter in said)
    return is_foreign or warns(said) or _GUARDRAILS.search(name_words(said)) is not None
