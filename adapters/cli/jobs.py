"""`sakshi submit` and `sakshi jobs`: queueing jobs for workers, and fetching the results."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from sakshi.adapters.cli import completion, output
from sakshi.adapters.cli.output import say_json, table
from sakshi.adapters.cli.scan import results_path, scan
from sakshi.adapters.cli.verify import verify
from sakshi.adapters.system.terminal import note, say
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.text.escaping import one_line
from sakshi.pipeline.text.phrases import counted

if TYPE_CHECKING:
    from sakshi.adapters.fleet.jobs import Status
    from sakshi.adapters.fleet.queue import Queue
    from sakshi.adapters.storage.postgres import PostgresStore
    from sakshi.pipeline.views.scan.results import Results

_POLL_S = 0.1
_JOB = click.IntRange(1, 2**63 - 1)


def queue_name(text: str) -> str:
    if not (0 < len(text) <= 40 and text.isascii() and text.isprintable()):
        raise ValueError("a queue's name is 1 to 40 characters of ASCII.")
    return text


_queue = click.option(
    "--queue", type=queue_name, metavar="NAME", default="default", show_default=True
)
_wait = click.option("--wait", is_flag=True, help="Wait for the job, and exit with its exit code.")


def _options(command: click.Command, names: str) -> list[click.Parameter]:
    """Those of another command's options that mean the same in a job."""
    return [option for option in command.params if option.opts[-1] in names.split()]


@click.group()
def submit() -> None:
    """Queue a job for `sakshi worker`."""


