"""Rendering a model's chat template, which is code written by a stranger."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from sakshi.pipeline.errors import ModelError

_TODAY = datetime(2025, 1, 1)
"""What a template is told the date is, so that a prompt's tokens never depend on a clock."""
_ALLOWANCE = 2**20
"""The characters that a template may add to its messages, and the most that it may multiply."""


class _Sandbox(ImmutableSandboxedEnvironment):
    """Hugging Face's template settings, without randomness and without huge values."""

    intercepted_binops = frozenset({"*", "**"})

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        del self.globals["lipsum"], self.filters["random"]
        self.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
        self.filters["tojson"] = _to_json

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        a, b = (len(x) if hasattr(x, "__len__") else abs(x) for x in (left, right))
        if a * b > _ALLOWANCE or (operator == "**" and b > 64):
            _refuse(f"it makes too large a value with {operator}")
        return super().call_binop(context, operator, left, right)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, source: str, special_tokens: Mapping[str, str]) -> None:
        try:
            self._template = _Sandbox().from_string(source, dict(special_tokens))
        except (TemplateError, RecursionError) as error:
            raise ModelError(
                f"The model's chat template is not valid ({error}). "
                "Put a correct one in the model's folder, as chat_template.jinja."
            ) from None

    def render(self, messages: Sequence[Mapping[str, str]]) -> str:
        """The text of a prompt that asks for the next reply."""
        plain = [dict(message) for message in messages]
        room = _ALLOWANCE + 8 * sum(len(str(text)) for each in plain for text in each.values())
        rounds = _ALLOWANCE

        def counted_range(*bounds: int) -> range:
            nonlocal rounds
            if (rounds := rounds - len(range(*bounds))) < 0:
                _refuse("it loops too long")
            return range(*bounds)

        pieces = []
        try:
            names = {"messages": plain, "add_generation_prompt": True, "range": counted_range}
            for piece in self._template.generate(names):
                if (room := room - len(piece)) < 0:
                    _refuse("it writes far more than the messages hold")
                pieces.append(piece)
        except Exception as error:  # a template can raise anything that Python can
            raise ModelError(
                f"The model's chat template refuses these messages ({error}). "
                "Change their roles or order, or use another model."
            ) from None
        return "".join(pieces)
