"""`sakshi worker`, and the commands that give it work."""

import click

COMMANDS: tuple[click.Command, ...] = ()
