"""The options that the proxy and the gateway have in common."""

import click

from sakshi.adapters.cli.output import PATH

allow = click.option("--allow", multiple=True, metavar="TOOL", help="Grant a tool. Repeatable.")
policy = click.option(
    "--policy", type=PATH, help="A file of grants, limits, budgets and order rules."
)
watch = click.option("--watch", is_flag=True, help="Refuse nothing: record, and draft a policy.")
draft = click.option(
    "--draft", type=PATH, help="Where --watch writes the draft policy. [default: in the home]"
)
receipt = click.option(
    "--receipt",
    type=PATH,
    help="Write a receipt, with no content, here at each seal. {run} stands for the run's id.",
)
host = click.option(
    "--host",
    multiple=True,
    metavar="NAME",
    help="A name besides localhost that --listen accepts as Host or Origin. Repeatable.",
)
token = click.option(
    "--token",
    multiple=True,
    metavar="[NAME=]VARIABLE",
    help="The environment variable with a token for --listen, and the name of the client that "
    "holds it. Repeatable.",
)
