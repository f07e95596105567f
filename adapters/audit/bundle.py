"""Writing a bundle."""

import time
from collections.abc import Iterable, Sequence
from functools import partial
from os.path import lexists
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from sakshi.adapters.audit.bundle_runs import PreparedRun, RunPreparer
from sakshi.adapters.audit.checkpoints import checkpoint_of, note_latest_heads, read_ledger
from sakshi.adapters.keys.keyring import signing_key
from sakshi.adapters.log.sources import (
    RUN_PREFIX,
    find_run,
)
from sakshi.adapters.receipts.bundle_verify import digest_of
from sakshi.adapters.receipts.levels import Level, disclosing
from sakshi.adapters.reports.html import page
from sakshi.adapters.system.clock import now
from sakshi.adapters.system.files import chunks_of, write_file
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.replay import lifecycle_of
from sakshi.pipeline.stages.ledger.index import LedgerEntry, LedgerIndex
from sakshi.pipeline.store.bundle import LEDGER_FILE, MAX_RUNS, receipt_name
from sakshi.pipeline.store.protocol import LEDGER, Store
from sakshi.pipeline.store.receipt import write_receipt
from sakshi.pipeline.views.reports.bundle_index import bundle_index, left_out_run

_ROUNDS = 5
_ZIP_EPOCH = (1980, 1, 1, 0, 0, 0)


def write_bundle(
    store: Store,
    named: Sequence[str],
    path: Path,
    level: Level,
    authority: str | None,
    every_run: bool = False,
) -> list[str]:
    """With no run named, it takes all that it can, and says why it left out each other."""
    key, (index, ledger) = signing_key(), read_ledger(store)
    left_out = []
    # These files have no name, so however the process ends, no content stays behind.
    with TemporaryFile() as zipped, TemporaryFile() as part, TemporaryFile() as reports:
        preparer = RunPreparer(store, key, None if level == "all" else disclosing(level), reports)
        asked = dict(_named(store, index, preparer, name) for name in named)
        chosen = dict.fromkeys(index.runs if every_run or not asked else ()) | asked
        if len(chosen) > MAX_RUNS:
            raise UsageError(f"A bundle holds at most {MAX_RUNS:,} runs. Name those that you want.")
        stored: dict[bytes, PreparedRun] = {}
        unsealed = [run for run, from_file in chosen.items() if from_file is None]
        for _ in range(_ROUNDS):
            for run in unsealed:
                try:
                    sealed = preparer.seal(run, index.runs[run])
                except EvidenceError as error:
                    if run in asked:
                        raise
                    left_out.append(str(error))
                    del chosen[run]
                else:
                    stored[run] = preparer.from_store(sealed)
            ledger = note_latest_heads(store, key, index, ledger, skipped=chosen)
            # A live run that was noted meanwhile would look rolled back under its earlier seal.
            unsealed = [r for r in stored if r in chosen and stored[r].size < index.runs[r].size]
            if not unsealed:
                break

        prepared = {run: from_file or stored[run] for run, from_file in chosen.items()}
        files = sum(from_file is not None for from_file in chosen.values())
        front = _index_page(lifecycle_of(ledger).id, index, prepared, level, files)
        with ZipFile(zipped, "w", ZIP_DEFLATED) as bundle:
            add = partial(_add, bundle, part)
            manifest = [add("index.html", [front.encode()])]
            for run, each in prepared.items():
                manifest.append(add(receipt_name(run), each.receipt()))
                manifest.append(add(f"reports/{run.hex()}.html", [each.report()]))
            checkpoint = checkpoint_of(ledger, key, authority, manifest)
            entries = store.entries(LEDGER, 0, ledger.chain.size)
            add(LEDGER_FILE, write_receipt(checkpoint.signed, entries, checkpoint.endorsements))
        zipped.seek(0)
        write_file(path, chunks_of(zipped))
    return left_out


def _index_page(
    store: bytes, index: LedgerIndex, prepared: dict[bytes, PreparedRun], level: Level, files: int
) -> str:
    runs = [each.listed for each in prepared.values()]
    absent = [
        left_out_run(run, e) for run, e in reversed(index.runs.items()) if run not in prepared
    ]
    return page("bundle", bundle_index(store, now(), level, files, runs, absent))


def _named(
    store: Store, index: LedgerIndex, preparer: RunPreparer, name: str
) -> tuple[bytes, PreparedRun | None]:
    """The run that an id or a receipt file names. A stored run is prepared later."""
    if not lexists(name) and RUN_PREFIX.fullmatch(name):
        run, from_file = find_run(store, name), None
    else:
        from_file = preparer.from_file(name)
        run = from_file.id
        if from_file.size < index.runs.get(run, LedgerEntry()).size:
            raise UsageError(
                f"The run has grown since {name} was written. Name the run by its id instead."
            )
    if run not in index.runs:
        raise UsageError(f"The ledger does not list {name}. `sakshi import` adds a receipt.")
    return run, from_file


def _add(bundle: ZipFile, part: IO[bytes], name: str, chunks: Iterable[bytes]) -> tuple[str, bytes]:
    """`part` is scratch space, since a member's size must be known before it is written."""
    part.seek(0)
    part.writelines(chunks)
    member = ZipInfo(name, max(time.localtime()[:6], _ZIP_EPOCH))
    member.compress_type, member.file_size = ZIP_DEFLATED, part.truncate()
    part.seek(0)
    with bundle.open(member, "w") as file:
        file.writelines(chunks_of(part))
    part.seek(0)
    return name, digest_of(part)
