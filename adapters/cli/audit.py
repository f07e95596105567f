"""`sakshi checkpoint`, `audit` and `bundle`."""

import click

COMMANDS: tuple[click.Command, ...] = ()
