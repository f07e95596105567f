"""A scan's results as a report."""

from collections.abc import Callable
from functools import partial

from sakshi.adapters.reports.junit import junit
from sakshi.adapters.reports.markdown import markdown
from sakshi.adapters.reports.page import page
from sakshi.adapters.reports.report import Report, report_of
from sakshi.adapters.reports.sarif import sarif
from sakshi.adapters.scan.results import Results
from sakshi.pipeline.verdict import Verdict

_WRITERS: dict[str, Callable[[Report], str]] = {
    "md": markdown,
    "html": partial(page, "scan"),
    "sarif": sarif,
    "junit": junit,
}
FORMATS = tuple(_WRITERS)


def render(format: str, results: Results, receipt: Verdict | None) -> str:
    """`receipt` is the verdict on the intact receipt of these results, or None if unsigned."""
    return _WRITERS[format](report_of(results, receipt))
