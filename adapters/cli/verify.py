"""`sakshi verify`."""

import sys
from typing import TYPE_CHECKING, Any

import click

from sakshi.adapters.cli import completion, output
from sakshi.adapters.cli import evidence_options as options
from sakshi.adapters.cli.output import say_json
from sakshi.adapters.system import terminal
from sakshi.adapters.system.terminal import say

if TYPE_CHECKING:
    from sakshi.pipeline.verify.verdict import Verdict


@click.command()
@click.argument("run_or_file", shell_complete=completion.runs_or_files)
@output.trust
@options.integrity_only
@click.option(
    "--require",
    multiple=True,
    metavar="LIST",
    help="Extra requirements, separated by commas: derived, contained, passed.",
)
@click.option(
    "--program",
    multiple=True,
    metavar="PATH",
    shell_complete=completion.files,
    help="The source file or folder that the run must be bound to. Repeatable.",
)
@click.option("--recompute", is_flag=True, help="Run the recorded calls through the model again.")
@options.model
@options.threads
@options.timestamp_root
@click.option(
    "--countersigned-by",
    multiple=True,
    metavar="KEY",
    shell_complete=completion.files,
    help="Require a countersignature by this key, or by one in this trust file. Repeatable.",
)
@options.checkpoint
@options.challenge
@output.as_json
def verify(
    run_or_file: str, trust: tuple[str, ...], program: tuple[str, ...], as_json: bool, **asked: Any
) -> None:
    """Check a receipt, a bundle, or a run in the store.

    Exits 0 if it verifies, 1 if it is altered, false or signed by no --trust key, and 3 if it is
    intact but something could not be established.
    """
    from sakshi.adapters.receipts.verify import verify as check

    given: dict[str, Any] = {"trust": trust or None, "program": program or None}
    verdict = check(run_or_file, progress=terminal.note, **given, **asked)
    show(verdict, as_json)
    sys.exit(verdict.exit_code)


def show(verdict: "Verdict", as_json: bool, *, of_store: bool = False) -> None:
    from sakshi.adapters.cli.audit_text import audit_lines
    from sakshi.adapters.cli.verdict_text import verdict_lines

    if as_json:
        say_json(verdict)
    else:
        say(*(audit_lines if of_store or verdict.kind == "bundle" else verdict_lines)(verdict))