@submit.command(
    "scan",
    params=_options(
        scan,
        "--config --probe --case --cases --policy --out --trials --max-tokens --reasoning-effort "
        "--system-prompt-file --system-name --include-system-prompt --redact --judge --search "
        "--challenge",
    ),
)
@_queue
@_wait
@output.as_json
def submit_scan(
    path: Path | None,
    out: Path | None,
    include_system_prompt: bool,
    redact: bool,
    queue: str,
    wait: bool,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Queue a scan, with its cases, policy and system prompt, and print the job's number.

    With --wait it writes the results and receipt to --out, and exits as `scan` does.
    """
    with opened_queue() as (store, shared):
        from sakshi.adapters.fleet.submit import scan_input
        from sakshi.adapters.scan.config import Overrides, find_config, load_config, overridden
        from sakshi.adapters.scan.publish import check_out

        check_out(out := results_path(out, overrides["only"]))
        config = overridden(load_config(path := find_config(path)), Overrides(**overrides))
        job = scan_input(
            store, config, path, include_system_prompt=include_system_prompt, redact=redact
        )
        [number] = shared.submit(queue, [(one_line(job.config_name), job)])
        if not wait:
            return _announce(shared, [number], as_json)
        note(f"Submitted job {number}.")
        [status] = _awaited(shared, [number], None)
        if (outcome := shared.outcome(number)) and outcome.seal:
            _fetch(store, shared, number, out, quiet=as_json)
    return _conclude([status], as_json)


@submit.command("recompute", params=_options(verify, "--integrity-only --require"))
@click.argument("runs_or_files", nargs=-1, required=True, shell_complete=completion.runs_or_files)
@click.option(
    "--trust",
    multiple=True,
    metavar="KEY",
    shell_complete=completion.files,
    help="A public key in hex, or a file of them. Repeatable. [default: yours, and the worker's]",
)
@_queue
@_wait
@output.as_json
def submit_recompute(
    runs_or_files: tuple[str, ...],
    trust: tuple[str, ...],
    integrity_only: bool,
    require: tuple[str, ...],
    queue: str,
    wait: bool,
    as_json: bool,
) -> None:
    """Queue `verify --recompute` of each stored run or receipt, and print the jobs' numbers."""
    with opened_queue() as (store, shared):
        from sakshi.adapters.fleet.submit import recompute_input
        from sakshi.adapters.receipts.verification_policy import verification_policy_of

        verify_policy = verification_policy_of(trust or None, integrity_only, require)
        named = (
            (one_line(name), recompute_input(store, name, verify_policy)) for name in runs_or_files
        )
        numbers = shared.submit(queue, named)
        if not wait:
            return _announce(shared, numbers, as_json)
        note(f"Submitted {counted(len(numbers), 'job')}, from {numbers[0]}.")
        return _conclude(_awaited(shared, numbers, None), as_json)


@click.group()
def jobs() -> None:
    """Watch the workers' jobs, and fetch their results."""


@jobs.command("list")
@click.argument("numbers", nargs=-1, type=_JOB)
@output.as_json
def list_jobs(numbers: tuple[int, ...], as_json: bool) -> None:
    """Show these jobs, or all of them."""
    with opened_queue() as (_, queue):
        _show(queue.statuses(numbers), as_json)


@jobs.command("wait")
@click.argument("numbers", nargs=-1, type=_JOB)
@click.option(
    "--timeout", type=click.IntRange(0), metavar="SECONDS", help="Stop waiting after this long."
)
@output.as_json
def wait_for_jobs(numbers: tuple[int, ...], timeout: int | None, as_json: bool) -> None:
    """Wait for these jobs, or for all current jobs.

    Exits 1 if a scan failed or evidence was rejected, else 2 if a job could not run, else 3 if one
    has no conclusion, was cancelled or has not ended, and else 0.
    """
    with opened_queue() as (_, queue):
        if not (found := [status.id for status in queue.statuses(numbers)]):
            raise UsageError("There are no jobs to wait for. `sakshi submit` adds some.")
        _conclude(_awaited(queue, found, timeout), as_json)


@jobs.command("fetch")
@click.option("--out", type=output.PATH, default="results.json", show_default=True)
@click.argument("number", type=_JOB)
@output.as_json
def fetch_job(number: int, out: Path, as_json: bool) -> None:
    """Write the results and the receipt of a scan that has ended. Exits as `scan` does."""
    with opened_queue() as (store, queue):
        from sakshi.adapters.cli.scan_text import summary
        from sakshi.pipeline.views.scan.results import EXIT_CODES

        results = _fetch(store, queue, number, out, quiet=as_json)
    if as_json:
        say_json(summary(results, out))
    sys.exit(EXIT_CODES[results.verdict])


@jobs.command("cancel")
@click.argument("numbers", nargs=-1, required=True, type=_JOB)
@output.as_json
def cancel_jobs(numbers: tuple[int, ...], as_json: bool) -> None:
    """Cancel these jobs. A running scan stops within seconds, and keeps what it has found."""
    with opened_queue() as (_, queue):
        for status in queue.statuses(numbers):
            queue.cancel(status.id)
        _show(queue.statuses(numbers), as_json)


@jobs.command("clear")
def clear_jobs() -> None:
    """Delete every job that has ended. Runs stay, but a scan's files can no longer be fetched."""
    with opened_queue() as (_, queue):
        note(f"Deleted {counted(queue.clear(), 'job')}.")


@contextmanager
def opened_queue() -> Iterator[tuple["PostgresStore", "Queue"]]:
    from sakshi.adapters.storage.location import store_url

    if (url := store_url()) is None:
        raise UsageError("Jobs are kept in PostgreSQL: set SAKSHI_STORE to a postgresql:// URL.")
    from sakshi.adapters.fleet.queue import Queue
    from sakshi.adapters.storage.postgres import PostgresStore

    with closing(PostgresStore(url)) as store:
        yield store, Queue(store.database)


def _awaited(queue: "Queue", numbers: list[int], timeout: int | None) -> list["Status"]:
    start = time.monotonic()
    while queue.any_unfinished(numbers):
        waited = time.monotonic() - start
        if timeout is not None and waited >= timeout:
            break
        time.sleep(min(1, _POLL_S + waited / 100))
    return queue.statuses(numbers)


def _fetch(
    store: "PostgresStore", queue: "Queue", number: int, out: Path, *, quiet: bool
) -> "Results":
    from sakshi.adapters.cli.scan_text import disclosure_line, summary_lines
    from sakshi.adapters.fleet.fetching import fetch

    results = fetch(store, queue, number, out)
    if not quiet:
        say(*summary_lines(results))
    note(disclosure_line(results, out))
    return results


def _announce(queue: "Queue", numbers: list[int], as_json: bool) -> None:
    if as_json:
        say_json(queue.statuses(numbers))
    else:
        say(*map(str, numbers))


def _conclude(statuses: Sequence["Status"], as_json: bool) -> None:
    from sakshi.adapters.fleet.jobs import exit_code

    _show(statuses, as_json)
    sys.exit(exit_code(statuses))


def _show(statuses: Sequence["Status"], as_json: bool) -> None:
    if as_json:
        say_json(statuses)
    elif statuses:
        heading = ("JOB", "KIND", "NAME", "STATE", "RUN", "EXIT", "RESULT")
        say(*table([heading, *map(_row, statuses)]))
    else:
        note("There are no jobs. `sakshi submit` adds some.")


def _row(job: "Status") -> tuple[object, ...]:
    run, code = (job.run or "")[:12], "" if job.exit_code is None else job.exit_code
    return job.id, job.kind, job.name[-40:], job.state, run, code, job.summary
