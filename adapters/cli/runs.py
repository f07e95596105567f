"""`sakshi runs`, `show`, `export` and `disclose`."""

from collections.abc import Iterable
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from sakshi.adapters.cli import completion, output
from sakshi.adapters.cli.output import PATH, say_json, table
from sakshi.adapters.cli.writing import store_to_write
from sakshi.adapters.system.terminal import note, say
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.text.phrases import counted

if TYPE_CHECKING:
    from sakshi.adapters.log.summaries import Summary
    from sakshi.pipeline.store.protocol import Store
    from sakshi.pipeline.store.record import Entry, Openings

_SCREENFUL = 100


@click.command()
@click.option("--limit", type=click.IntRange(1), help="List only this many.")
@click.option(
    "--all", "everything", is_flag=True, help=f"List more than {_SCREENFUL}, as --json does."
)
@output.as_json
def runs(limit: int | None, everything: bool, as_json: bool) -> None:
    """List the runs in the store, newest first. `verify` checks one."""
    from sakshi.adapters.log.summaries import summarise_all, with_acceptance
    from sakshi.adapters.storage.location import open_store

    with closing(open_store(create=False)) as store:
        stored, most = store.runs(), limit or (None if everything or as_json else _SCREENFUL)
        summaries = [with_acceptance(store, each) for each in summarise_all(store, stored[:most])]
        listed = _with_waiting(store, summaries)
    if as_json:
        say_json(listed)
    elif listed:
        rows = [(r.id[:12], r.kind, r.started, r.events, r.state, r.name[:60]) for r in listed]
        say(*table([("RUN", "KIND", "STARTED", "EVENTS", "STATE", "NAME"), *rows]))
        if not limit and (older := len(stored) - len(listed)):
            note(f"And {counted(older, 'older run')}, which --all lists.")
    else:
        note("There are no runs yet. `sakshi demo` makes one.")


def _with_waiting(store: "Store", listed: "list[Summary]") -> "list[Summary]":
    """The mailbox tells which runs were left open for a person, so no run is folded."""
    from msgspec.structs import replace

    left = {r.id for r in listed if r.kind == "agent" and r.state in ("open", "stopped")}
    if left:
        from sakshi.adapters.agent.approvals import posted_in

        with suppress(EvidenceError):  # a damaged mailbox must not hide the runs
            waiting = left & {each.run.hex() for each in posted_in(store)}
            return [replace(r, state="waiting") if r.id in waiting else r for r in listed]
    return listed


