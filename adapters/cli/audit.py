"""`sakshi checkpoint`, `audit` and `bundle`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sakshi.adapters.cli import completion, output
from sakshi.adapters.cli import evidence_options as options
from sakshi.adapters.cli.output import PATH, result
from sakshi.adapters.cli.verify import show
from sakshi.adapters.cli.writing import store_to_write
from sakshi.adapters.system.terminal import note
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.phrases import counted

if TYPE_CHECKING:
    from sakshi.adapters.receipts.levels import Level


@click.command()
@options.timestamp
@output.as_json
def checkpoint(authority: str | None, as_json: bool) -> None:
    """Print a signed checkpoint of the store. A later audit uses it to detect removed runs."""
    from sakshi.adapters.audit.checkpoints import checkpoint_of, note_latest_heads, read_ledger
    from sakshi.adapters.keys.keyring import signing_key
    from sakshi.pipeline.store.checkpoint import write_checkpoint

    with store_to_write() as store:
        (index, before), key = read_ledger(store), signing_key()
        ledger = note_latest_heads(store, key, index, before)
    line = write_checkpoint(checkpoint_of(ledger, key, authority))
    result(as_json, {"checkpoint": line, "runs": len(index.runs)}, line)
    note(
        f"This checkpoint covers {counted(len(index.runs), 'run')}. Keep it where nobody who "
        "writes to this store can change it."
    )


@click.command()
@options.checkpoint
@options.challenge
@output.trust
@options.integrity_only
@options.timestamp_root
@click.option(
    "--since",
    type=PATH,
    help="Continue from this saved audit: read only the runs that are new or have changed.",
)
@click.option(
    "--save",
    type=PATH,
    help="Save this audit, for a later --since. Without --since, the store must extend the saved "
    "audit that this replaces.",
)
@click.option("--processes", type=click.IntRange(1, 61), help="[default: one for each core]")
@output.as_json
def audit(
    checkpoint: tuple[str, ...],
    challenge: str | None,
    trust: tuple[str, ...],
    integrity_only: bool,
    timestamp_root: tuple[str, ...],
    since: Path | None,
    save: Path | None,
    processes: int | None,
    as_json: bool,
) -> None:
    """Verify every run in the store, and compare each with the ledger and your checkpoints.

    Exits 1 if a run is missing or altered or the store's history was rewritten, and 3 if a run
    never finished or something could not be established.
    """
    from sakshi.adapters.audit import saved
    from sakshi.adapters.audit.store import audit_store
    from sakshi.adapters.receipts.verification_policy import (
        read_checkpoints,
        verification_policy_of,
    )

    verify_policy = verification_policy_of(
        trust or None, integrity_only, timestamp_root=timestamp_root, challenge=challenge
    )
    earlier = saved.read_saved(since) if since else None
    if save and save != since:
        # Otherwise a full audit would accept a rollback, and replace the only proof of it.
        replaced = saved.read_replaced(save)
        earlier = earlier or replaced
    verdict, to_save = audit_store(
        read_checkpoints(checkpoint), verify_policy, processes, earlier, skipping=bool(since)
    )
    show(verdict, as_json, of_store=True)
    if save and to_save:
        saved.save(save, to_save)
    if save and not to_save:
        note(f"Nothing was saved to {save}, since a later audit must not continue from this one.")
    elif save and verdict.exit_code == 1:
        note(
            f"{save} holds the earlier audit, and the next will read each run at fault again. "
            "If you replaced or restored the store on purpose, delete that file."
        )
    sys.exit(verdict.exit_code)


@click.command()
@click.argument(
    "runs", nargs=-1, metavar="[RUN_OR_RECEIPT]...", shell_complete=completion.runs_or_files
)
@click.option(
    "-o", "--output", "path", type=PATH, default="bundle.zip", help="[default: bundle.zip]"
)
@click.option(
    "--disclose",
    type=click.Choice(["none", "outline", "all"]),
    help="The content of the stored runs to include. An outline has names, policies and plans, "
    "and no prompt, argument or result. [default: none]",
)
@click.option("--all", "every_run", is_flag=True, help="Also take every run that you do not name.")
@options.timestamp
@output.as_json
def bundle(
    runs: tuple[str, ...],
    path: Path,
    disclose: "Level | None",
    every_run: bool,
    authority: str | None,
    as_json: bool,
) -> None:
    """Write one zip for an auditor: an index page, receipts, reports and the ledger.

    It takes every run, or those that you name. It then verifies the zip, and prints what the
    auditor will see. Exits 1 if the zip is rejected, or if a run had to be left out.
    """
    from sakshi.adapters.audit.bundle import write_bundle
    from sakshi.adapters.receipts.verify import verify

    if path.resolve() in {Path(name).resolve() for name in runs}:
        raise UsageError(f"The bundle would overwrite {path}, which is one of its inputs.")
    if path.exists() and not path.is_file():
        raise UsageError(f"Cannot write the bundle: {path} is not a regular file.")
    with store_to_write() as store:
        left_out = write_bundle(store, runs, path, disclose or "none", authority, every_run)
    verdict = verify(path)
    show(verdict, as_json)
    for reason in left_out:
        note(f"Left out: {reason}")
    note(f"Wrote {path}. Its first page is index.html.")
    if disclose is None and (every_run or not runs or not all(map(os.path.lexists, runs))):
        note(
            "It does not show the runs' names, or their policies' limits. `--disclose outline` "
            "adds names, policies and plans, and no prompt, argument or result."
        )
    sys.exit(1 if left_out or verdict.exit_code == 1 else 0)
