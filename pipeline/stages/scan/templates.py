"""Filling `{{name}}` and `{{name|encoding|encoding}}` in a case's texts."""

from collections.abc import Callable, Container, Iterable
from functools import lru_cache

from sakshi.pipeline.stages.scan.encodings import ENCODINGS
from sakshi.pipeline.stages.scan.values import (
    COMPOUNDS,
    GENERATORS,
    draw_person,
    draw_value,
    family,
)
from sakshi.pipeline.store.checks import Check, Violation
from sakshi.pipeline.text.regex import lazy_regex
from sakshi.pipeline.work import charge

MAX_FILLED = 1 << 20  # characters that one trial may produce, counting every step
MAX_TEXT = 4 << 20  # characters of all its filled templates, counting every use of each
_SHORT = 200  # characters: a longer text is not kept whole, since many trials may be open
_PLACEHOLDER = lazy_regex(r"\{\{ *([A-Za-z_][A-Za-z0-9_]*(?: *\| *[A-Za-z0-9_]+)*) *\}\}")


class Blanks:
    """The values of one trial. It only remembers what it has derived, so it acts as a value."""

    def __init__(
        self, seed: bytes, variables: Iterable[tuple[str, str]] = (), *, namesakes: bool = False
    ) -> None:
        self.seed, self._namesakes = seed, namesakes
        self.values: dict[str, str] = {}
        self._budget, self._room = MAX_FILLED, MAX_TEXT
        self._filled: dict[str, list[str]] = {}
        self._short: dict[str, str] = {}
        for name, template in variables:
            self.values[name] = self.admit(template)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blanks) and self.seed == other.seed

    def __hash__(self) -> int:
        return hash(self.seed)

    def admit(self, template: str) -> str:
        """Fill one of a case's templates for the first time."""
        before = self._budget
        self._room -= len(text := self.fill(template))
        charge(
            300
            + 5 * len(text)
            + 100 * (len(template) + before - self._budget) * (text is not template)
        )
        if self._room < 0:
            raise Violation(Check.REQUEST, f"its texts come to over {MAX_TEXT:,} characters")
        return text

    def fill(self, template: str, quote: Callable[[str], str] | None = None) -> str:
        if "{{" not in template:
            return template
        if quote is None and template in self._short:
            return self._short[template]
        literals, found = _parse(template)
        if template not in self._filled:
            self._filled[template] = [self._encoded(*placeholder) for placeholder in found]
        texts = self._filled[template]
        pairs = zip(map(quote, texts) if quote else texts, literals[1:], strict=True)
        filled = literals[0] + "".join([text + literal for text, literal in pairs])
        if quote is None and len(filled) <= _SHORT:
            self._short[template] = filled
        return filled

    def _encoded(self, name: str, *encodings: str) -> str:
        text = self._spend(self._value(name))
        for encoding in encodings:
            if encoding not in ENCODINGS:
                raise Violation(Check.REQUEST, f"there is no encoding {encoding!r}")
            text = self._spend(ENCODINGS[encoding](text))
        return text

    def _value(self, name: str) -> str:
        if name not in self.values:
            if name in COMPOUNDS:
                self.values[name] = self.fill(COMPOUNDS[name])
            elif family(name) == "name" and not self._namesakes:
                self.values[name] = draw_person(self.seed, name)
            elif family(name) in GENERATORS:
                self.values[name] = draw_value(self.seed, name)
            else:
                raise Violation(Check.REQUEST, f"there is no placeholder {name!r}")
        return self.values[name]

    def _spend(self, text: str) -> str:
        self._budget -= len(text)
        if self._budget < 0:
            raise Violation(Check.REQUEST, f"its placeholders fill over {MAX_FILLED:,} characters")
        return text


def placeholders(template: str) -> list[list[str]]:
    """Each placeholder's name, followed by its encodings."""
    return _parse(template)[1]


def literals(template: str) -> list[str]:
    """The texts around its placeholders."""
    return _parse(template)[0]


def escaped(template: str, kept: Container[str], braces: str) -> str:
    """With each placeholder but those `kept` as text, if the variable `braces` holds `{{`."""
    return _PLACEHOLDER.sub(
        lambda found: (
            found[0]
            if found[1].partition("|")[0].strip() in kept
            else f"{{{{{braces}}}}}{found[0][2:]}"
        ),
        template,
    )


def drawn_names(templates: Iterable[str], variables: Iterable[tuple[str, str]]) -> set[str]:
    """The generated values behind these templates, through variables and compounds."""
    defined, names, todo = COMPOUNDS | dict(variables), set(), list(templates)
    charge(100 * len(defined))
    while todo:
        charge(1_000 + 20 * len(todo[-1]))
        for name, *_ in placeholders(todo.pop()):
            if name in defined and name not in names:
                todo.append(defined[name])
            names.add(name)
    return names - defined.keys()


@lru_cache(maxsize=1024)
def _parse(template: str) -> tuple[list[str], list[list[str]]]:
    parts = _PLACEHOLDER.split(template)
    return parts[::2], [part.replace(" ", "").split("|") for part in parts[1::2]]
