"""The options that the commands which check evidence have in common."""

import click

from sakshi.adapters.cli import completion

integrity_only = click.option("--integrity-only", is_flag=True, help="Do not ask who signed it.")
checkpoint = click.option(
    "--checkpoint",
    multiple=True,
    metavar="FILE",
    shell_complete=completion.files,
    help="Checkpoints that you kept, which the ledger must continue. Repeatable.",
)
timestamp_root = click.option(
    "--timestamp-root",
    multiple=True,
    metavar="PEM",
    shell_complete=completion.files,
    help="Require a timestamp from an authority under this certificate. Repeatable.",
)
timestamp = click.option(
    "--timestamp", "authority", metavar="URL", help="Have this RFC 3161 authority timestamp it."
)
model = click.option(
    "--model",
    metavar="M",
    shell_complete=completion.files,
    help="The model to recompute with. [default: as recorded]",
)
threads = click.option("--threads", type=click.IntRange(1, 256), help="Threads to recompute with.")
