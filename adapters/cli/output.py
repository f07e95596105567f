"""Options, questions, tables and JSON output that the commands share."""

from collections.abc import Iterable
from pathlib import Path

import click

from sakshi.adapters.cli import completion
from sakshi.adapters.system.terminal import say, write
from sakshi.pipeline.errors import SakshiError, UsageError
from sakshi.pipeline.text.escaping import one_line

PATH = click.Path(path_type=Path)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
yes = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")
env_file = click.option(
    "--env-file",
    type=PATH,
    help="A file of KEY=VALUE lines. Variables that are already set take priority.",
)
trust = click.option(
    "--trust",
    multiple=True,
    metavar="KEY",
    shell_complete=completion.files,
    help="A public key in hex, or a trust file. Repeatable. [default: what this home trusts]",
)


def say_json(value: object) -> None:
    """Escaped to ASCII, so that no control character reaches the terminal."""
    import json

    import msgspec

    plain = msgspec.to_builtins(value)
    try:  # with an indent, `json` falls back on its slow encoder
        text = msgspec.json.format(json.dumps(plain), indent=2)
    except msgspec.DecodeError:  # a lone surrogate, or a number that is not finite
        text = json.dumps(plain, indent=2)
    write(text + "\n")


def result(as_json: bool, value: object, *lines: str) -> None:
    """A command's one result: `value` for a script, or else `lines` for a person."""
    if as_json:
        say_json(value)
    else:
        say(*lines)


def check_needs(*pairs: tuple[str, object, str, object]) -> None:
    """Each is an option and its value, and then the option that it needs, with its value."""
    for flag, given, needs, present in pairs:
        if given and not present:
            raise UsageError(f"{flag} needs {needs}.")


def confirmed(question: str) -> bool | None:
    """The answer, or None if nobody is there to give one."""
    try:
        return click.confirm(question, err=True)
    except click.Abort as abort:
        if isinstance(abort.__context__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        write("\n", err=True)  # nobody pressed Enter, so the prompt's line is still open
        return None


def confirm(question: str) -> None:
    if not confirmed(question):
        raise SakshiError("Nothing was changed. Answer y, or give --yes.")


def table(rows: Iterable[Iterable[object]]) -> list[str]:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
