"""The report of any run, whatever its kind, from its receipt alone."""

import os
from pathlib import Path

from sakshi.adapters.reports.decision import decision_report
from sakshi.adapters.reports.mark import marked
from sakshi.adapters.reports.render import scan_report
from sakshi.adapters.reports.timeline import timeline_report
from sakshi.adapters.scan.reading import opened_of
from sakshi.adapters.scan.transcript import Transcript
from sakshi.adapters.scan.view import results_as_disclosed
from sakshi.adapters.sources import disclosure_in, locate, read_intact, vouched_for
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.examine import Source
from sakshi.pipeline.verdict import Demands


def run_report(receipt: Path | str, form: str, demands: Demands) -> str:
    """`receipt` may also be a stored run's id. An empty `form` is the usual one for its kind.

    Every kind has "html" and "md". A run that is not intact, or not signed as demanded, raises.
    """
    name = os.fspath(receipt)
    if disclosure_in(name) is not None:
        raise UsageError(f"{name} proves one event, not a run. `sakshi show` prints it.")
    with locate(name) as source:
        return report_of(source, name, form, demands)


def report_of(source: Source, name: str, form: str, demands: Demands) -> str:
    transcript = Transcript()
    intact = read_intact(source, name, transcript.watch, demands=demands)
    verdict = vouched_for(intact, name, demands)
    if intact.run.scan:
        results = results_as_disclosed(intact.run, intact.run.scan, transcript)
        return scan_report(form or "md", opened_of(results, verdict))
    if verdict.kind == "reasoning":
        text = decision_report(form or "html", intact, verdict)
    else:
        text = timeline_report(form or "html", source, intact, verdict)
    return marked(form, text, intact.life.id.hex())
