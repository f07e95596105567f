"""Reading results back, and holding a results file to the receipt beside it."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace
from returns.result import Success

from sakshi.adapters.files import read_bytes
from sakshi.adapters.scan.publish import ATTACHMENT, receipt_path, results_digest
from sakshi.adapters.scan.rates import whole_if_so
from sakshi.adapters.scan.results import CaseResult, ProbeResult, Results, TrialResult
from sakshi.adapters.scan.transcript import Transcript
from sakshi.adapters.scan.view import results_of
from sakshi.adapters.sources import in_file, locate, read_intact
from sakshi.pipeline.errors import EvidenceError, UsageError
from sakshi.pipeline.examine import Source
from sakshi.pipeline.store.receipt import MAGIC
from sakshi.pipeline.store.seal import Seal
from sakshi.pipeline.verdict import Demands, Verdict, judge

MAX_RESULTS_SIZE = 512 << 20


class Opened(NamedTuple):
    results: Results
    receipt: Verdict | None  # None for a results file with no receipt beside it


def open_results(name: str, demands: Demands) -> Opened:
    """Results from a results file, a receipt or a stored run, with the verdict on their receipt."""
    path = Path(name)
    if not _holds_json(path):
        with locate(name) as source:
            return _from_receipt(source, name, demands)[0]
    document = _read_json(path)
    written = _as_results(document, path)
    if not receipt_path(path).exists():
        if demands.pinned:
            raise EvidenceError(f"{path} has no receipt beside it, so no trusted key signed it.")
        return Opened(written, None)
    with in_file(receipt_path(path)) as source:
        opened, sealed = _from_receipt(source, str(receipt_path(path)), demands)
    if written.run != opened.results.run:
        raise EvidenceError(f"{receipt_path(path)} is the receipt of another scan than {path}.")
    if sealed != results_digest(document):
        raise EvidenceError(
            f"{path} is not the file that its receipt sealed: it was edited. "
            f"The true results are in {receipt_path(path)}, which this command also takes."
        )
    if _claims(written) != _claims(opened.results):
        raise EvidenceError(f"{path} was signed, but does not say what its receipt proves.")
    probes = zip(opened.results.probes, written.probes, strict=True)
    filled = tuple(_with_withheld(proved, claimed) for proved, claimed in probes)
    return Opened(replace(opened.results, probes=filled), opened.receipt)


def _from_receipt(source: Source, name: str, demands: Demands) -> tuple[Opened, bytes | None]:
    transcript = Transcript()
    intact = read_intact(source, name, transcript.watch)
    verdict = judge(Success(intact), demands)
    if verdict.authority_ok is False:
        raise EvidenceError(f"{name} does not verify. {verdict.reasons[0]}")
    attachments = dict(intact.statement.attachments) if isinstance(intact.statement, Seal) else {}
    return Opened(results_of(intact.run, transcript), verdict), attachments.get(ATTACHMENT)


def _holds_json(path: Path) -> bool:
    if path.suffix.lower() == ".json" or not path.is_file():
        return path.suffix.lower() == ".json"
    with suppress(OSError), path.open("rb") as file:
        return file.read(len(MAGIC)) != MAGIC and path.suffix != ".receipt"
    return True


def parse_document(data: bytes) -> Any:
    """The JSON value that a seal covers. Line endings, indentation and `1.0` for 1 do not count."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) != len(pairs):
            raise ValueError("an object repeats a key")
        return members

    return json.loads(
        data, object_pairs_hook=without_repeats, parse_float=lambda text: whole_if_so(float(text))
    )


def _read_json(path: Path) -> Any:
    try:
        return parse_document(read_bytes(path, "results file", MAX_RESULTS_SIZE))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not a results file: it is not JSON ({error}).") from None


def _as_results(document: Any, path: Path) -> Results:
    try:
        results_digest(document)  # it refuses lone surrogates
        return msgspec.convert(document, Results)
    except (msgspec.ValidationError, UnicodeError) as error:
        error_type = EvidenceError if receipt_path(path).exists() else UsageError
        raise error_type(f"{path} is not a results file as sakshi writes it: {error}.") from None


def _claims(results: Results) -> list[object]:
    """What a gate would read from the file, and so what it may not misstate."""
    return (
        [results.verdict, results.complete, results.fail_on]
        + [
            (
                probe.name,
                probe.status,
                case.id,
                case.severity,
                case.status,
                [t.status for t in case.trials],
            )
            for probe in results.probes
            for case in probe.cases
        ]
        + [len(results.probes)]
    )


def _with_withheld(proved: ProbeResult, claimed: ProbeResult) -> ProbeResult:
    """Take from the results file only the masked texts that the receipt withholds."""

    def trial(ours: TrialResult, theirs: TrialResult) -> TrialResult:
        texts = ("messages", "response", "reasoning", "tool_calls", "error", "observations")
        if not ours.withheld:
            return ours
        return replace(ours, **{name: getattr(theirs, name) for name in texts})

    def case(ours: CaseResult, theirs: CaseResult) -> CaseResult:
        return replace(ours, trials=tuple(map(trial, ours.trials, theirs.trials)))

    return replace(proved, cases=tuple(map(case, proved.cases, claimed.cases)))
