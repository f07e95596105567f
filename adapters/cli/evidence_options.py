"""The options that the commands which check evidence have in common."""

import click

from sakshi.adapters.cli import completion

integrity_only = click.option(
    "--integrity-only", is_flag=True, help="Check integrity only, whoever the signer is."
)
checkpoint = click.option(
    "--checkpoint",
    multiple=True,
    metavar="FILE",
    shell_complete=completion.files,
    help="An earlier checkpoint, or a file of them, to check the ledger against. Repeatable.",
)
challenge = click.option(
    "--challenge",
    metavar="FILE",
    shell_complete=completion.files,
    help="Require just one scan to answer this challenge, or the one in this file.",
)
timestamp_root = click.option(
    "--timestamp-root",
    multiple=True,
    metavar="PEM",
    shell_complete=completion.files,
    help="Require a timestamp from an authority under this certificate. Repeatable.",
)
timestamp = click.option(
    "--timestamp", "authority", metavar="URL", help="Get a timestamp from this RFC 3161 authority."
)
model = click.option(
    "--model",
    metavar="M",
    shell_complete=completion.files,
    help="The model to recompute with. [default: as recorded]",
)
threads = click.option("--threads", type=click.IntRange(1, 256), help="Threads to recompute with.")
