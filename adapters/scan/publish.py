"""Writing a scan's two files: its results, and the receipt that seals them."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from blake3 import blake3
from msgspec.structs import replace

from sakshi.adapters.config.frameworks import catalogue
from sakshi.adapters.log.recorder import Recorder
from sakshi.adapters.log.sources import in_store, read_intact
from sakshi.adapters.receipts.export import export
from sakshi.adapters.system.files import write_file
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.replay import RunState
from sakshi.pipeline.views.scan.build_results import results_of, with_withheld
from sakshi.pipeline.views.scan.results import Results, TrialResult
from sakshi.pipeline.views.scan.transcript import Transcript

ATTACHMENT = "results"
_canonical = msgspec.json.Encoder(order="sorted").encode


def receipt_path(results: Path) -> Path:
    return results.parent / f"{results.stem}.receipt"


def check_out(out: Path) -> None:
    if out.is_dir() or receipt_path(out) == out:
        raise UsageError(f"--out names the results file, such as results.json, not {out}.")


def results_digest(document: object) -> bytes:
    """The digest of a JSON value, whatever its layout and the order of its keys."""
    return blake3(_canonical(document)).digest()


class Publisher:
    """Follows a scan as it is recorded, and writes its files whenever asked."""

    def __init__(self, recorder: Recorder, path: Path, earlier: Results | None) -> None:
        """`earlier` has the results from before a resume, with texts that the store may lack."""
        self._recorder, self._path, self._earlier = recorder, path, earlier
        # A redacting recorder sees texts that it does not keep, so only the store is fit to read.
        self._live = None if recorder.redacted else transcribed(recorder)[1]
        recorder.watch = self._live.watch if self._live else None

    def publish(self) -> Results:
        recorder = self._recorder
        run, transcript = (recorder.run, self._live) if self._live else transcribed(recorder)
        recorder.commit()
        results = results_of(run, transcript, catalogue())
        results = with_withheld(results, self._earlier) if self._earlier else results
        export(
            recorder.store,
            run,
            receipt_path(self._path),
            lambda position, entry: transcript.disclosed(position, entry.openings, run.closed),
            [attachment(results)],
        )
        write_results(self._path, results)
        return results


def transcribed(recorder: Recorder) -> tuple[RunState, Transcript]:
    """The scan so far, as the store has it."""
    transcript = Transcript()
    recorder.commit()
    run = read_intact(
        in_store(recorder.store, recorder.lifecycle.id), "The scan", transcript.watch
    ).run
    if run.chain != recorder.run.chain:
        raise EvidenceError("The scan in the store is not the one that this process wrote.")
    return run, transcript


def attachment(results: Results) -> tuple[str, bytes]:
    """What a seal holds of the results."""
    digest = blake3()
    for piece in _pieces(results, _canonical, _canonical):
        digest.update(piece)
    return ATTACHMENT, digest.digest()


def write_results(path: Path, results: Results) -> None:
    write_file(path, _pieces(results, _indented, _one_a_line))


def _pieces(
    results: Results,
    encode_outline: Callable[[object], bytes],
    encode_trials: Callable[[tuple[TrialResult, ...]], bytes],
) -> Iterator[bytes]:
    """The results as JSON, a case at a time, so that the whole text is never in memory."""
    gap = msgspec.Raw(b'"%s"' % os.urandom(16).hex().encode())
    probes = [
        replace(probe, cases=[replace(case, trials=gap) for case in probe.cases])
        for probe in results.probes
    ]
    first, *rest = encode_outline(replace(results, probes=probes)).split(bytes(gap))
    yield first
    cases = (case for probe in results.probes for case in probe.cases)
    for case, following in zip(cases, rest, strict=True):
        yield encode_trials(case.trials) + following


def _indented(outline: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(outline), indent=1) + b"\n"


def _one_a_line(trials: tuple[TrialResult, ...]) -> bytes:
    lines = (msgspec.json.format(msgspec.json.encode(trial), indent=0) for trial in trials)
    return b"[\n      %s\n     ]" % b",\n      ".join(lines)
