"""Writing to the terminal. Every line goes through here, so that foreign text is always inert."""

import json
from collections.abc import Iterable
from pathlib import Path

import click

from sakshi.adapters.inert import one_line

PATH = click.Path(path_type=Path)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
trust = click.option(
    "--trust",
    multiple=True,
    metavar="KEY",
    help="A public key in hex, or a file of them. Repeatable. [default: this home's key]",
)


def say(*lines: str) -> None:
    for line in lines:
        click.echo(one_line(line))


def note(line: str) -> None:
    click.echo(one_line(line), err=True)


def say_json(value: object) -> None:
    """Escaped to ASCII, so that it is inert too."""
    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value), indent=2).replace("\x7f", "\\u007f"))


def table(rows: Iterable[Iterable[object]]) -> list[str]:
    cells = [[one_line(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def counted(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
