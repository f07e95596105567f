"""Writing a scan's two files from the store: its results, and the receipt that seals them."""

from pathlib import Path

import msgspec
from blake3 import blake3

from sakshi.adapters.export import export
from sakshi.adapters.files import write_file
from sakshi.adapters.scan.results import Results
from sakshi.adapters.scan.transcript import Transcript
from sakshi.adapters.scan.view import results_of
from sakshi.adapters.sources import read_own
from sakshi.pipeline.store.protocol import Store

ATTACHMENT = "results"


def receipt_path(results: Path) -> Path:
    return results.with_suffix(".receipt")


def results_digest(results: object) -> bytes:
    """The digest of the JSON value, whatever its layout and the order of its keys."""
    return blake3(msgspec.json.encode(results, order="sorted")).digest()


def publish(store: Store, run: bytes, path: Path) -> Results:
    transcript = Transcript()
    intact = read_own(store, run, transcript.watch)
    results = results_of(intact, transcript)
    export(
        store,
        intact,
        receipt_path(path),
        lambda position, openings: transcript.disclosed(position, openings, intact.run.closed),
        [(ATTACHMENT, results_digest(results))],
    )
    write_file(path, [msgspec.json.format(msgspec.json.encode(results), indent=1), b"\n"])
    return results
