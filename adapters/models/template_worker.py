"""The process that renders chat templates: a JSON line in, a JSON line out.

Jinja's sandbox keeps a template from files and Python objects. Only the system can bound its time
and memory. This file runs as a script, and imports nothing of sakshi, so that it starts quickly.
"""

import faulthandler
import json
import signal
import sys
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

_SECONDS = 3
"""Of processor time, so that a busy machine changes nothing."""
_BYTES = 2**30
_TODAY = datetime(2025, 1, 1)
"""What a template is told the date is, so that a prompt's tokens never depend on a clock."""
_ALLOWANCE = 2**20
"""The characters that a template may add to its messages."""
_Object = dict[str, Any]


class _Generation(Extension):
    """`{% generation %}` marks the assistant's words for training, and changes no text."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Hugging Face's template settings, without randomness."""

    def __init__(self) -> None:
        super().__init__(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", _Generation],
        )
        del self.globals["lipsum"], self.filters["random"]
        self.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
        self.filters["tojson"] = _to_json


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@cache
def _compiled(source: str) -> Template:
    return _Sandbox().from_string(source)


def _render(template: Template, variables: _Object, messages: list[_Object]) -> str:
    given = [*messages, *variables.get("tools", ())]
    room = _ALLOWANCE + 8 * sum(len(str(text)) for each in given for text in each.values())
    pieces = []
    for piece in template.generate(variables, messages=messages, add_generation_prompt=True):
        if (room := room - len(piece)) < 0:
            _refuse("it writes far more than the messages hold")
        pieces.append(piece)
    return "".join(pieces)


def _answer(source: str, special: _Object, messages: list[_Object], more: _Object) -> list[str]:
    failure = "invalid"
    try:
        template, failure = _compiled(source), "refused"
        return ["text", _render(template, special | more, messages)]
    except MemoryError:
        sys.exit(1)
    except Exception as error:  # a template can raise anything that Python can
        return [failure, str(error)[:500]]


def _serve() -> None:
    if sys.platform != "win32":
        import resource

        with suppress(ValueError, OSError):  # the limit is lower already, or macOS refuses any
            resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))
    for line in sys.stdin.buffer:
        if sys.platform != "win32":
            signal.setitimer(signal.ITIMER_PROF, _SECONDS)  # its signal ends the process
        else:  # which has no timer of processor time, so this allows for a busy machine
            faulthandler.dump_traceback_later(10 * _SECONDS, exit=True)
        answer = _answer(*json.loads(line))
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
