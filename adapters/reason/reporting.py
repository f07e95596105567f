"""A session's decision record, from a receipt or the store."""

from sakshi.adapters.clock import now
from sakshi.adapters.reason.mermaid import mermaid
from sakshi.adapters.reason.view import View
from sakshi.adapters.reports.decision import decision_html, decision_markdown
from sakshi.pipeline.answers import verdict_on
from sakshi.pipeline.errors import UsageError
from sakshi.pipeline.examine import Intact
from sakshi.pipeline.store.seal import Seal
from sakshi.pipeline.verdict import Demands


def rendered(format_: str, intact: Intact, demands: Demands) -> str:
    view, verdict = View(intact.run), verdict_on(intact, demands)
    # A receipt's gates are shown as they stood when it was sealed, and a live session's as of now.
    time = intact.statement.time if isinstance(intact.statement, Seal) else now()
    match format_:
        case "html":
            return decision_html(view, time, verdict)
        case "md":
            return decision_markdown(view, time, verdict)
        case "mermaid":
            return mermaid(view)
    raise UsageError(f"A reasoning session has no {format_!r} report: use html, md or mermaid.")
