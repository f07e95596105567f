"""`sakshi forget`, and the other commands that look after a store."""

import click

COMMANDS: tuple[click.Command, ...] = ()
