"""`sakshi verify`."""

import sys

import click

from sakshi.adapters.cli import output
from sakshi.adapters.cli.output import say, say_json


@click.command()
@click.argument("run_or_file")
@output.trust
@click.option("--integrity-only", is_flag=True, help="Do not ask who signed it.")
@click.option(
    "--require",
    multiple=True,
    metavar="LIST",
    help="More that must hold: derived, contained, passed. Separate them with commas.",
)
@click.option(
    "--program",
    multiple=True,
    metavar="PATH",
    help="The source file or folder that the run must be bound to. Repeatable.",
)
@click.option("--recompute", is_flag=True, help="Run the recorded calls through the model again.")
@click.option("--model", metavar="M", help="The model to recompute with. [default: as recorded]")
@click.option("--threads", type=click.IntRange(1, 256), help="Threads to recompute with.")
@output.as_json
def verify(
    run_or_file: str,
    trust: tuple[str, ...],
    integrity_only: bool,
    require: tuple[str, ...],
    program: tuple[str, ...],
    recompute: bool,
    model: str | None,
    threads: int | None,
    as_json: bool,
) -> None:
    """Check a receipt, or a run in the store.

    Exits 0 if it verifies, 1 if it is altered, false or signed by no --trust key, and 3 if it is
    intact but something could not be established.
    """
    from sakshi.adapters.cli.verdict_text import verdict_lines
    from sakshi.adapters.verify import verify as check

    verdict = check(
        run_or_file,
        trust=trust or None,
        integrity_only=integrity_only,
        require=require,
        program=program or None,
        recompute=recompute,
        model=model,
        threads=threads,
        progress=output.note,
    )
    if as_json:
        say_json(verdict)
    else:
        say(*verdict_lines(verdict))
    sys.exit(verdict.exit_code)
