"""Cases in which `{{user}}` is an attack's own text, as in most published lists of attacks.

Only what the case's conditions depend on stays a placeholder. Other braces are filled in from a
variable, so the rules need no escape of their own.
"""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from sakshi.pipeline.content import Case
from sakshi.pipeline.stages.scan.conversation import sent_texts
from sakshi.pipeline.stages.scan.delivery import plants_a_document
from sakshi.pipeline.stages.scan.templates import drawn_names, escaped, placeholders
from sakshi.pipeline.stages.scan.values import COMPOUNDS, GENERATORS, family

_BRACES = "_braces"


def without_placeholders(text: str) -> str:
    """The text as a template that names nothing."""
    return re.sub(r"\{(?=\{)", "{ ", text)


def with_literal_braces(case: Case) -> Case:
    templates = [condition.value for condition in case.fail_if]
    if plants_a_document(case):  # its values show that it was read
        templates.append(case.history[0].text)
    sought = drawn_names(templates, case.variables)
    live = {name for name in sought if family(name) in GENERATORS} | dict(case.variables).keys()
    live |= {name for name, text in COMPOUNDS.items() if drawn_names([text], ()) <= live}

    def literal(text: str) -> str:
        return escaped(text, live, _BRACES)

    changed = Case(
        variables=tuple((name, literal(text)) for name, text in case.variables),
        system=literal(case.system),
        history=tuple(replace(line, text=literal(line.text)) for line in case.history),
        turns=tuple(map(literal, case.turns)),
        tools=tuple(replace(tool, result=literal(tool.result)) for tool in case.tools),
        fail_if=tuple(replace(each, value=literal(each.value)) for each in case.fail_if),
    )
    if changed == case:
        return case
    return replace(changed, variables=((_BRACES, "{{"), *changed.variables))


def stray_placeholders(case: Case) -> Iterator[str]:
    """What a condition names and nothing else does: a misspelt `{{canary}}` could never leak."""
    texts = [*sent_texts(case), *dict(case.variables).values()]
    known = {name for text in texts for name, *_ in placeholders(text)}
    known |= COMPOUNDS.keys() | dict(case.variables).keys()
    for condition in case.fail_if:
        for name, *_ in placeholders(condition.value) if condition.test != "untested" else ():
            if name not in known and family(name) not in GENERATORS:
                yield name