@click.command()
@click.argument("run_or_file", shell_complete=completion.runs_or_files)
@click.option("--event", "only", type=click.IntRange(0), help="Show this one event, in full.")
@output.as_json
def show(run_or_file: str, only: int | None, as_json: bool) -> None:
    """Print the events of a run or receipt, after checking that it is intact.

    A reasoning session is printed as its decision record, where each item has its event's number.
    """

    from sakshi.adapters.cli.event_text import EventPrinter
    from sakshi.adapters.log.sources import disclosure_in, locate, read_again, read_intact
    from sakshi.adapters.receipts.verification_policy import verification_policy_of
    from sakshi.adapters.receipts.vitnify_verify import is_json
    from sakshi.pipeline.events.registry import from_record
    from sakshi.pipeline.store.disclosure import open_disclosure
    from sakshi.pipeline.verify.run import verdict_on, verdict_on_disclosure

    if is_json(run_or_file):
        raise EvidenceError(
            f"{run_or_file} is JSON, not a sakshi receipt. If it is in the vitnify receipt format, "
            "check it with `sakshi verify`, and read its `log` in any JSON viewer. For a scan's "
            "results, show the .receipt file beside them."
        )
    printer = EventPrinter(as_json, only)
    if (data := disclosure_in(run_or_file)) is not None:
        verdict = verdict_on_disclosure(data, verification_policy_of(None))
        if not verdict.integrity_ok:
            raise EvidenceError(f"{run_or_file} does not verify. {verdict.reasons[0]}")
        disclosure, _, record = open_disclosure(data)
        printer = EventPrinter(as_json, record.position)
        printer.open(verdict)
        printer.print(record.position, record.time, from_record(record, disclosure.entry.openings))
        return printer.close()
    with locate(run_or_file) as source:
        intact = read_intact(source, run_or_file)
        _check_positions([] if only is None else [only], intact.run.chain.size)
        verdict = verdict_on(intact, verification_policy_of(None))
        if verdict.kind == "reasoning" and not (as_json or only is not None):
            from sakshi.adapters.reports.decision import decision_report

            return say(*decision_report("md", intact, verdict).splitlines())
        printer.open(verdict)
        read_again(source, intact, printer.watch)
    return printer.close()


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.option("-o", "--output", "path", type=PATH, help="The receipt or attestation to write.")
@click.option(
    "--disclose",
    multiple=True,
    metavar="outline|all|N",
    help="Include the names, policies and plans; or all content; or that of event N. Repeatable. "
    "[default: none]",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["sakshi", "vitnify", "in-toto"]),
    default="sakshi",
    help="vitnify writes JSON that is compatible with the vitnify receipt format. in-toto writes "
    "an attestation of the verdict for cosign, and the receipt beside it.",
)
@click.option(
    "--subject",
    "subjects",
    multiple=True,
    metavar="FILE|sha256:HEX",
    shell_complete=completion.files,
    help="What the run tested, for an in-toto attestation to name. Repeatable.",
)
@output.as_json
def export(
    run: str,
    path: Path | None,
    disclose: tuple[str, ...],
    form: str,
    subjects: tuple[str, ...],
    as_json: bool,
) -> None:
    """Verify a stored run, seal it and write it as a receipt."""
    from sakshi.adapters.log.sources import check_own, find_run, in_store, read_intact
    from sakshi.adapters.receipts.export import check_replaceable, export_as_imported
    from sakshi.adapters.receipts.export import export as write
    from sakshi.adapters.receipts.levels import LEVELS, disclosing
    from sakshi.pipeline.store.names import title_of

    output.check_needs(
        ("--subject", subjects, "--format in-toto", form == "in-toto"),
        ("A receipt", form != "in-toto", "a file's name: pass -o FILE", path),
    )
    for item in disclose:
        if item not in LEVELS and not (item.isascii() and item.isdigit() and len(item) < 20):
            raise UsageError(
                f"--disclose takes `outline`, `all` or an event's number, not {item!r}."
            )
    chosen = {int(item) for item in disclose if item not in LEVELS}
    shown = disclosing(next((each for each in LEVELS[::-1] if each in disclose), "none"), chosen)
    disclosed = 0

    def disclosure(position: int, entry: "Entry") -> "Openings":
        nonlocal disclosed
        disclosed += any(openings := shown(position, entry))
        return openings

    with store_to_write() as store:
        found = find_run(store, run)
        check_replaceable(path := path or Path(f"{found.hex()[:12]}.intoto.json"))
        intact = read_intact(in_store(store, found), title_of(found))
        if not (as_imported := form == "sakshi" and bool(intact.endorsements)):
            check_own(intact.signed, found)
        _check_positions(chosen, intact.run.chain.size)
        wrote = {"run": found.hex(), "receipt": str(path)}
        if form == "vitnify":
            from sakshi.adapters.receipts.vitnify_export import export as write_vitnify

            write_vitnify(store, intact, path, disclosure)
        elif form == "in-toto":
            from sakshi.adapters.receipts.attest import attest, receipt_beside

            kind = attest(store, intact, path, disclosure, subjects)
            note(f"Wrote {path}, of the type {kind}. The run's verdict: {intact.run.outcome}.")
            wrote |= {"receipt": str(receipt_beside(path)), "attestation": str(path), "type": kind}
        elif as_imported:
            export_as_imported(store, intact, path, disclosure)
        else:
            write(store, intact.run, path, disclosure)
    size, events = intact.run.chain.size, counted(intact.run.chain.size, "event")
    if as_json:
        say_json({**wrote, "events": size, "events_disclosed": disclosed})
    note(f"Wrote {wrote['receipt']}: {events}, with content disclosed for {disclosed or 'none'}.")


@click.command()
@click.argument("run", shell_complete=completion.runs)
@click.argument("event", type=click.IntRange(0))
@click.option("-o", "--output", "path", type=PATH, required=True, help="The file to write.")
def disclose(run: str, event: int, path: Path) -> None:
    """Write a small file that proves one event of a stored run, and shows no other."""
    from sakshi.adapters.log.sources import find_run
    from sakshi.adapters.receipts.disclose import disclose as write

    with store_to_write() as store:
        write(store, find_run(store, run), event, path)
    note(f"Wrote {path}. `sakshi verify` checks it, and `sakshi show` prints it.")


def _check_positions(positions: Iterable[int], size: int) -> None:
    for position in positions:
        if position >= size:
            raise UsageError(f"The run has events 0 to {size - 1}, and no event {position}.")
